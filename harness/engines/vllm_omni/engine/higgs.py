"""What Higgs Audio v2 and v3 share: a codec that is not causal, and a talker that says codebook q of a frame q late."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ..codecs.higgs import CODEC, PRETRAINED, SIZES, SMALL, build_layers, completed
from .checkpoints import write_model
from .model import Checkpoint
from .prompter import Cue

HOME = "vllm_omni.model_executor.models.higgs_audio_v2.higgs_audio_decoder"
# The last code of a frame comes this many rows after its first.
LAG = CODEC.codebooks - 1
_END = CODEC.codebook_size + 1


def _run(codec: Any, codes: torch.Tensor) -> Any:
    features = codec.quantizer.decode(codes.transpose(0, 1)).to(codec.fc2.weight.dtype)
    return codec.acoustic_decoder(codec.fc2(features.transpose(1, 2)).transpose(1, 2))


def write_codec(folder: Path, job: Job, version: str, config: Mapping[str, Any]) -> Checkpoint:
    """The codec's settings are added to `config`."""
    settings: dict[str, Any] = {}

    def build(given: Mapping[str, Any]) -> nn.Module:
        settings.update(completed(given))
        return nn.ModuleDict(build_layers(importlib.import_module(HOME), given))

    decoder = real_decoder(job, Recipe(build=build, run=_run, small=SMALL, pretrained=PRETRAINED[version], **SIZES))
    state = {name.replace(".codebook.weight", ".codebook.embed"): w for name, w in decoder.module.state_dict().items()}
    write_model(folder, {**config, **settings}, state, PRETRAINED[version].prefix)
    return Checkpoint.of(decoder, CODEC, job)


def delayed_row(cue: Cue) -> torch.Tensor:
    """Real codes, but for the end in the first codebook. The talker's own masks put in every other special code."""
    row = torch.stack([cue._replace(step=max(0, cue.step - q)).frame[q] for q in range(CODEC.codebooks)])
    if cue.over:
        row[0] = _END
    return row
