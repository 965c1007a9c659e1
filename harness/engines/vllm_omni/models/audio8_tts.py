"""Audio8 TTS: a causal DAC, decoded in overlapping windows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .....fixtures.small import narrowed
from .....oracles.stage_cases import StageCase
from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....core.truth import Codec
from ....loading.definitions import definition, home
from ....loading.layout import MODELS
from ....loading.source import Source, double
from ....weights.building import seeded_decoder
from ..seams import Model, Mounted, Site, one_shot
from ..shipped import shipped_windows
from ..stages import (
    construct,
    engines,
    install,
    install_codec,
    send_ids,
    send_tensors,
    stage_class,
    vllm_config,
)
from ..streams.common import CHUNKS, INITIALS, LEFTS
from .fish_speech import PRODUCER as FISH_SPEECH

PRODUCER = replace(
    FISH_SPEECH,
    pipelines=("arktts",),
    deploys="audio8_tts.*",
    options={**CHUNKS, **LEFTS, **INITIALS},
)


SIZES: dict[str, Any] = {"codebooks": 10, "codebook_size": 1024, "sample_rate": 44_100}


def _install(stage: Any, codec: object, device: object) -> None:
    install(stage, _codec_device=device)
    install_codec(stage, codec, SIZES["codebooks"])


def _mount_crop(cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    stage = construct(cls, vllm_config(mount.device, {}))
    _install(stage, Double(decode=double("decode", mount.decode)), mount.device)
    return engines(stage, send_ids if variant == "id-codes" else send_tensors)


def _build(source: Source, stage: Any) -> Any:
    cls = definition(source, f"{MODELS}.audio8_tts.codec", "ArkttsCodec", "encode", "decode", "sample_rate", user=stage)
    with narrowed(home(cls)):
        codec = cls()
    codec.encoder = codec.quantizer.pre_module = codec.quantizer.downsample = None
    return codec


def _run(codec: Any, codes: torch.Tensor) -> Any:
    return codec.decode(codes)


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "audio8_tts", "audio8_tts_codec_decoder", "Audio8TTSCodecDecoder")
    stage = Stage(
        **SIZES,
        hop_samples=2048,
        mount=partial(_mount_crop, cls),
        decoder=partial(seeded_decoder, job, partial(_build, job.source, cls), _run, **SIZES),
        shipped=shipped_windows(job.source, "audio8_tts.*", first_repeats=True),
        variants=("default", "id-codes"),
    )
    return stage_sweep(stage, job)


CODEC = Codec(**SIZES, hop_samples=2048)


def _mount(site: Site) -> Mounted:
    job = site.job
    decoder = seeded_decoder(job, partial(_build, job.source, site.pipeline.stage), _run, **SIZES)

    def new_stage(settings: Settings) -> Any:
        stage = construct(site.pipeline.stage, vllm_config(job.device, settings))
        _install(stage, decoder.module, job.device)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job, blank_code=0), record=decoder.record)


MODEL = Model(pipeline="arktts", producer=PRODUCER, codec=CODEC, mount=_mount, windowed=True)
