"""What Higgs Audio v2 and v3 share: a codec that is not causal, and a talker that says codebook q of a frame q late."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ....core.truth import Truth
from ..codecs.higgs import CODEC, PRETRAINED, SIZES
from .checkpoints import write_model
from .internals import named
from .model import Checkpoint
from .prompter import Cue

HOME = "vllm_omni.model_executor.models.higgs_audio_v2.higgs_audio_decoder"
# The last code of a frame comes this many rows after its first.
LAG = CODEC.codebooks - 1
_END = CODEC.codebook_size + 1
_STRIDES = [8, 5, 4, 2, 3]
# The settings that v3's loader has built in, as far as they shape the decoder.
_FULL = {"decoder_hidden_size": 1024, "hidden_size": 256, "upsampling_ratios": _STRIDES}
_SMALL = {
    "acoustic_model_config": {**_FULL, "decoder_hidden_size": 64, "hidden_size": 16},
    "semantic_model_config": {"hidden_size": 0},
}
UNUSED_ENCODER = {"encoder_hidden_size": 2, "n_codebooks": 1, "codebook_size": 2}


def _run(codec: Any, codes: torch.Tensor) -> Any:
    features = codec.quantizer.decode(codes.transpose(0, 1)).to(codec.fc2.weight.dtype)
    return codec.acoustic_decoder(codec.fc2(features.transpose(1, 2)).transpose(1, 2))


def write_codec(folder: Path, job: Job, version: str, config: Mapping[str, Any]) -> Checkpoint:
    """The codec's settings are added to `config`."""
    settings: dict[str, Any] = {}

    def build(given: Mapping[str, Any]) -> nn.Module:
        dac = {"downsampling_ratios": _STRIDES[::-1], **given.get("acoustic_model_config", _FULL), **UNUSED_ENCODER}
        settings.update(acoustic_model_config=dac, codebook_dim=given.get("codebook_dim", 64))
        # A code stands for the acoustic and the semantic features, side by side.
        width = dac["hidden_size"] + given.get("semantic_model_config", {}).get("hidden_size", 768)
        quantizer = named(f"{HOME}:HiggsAudioRVQ")(
            CODEC.codebooks, CODEC.codebook_size, settings["codebook_dim"], width
        )
        decoder = named(f"{HOME}:build_higgs_audio_acoustic_decoder")(settings, torch.device("cpu"))
        fc2 = nn.Linear(width, dac["hidden_size"])
        return nn.ModuleDict({"quantizer": quantizer, "fc2": fc2, "acoustic_decoder": decoder})

    decoder = real_decoder(job, Recipe(build=build, run=_run, small=_SMALL, pretrained=PRETRAINED[version], **SIZES))
    state = {name.replace(".codebook.weight", ".codebook.embed"): w for name, w in decoder.module.state_dict().items()}
    write_model(folder, {**config, **settings}, state, PRETRAINED[version].prefix)
    return Checkpoint(Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, job), decoder.record)


def delayed_row(cue: Cue) -> torch.Tensor:
    """Real codes, but for the end in the first codebook. The talker's own masks put in every other special code."""
    row = torch.stack([cue._replace(step=max(0, cue.step - q)).frame[q] for q in range(CODEC.codebooks)])
    if cue.over:
        row[0] = _END
    return row
