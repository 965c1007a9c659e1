"""pocket-tts: a thread that takes latents from a queue and decodes them with state. Its Mimi is narrow and seeded."""

from importlib import import_module
from queue import Queue
from threading import Thread
from types import SimpleNamespace

import torch
from fetched import fetch

from seamproof.harness.adapter import Latents, seam_check

fetch("pocket_tts", "pocket-tts", "4.0.1")
pocket, configs = import_module("pocket_tts.models.tts_model"), import_module("pocket_tts.utils.config")
MAX_FRAMES, STEPS_A_FRAME = 40, 16


class Speaker(pocket.TTSModel):
    """The model without its language model."""

    def __init__(self):
        torch.nn.Module.__init__(self)
        self.config = configs.load_config(configs.CONFIGS_DIR / "english.yaml")
        sizes = self.config.mimi
        sizes.seanet.n_filters, sizes.transformer.dim_feedforward, sizes.transformer.num_heads = 4, 32, 2
        sizes.outer_dim = sizes.seanet.dimension = sizes.quantizer.output_dimension = 32
        sizes.transformer.d_model, sizes.transformer.input_dimension, sizes.transformer.output_dimensions = 32, 32, [32]
        sizes.transformer.layer_scale = 1.0
        self.mimi, self.max_decoder_frames_per_call = pocket.build_mimi(sizes), 0
        self.flow_lm = SimpleNamespace(emb_std=1, emb_mean=0, named_modules=list)
        pocket.stamp_state_names(self)
        self.eval()


def whole(model, latents, reference):
    """The stream fades its first 5 ms in, on purpose."""
    state = pocket.init_states(model.mimi, 1, STEPS_A_FRAME * latents.shape[1])
    audio = model.mimi.decode_from_latent(latents.T[None], state).flatten()
    return audio * (torch.arange(len(audio)) / 119).clamp(max=1)


def stream(model, chunks):
    latents, results, sizes = Queue(), Queue(), (STEPS_A_FRAME * MAX_FRAMES, STEPS_A_FRAME)
    frames = (frame[None, None] for chunk in chunks for frame in chunk.T)
    Thread(target=lambda: [*map(latents.put, frames), latents.put(None)], daemon=True).start()
    Thread(target=model._decode_audio_worker, args=(latents, results, *sizes), daemon=True).start()
    while (result := results.get())[0] == "chunk":
        yield result[1]
    if result[0] == "error":
        raise result[1]


LATENTS = Latents(features=32, hop_samples=1920)
CHECKS = [
    seam_check("pocket-tts/seams", stream, LATENTS, decoder=Speaker, whole=whole, seeded=True, max_frames=MAX_FRAMES)
]
