"""The crop of Higgs Audio v2's and v3's codec stages."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from .....oracles.crop_cases import Call
from .....oracles.stage_cases import StageCase
from ....core.blame import setting_up
from ....core.building import Recipe, real_decoder
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....loading.layout import MODELS
from ....loading.source import Source, member, require_signature
from ..codecs.higgs import CODEC, PRETRAINED, SIZES, SMALL, build_layers
from .names import RIGHT_FIELD, require_fields
from .shipped import shipped_windows
from .stages import engines, install, run_stage, stage_class, window_infos

_SMALL = {**SMALL, "codebook_dim": 8}


def with_own_config(cls: Any) -> Any:
    """The stage, from the defaults of the config class that its module imports."""
    require_signature(cls, "config")
    config = member(sys.modules[cls.__module__], cls.__name__.partition("Code2Wav")[0] + "Config")
    with setting_up("the target's codec stage cannot be built"):
        return cls(config())


def _mount_crop(cls: Any, holdback: bool, mount: Mount, variant: str) -> Callable[[], Engine]:
    def send(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
        return run_stage(stage, windows, window_infos(call, holdback=holdback))

    stage = with_own_config(cls)
    install(stage, decode_codes=mount.decode)
    return engines(stage, send)


def _build(source: Source, cls: Any, settings: Mapping[str, Any]) -> Any:
    home, stage = source.module(f"{MODELS}.higgs_audio_v2.higgs_audio_decoder"), with_own_config(cls)
    for name, layer in build_layers(home, settings).items():
        member(stage, name)
        setattr(stage, name, layer)
    install(stage, _loaded=True)
    return stage


def _run(stage: Any, codes: torch.Tensor) -> Any:
    return stage.decode_codes(codes)


def crop(job: Job, version: str) -> Sweep[StageCase]:
    folder, holdback = f"higgs_audio_{version}", version == "v3"
    cls = stage_class(job.source, folder, f"{folder}_code2wav", f"HiggsAudio{version.upper()}Code2Wav")
    require_fields(job.source, *[RIGHT_FIELD] * holdback)
    build = partial(_build, job.source, cls)
    recipe = Recipe(build=build, run=_run, small=_SMALL, pretrained=PRETRAINED[version], **SIZES)
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_crop, cls, holdback),
        decoder=partial(real_decoder, job, recipe),
        shipped=shipped_windows(
            job.source, "higgs_multimodal_qwen3.*" if holdback else "higgs_audio_v2.*", holdback=holdback
        ),
        holdback=holdback,
    )
    return stage_sweep(stage, job)
