"""transformers' Mimi, pretrained, streamed with the cache that its `decode` takes and returns."""

from transformers import MimiModel

from seamproof.harness.adapter import Codec, seam_check


def mimi():
    return MimiModel.from_pretrained("kyutai/mimi", revision="89091b3e466eb6a9d11e537bf26b144f194978f7")


def whole(model, codes, reference):
    return model.decode(codes[None]).audio_values


def stream(model, chunks):
    cache = None
    for chunk in chunks:
        decoded = model.decode(chunk[None], decoder_cache=cache, use_cache=True)
        cache = decoded.decoder_cache
        yield decoded.audio_values


CODEC = Codec(codebooks=8, codebook_size=2048, hop_samples=1920)
CHECKS = [seam_check("mimi-cache/seams", stream, CODEC, decoder=mimi, whole=whole, max_requests=2, max_frames=24)]
