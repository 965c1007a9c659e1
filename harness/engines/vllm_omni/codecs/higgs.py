"""The codec that Higgs Audio v2 and v3 share. It is not causal, and is decoded in overlapping windows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .....oracles.crop_cases import Call
from .....oracles.stage_cases import StageCase
from ....core.blame import Double
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.instances import fresh_copy
from ....core.sweep import Job, Sweep
from ....core.truth import Codec
from ....loading.definitions import definition
from ....loading.layout import MODELS
from ....loading.source import Source, member, require_signature
from ....weights.building import Recipe, real_decoder
from ....weights.decoder import Decoder
from ....weights.pretrained import HIGGS_AUDIO_V3
from ..seams import Mounted, Site, one_shot
from ..shipped import shipped_windows
from ..stages import engines, install, run_stage, stage_class, window_infos

SIZES: dict[str, Any] = {"codebooks": 8, "codebook_size": 1024, "sample_rate": 24_000}
_STRIDES = [8, 5, 4, 2, 3]
# The settings that v3's loader has built in, as far as they shape the decoder.
_FULL = {"decoder_hidden_size": 1024, "hidden_size": 256, "upsampling_ratios": _STRIDES}
_SMALL = {
    "codebook_dim": 8,
    "acoustic_model_config": {**_FULL, "decoder_hidden_size": 64, "hidden_size": 16},
    "semantic_model_config": {"hidden_size": 0},
}
_UNUSED_ENCODER = {"encoder_hidden_size": 2, "n_codebooks": 1, "codebook_size": 2}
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


def _construct(cls: Any) -> Any:
    require_signature(cls, "config")
    return cls(Double(sample_rate=SIZES["sample_rate"], num_codebooks=8, num_real_codes=SIZES["codebook_size"]))


def _mount_crop(cls: Any, holdback: bool, mount: Mount, variant: str) -> Callable[[], Engine]:
    def send(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
        return run_stage(stage, windows, window_infos(call, holdback=holdback))

    stage = _construct(cls)
    install(stage, decode_codes=mount.decode)
    return engines(stage, send)


def _build(source: Source, cls: Any, settings: Mapping[str, Any]) -> Any:
    find = partial(definition, source, f"{MODELS}.higgs_audio_v2.higgs_audio_decoder", user=cls)
    stage = _construct(cls)
    dac = {"downsampling_ratios": _STRIDES[::-1], **settings.get("acoustic_model_config", _FULL), **_UNUSED_ENCODER}
    build_decoder = find("build_higgs_audio_acoustic_decoder", "tokenizer_config", "device")
    for name in ("acoustic_decoder", "quantizer", "fc2"):
        member(stage, name)
    stage.acoustic_decoder = build_decoder({"acoustic_model_config": dac}, torch.device("cpu"))
    # A code stands for the acoustic and the semantic features, side by side.
    width = dac["hidden_size"] + settings.get("semantic_model_config", {}).get("hidden_size", 768)
    sizes = {"codebook_size": SIZES["codebook_size"], "codebook_dim": settings.get("codebook_dim", 64)}
    stage.quantizer = find("HiggsAudioRVQ", "num_quantizers", "codebook_dim", "decode")(
        num_quantizers=8, hidden_size=width, **sizes
    )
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


CODEC = Codec(**SIZES, hop_samples=960)


def mount(version: str, site: Site) -> Mounted:
    """The stage holds the codec's layers itself."""
    decoder = _decoder(site.job, site.pipeline.stage, version)
    stage = decoder.module
    assert stage is not None
    return Mounted(
        new_stage=lambda _: fresh_copy(stage), truth=one_shot(decoder, CODEC, site.job), record=decoder.record
    )
