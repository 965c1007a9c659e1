"""The codec that Higgs Audio v2 and v3 share. It is not causal, and is decoded in overlapping windows."""

from dataclasses import replace
from typing import Any

from ....core.truth import Codec
from ....weights.pretrained import HIGGS_AUDIO_V3

SIZES: dict[str, Any] = {"codebooks": 8, "codebook_size": 1024, "sample_rate": 24_000}
PRETRAINED = {
    "v2": replace(
        HIGGS_AUDIO_V3,
        repository="bosonai/higgs-audio-v2-tokenizer",
        revision="main",
        prefix="",
        section=(),
        assumes={"sample_rate": SIZES["sample_rate"], "codebook_size": SIZES["codebook_size"]},
    ),
    "v3": HIGGS_AUDIO_V3,
}


CODEC = Codec(**SIZES, hop_samples=960)
