"""The sizes and the checkpoint of Qwen3-TTS's decoder."""

from typing import Any

import torch

from ....weights.pretrained import Pretrained

SIZES: dict[str, Any] = {"codebooks": 16, "codebook_size": 2048, "sample_rate": 24_000}
HOP_SAMPLES, WINDOW_FRAMES = 1920, 72

PRETRAINED = Pretrained(
    repository="Qwen/Qwen3-TTS-12Hz-1.7B-Base",
    subfolder="speech_tokenizer",
    prefix="decoder.",
    section=("decoder_config",),
    assumes={"sliding_window": WINDOW_FRAMES, "num_quantizers": SIZES["codebooks"]},
)


def run(decoder: Any, codes: torch.Tensor) -> Any:
    return decoder(codes)
