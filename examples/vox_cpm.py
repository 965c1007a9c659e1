"""VoxCPM 2: latents through its VAE's own streaming decoder. The VAE is narrow and seeded."""

from importlib import import_module

from fetched import fetch

from seamproof.harness.adapter import Latents, seam_check

fetch("voxcpm", "voxcpm", "2.0.3")
voxcpm = import_module("voxcpm.modules.audiovae.audio_vae_v2")


def vae():
    return voxcpm.AudioVAE(voxcpm.AudioVAEConfig(encoder_dim=2, latent_dim=16, decoder_dim=256)).eval()


def whole(model, latents, reference):
    return model.decode(latents[None])


def stream(model, chunks):
    with model.streaming_decode() as decoder:
        for chunk in chunks:
            yield decoder.decode_chunk(chunk[None])


LATENTS = Latents(features=16, hop_samples=1920, sample_rate=48_000)
CHECKS = [seam_check("voxcpm/seams", stream, LATENTS, decoder=vae, whole=whole, seeded=True, max_frames=40)]
