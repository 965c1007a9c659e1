"""Voxtral TTS's tokenizer."""

from collections.abc import Callable
from typing import Any

import torch

from ....core.building import Recipe, Settings
from ....core.truth import Codec
from ....weights.pretrained import VOXTRAL_TTS

CODEBOOKS, CODEBOOK_SIZE = 37, 21
SIZES: dict[str, Any] = {"codebooks": CODEBOOKS, "codebook_size": CODEBOOK_SIZE, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=1920)
# Among the talker's ids, real codes come after two specials.
END_OF_AUDIO, FIRST_CODE = 1, 2
SMALL = {"semantic_codebook_size": CODEBOOK_SIZE, "semantic_dim": 8, "dim": 32, "hidden_dim": 64}
SMALL |= {"head_dim": 16, "n_heads": 2, "n_kv_heads": 2}


def run(tokenizer: Any, codes: torch.Tensor) -> Any:
    # The codebook's table is derived once and kept, which would outlive seeding and casts.
    tokenizer.quantizer.semantic_codebook._embedding = None
    return tokenizer.decode(codes, dtype=next(tokenizer.parameters()).dtype)


def recipe(build: Callable[[Settings], Any], small: Settings = SMALL) -> Recipe:
    return Recipe(build=build, run=run, small=small, pretrained=VOXTRAL_TTS, tables=("embedding_sum",), **SIZES)
