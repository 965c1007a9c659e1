"""The codec that Higgs Audio v2 and v3 share. It is not causal, and is decoded in overlapping windows."""

from dataclasses import replace
from typing import Any

import torch

from ....core.building import Settings
from ....core.truth import Codec
from ....loading.source import member
from ....weights.pretrained import HIGGS_AUDIO_V3

SIZES: dict[str, Any] = {"codebooks": 8, "codebook_size": 1024, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=960)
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

_STRIDES = [8, 5, 4, 2, 3]
# The settings that v3's loader has built in, as far as they shape the decoder.
_FULL = {"decoder_hidden_size": 1024, "hidden_size": 256, "upsampling_ratios": _STRIDES}
SMALL = {
    "acoustic_model_config": {**_FULL, "decoder_hidden_size": 64, "hidden_size": 16},
    "semantic_model_config": {"hidden_size": 0},
}
UNUSED_ENCODER = {"encoder_hidden_size": 2, "n_codebooks": 1, "codebook_size": 2}


def completed(settings: Settings) -> dict[str, Any]:
    """What the target's builder and its loaders read."""
    dac = {"downsampling_ratios": _STRIDES[::-1], **settings.get("acoustic_model_config", _FULL), **UNUSED_ENCODER}
    return {"acoustic_model_config": dac, "codebook_dim": settings.get("codebook_dim", 64)}


def build_layers(home: object, settings: Settings) -> dict[str, torch.nn.Module]:
    """By their names in a stage. `home` is the target's module that defines them."""
    own = completed(settings)
    acoustic = own["acoustic_model_config"]["hidden_size"]
    # A code stands for the acoustic and the semantic features, side by side.
    width = acoustic + settings.get("semantic_model_config", {}).get("hidden_size", 768)
    sizes = {"codebook_size": CODEC.codebook_size, "codebook_dim": own["codebook_dim"], "hidden_size": width}
    return {
        "quantizer": member(home, "HiggsAudioRVQ")(num_quantizers=CODEC.codebooks, **sizes),
        "fc2": torch.nn.Linear(width, acoustic),
        "acoustic_decoder": member(home, "build_higgs_audio_acoustic_decoder")(own, torch.device("cpu")),
    }
