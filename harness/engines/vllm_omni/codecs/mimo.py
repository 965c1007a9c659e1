"""MiMo-Audio's tokenizer. A frame is a patch of four of its steps."""

from collections.abc import Callable
from typing import Any

import torch

from ....core.building import Recipe, Settings
from ....core.truth import Codec
from ....weights.pretrained import Pretrained

STEPS, CHANNELS = 4, 8
SIZES: dict[str, Any] = {"codebooks": STEPS * CHANNELS, "codebook_size": 128, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=3840)
SMALL = {
    "d_model": 16,
    "n_mels": 16,
    "vocoder_dim": 16,
    "decoder_ffn_dim": 32,
    "vocoder_intermediate_dim": 32,
    "decoder_layers": 1,
    "vocoder_num_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "vocoder_attention_heads": 2,
    "avg_pooler": 2,
    "nfft": 960,
    "window_size": 960,
    "num_quantizers": CHANNELS,
    "codebook_size": [SIZES["codebook_size"]] * CHANNELS,
}
PRETRAINED = Pretrained(
    repository="XiaomiMiMo/MiMo-Audio-Tokenizer",
    # The codebooks are the encoder's.
    wanted=r"decoder\..*|encoder\.quantizer\..*\.(embed|project_out\..*)",
    assumes={"sampling_rate": SIZES["sample_rate"], "avg_pooler": 2, "stride_size": 2, "hop_length": 240},
)


def steps_of(patches: torch.Tensor) -> torch.Tensor:
    """`[32, patches]` → `[steps, 8]`."""
    return patches.T.reshape(-1, CHANNELS)


def _run(tokenizer: Any, codes: torch.Tensor) -> torch.Tensor:
    return torch.cat([tokenizer.decode(steps_of(row).T) for row in codes])


def recipe(build: Callable[[Settings], Any]) -> Recipe:
    return Recipe(build=build, run=_run, small=SMALL, pretrained=PRETRAINED, tables=("embed",), **SIZES)
