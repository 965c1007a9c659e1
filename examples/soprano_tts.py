"""Soprano: a language model's hidden states, decoded in windows by a narrow, seeded Vocos."""

from importlib import import_module
from types import SimpleNamespace

import torch
from fetched import fetch

from seamproof.harness.adapter import Latents, seam_check

fetch("soprano", "soprano-tts", "0.2.0")
soprano = import_module("soprano.tts")
# What the constructor sets, beside loading both models.
SETTINGS = {"device": "cpu", "RECEPTIVE_FIELD": 4, "TOKEN_SIZE": 2048, "_preprocess_text": lambda texts: [("", 0, 0)]}


def vocos():
    return soprano.SopranoDecoder(num_input_channels=16, decoder_dim=16).eval()


def whole(model, states, reference):
    """Samples lie between frames, so one frame has none."""
    return model(states[None]) if states.shape[1] > 1 else torch.zeros(0)


def stream(model, chunks):
    def tokens(sentence, **sampling):
        yield from ({"finish_reason": None, "hidden_state": [state]} for chunk in chunks for state in chunk.T)
        yield {"finish_reason": "stop"}

    speaker = SimpleNamespace(decoder=model, pipeline=SimpleNamespace(stream_infer=tokens), **SETTINGS)
    yield from soprano.SopranoTTS.infer_stream(speaker, "")


LATENTS = Latents(features=16, hop_samples=2048, trim_samples=2048, sample_rate=32_000)
CHECKS = [seam_check("soprano/seams", stream, LATENTS, decoder=vocos, whole=whole, seeded=True, max_frames=40)]
