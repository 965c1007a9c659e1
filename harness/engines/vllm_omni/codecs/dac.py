"""The causal DAC of Fish Audio's models and of Audio8."""

from typing import Any

import torch

from ....core.truth import Codec

SIZES: dict[str, Any] = {"codebooks": 10, "codebook_size": 1024, "sample_rate": 44_100}
CODEC = Codec(**SIZES, hop_samples=2048)


def decoding_half(codec: Any) -> Any:
    codec.encoder = codec.quantizer.pre_module = codec.quantizer.downsample = None
    return codec


def run_fish(codec: Any, codes: torch.Tensor) -> Any:
    return codec.decode(codes, codes.new_full((len(codes),), codes.shape[-1]))[0]
