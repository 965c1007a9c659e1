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
from ....weights.decoder import Decoder
from ..codecs.higgs import PRETRAINED, SIZES
from .names import RIGHT_FIELD, require_fields
from .shipped import shipped_windows
from .stages import engines, install, run_stage, stage_class, window_infos

_STRIDES = [8, 5, 4, 2, 3]
# The settings that v3's loader has built in, as far as they shape the decoder.
_FULL = {"decoder_hidden_size": 1024, "hidden_size": 256, "upsampling_ratios": _STRIDES}
_SMALL = {
    "codebook_dim": 8,
    "acoustic_model_config": {**_FULL, "decoder_hidden_size": 64, "hidden_size": 16},
    "semantic_model_config": {"hidden_size": 0},
}
_UNUSED_ENCODER = {"encoder_hidden_size": 2, "n_codebooks": 1, "codebook_size": 2}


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
    layers = source.module(f"{MODELS}.higgs_audio_v2.higgs_audio_decoder")
    stage = with_own_config(cls)
    dac = {"downsampling_ratios": _STRIDES[::-1], **settings.get("acoustic_model_config", _FULL), **_UNUSED_ENCODER}
    build_decoder = member(layers, "build_higgs_audio_acoustic_decoder")
    for name in ("acoustic_decoder", "quantizer", "fc2"):
        member(stage, name)
    stage.acoustic_decoder = build_decoder({"acoustic_model_config": dac}, torch.device("cpu"))
    # A code stands for the acoustic and the semantic features, side by side.
    width = dac["hidden_size"] + settings.get("semantic_model_config", {}).get("hidden_size", 768)
    sizes = {"codebook_size": SIZES["codebook_size"], "codebook_dim": settings.get("codebook_dim", 64)}
    stage.quantizer = member(layers, "HiggsAudioRVQ")(num_quantizers=8, hidden_size=width, **sizes)
    stage.fc2 = torch.nn.Linear(width, stage.acoustic_decoder.conv1.in_channels)
    install(stage, _loaded=True)
    return stage


def _run(stage: Any, codes: torch.Tensor) -> Any:
    return stage.decode_codes(codes)


def _decoder(job: Job, cls: Any, version: str) -> Decoder:
    build = partial(_build, job.source, cls)
    return real_decoder(job, Recipe(build=build, run=_run, small=_SMALL, pretrained=PRETRAINED[version], **SIZES))


def crop(job: Job, version: str) -> Sweep[StageCase]:
    folder, holdback = f"higgs_audio_{version}", version == "v3"
    cls = stage_class(job.source, folder, f"{folder}_code2wav", f"HiggsAudio{version.upper()}Code2Wav")
    require_fields(job.source, *[RIGHT_FIELD] * holdback)
    stage = Stage(
        **SIZES,
        hop_samples=960,
        mount=partial(_mount_crop, cls, holdback),
        decoder=partial(_decoder, job, cls, version),
        shipped=shipped_windows(
            job.source, "higgs_multimodal_qwen3.*" if holdback else "higgs_audio_v2.*", holdback=holdback
        ),
        holdback=holdback,
    )
    return stage_sweep(stage, job)
