"""Audio8 TTS: a causal DAC, decoded in overlapping windows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .....fixtures.small import narrowed
from .....oracles.stage_cases import StageCase
from ....core.blame import Double
from ....core.building import seeded_decoder
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....loading.layout import MODELS
from ....loading.source import Source, double, member
from ..codecs.dac import CODEC, SIZES, decoding_half
from .shipped import shipped_windows
from .stages import (
    construct,
    engines,
    install,
    send_ids,
    send_tensors,
    stage_class,
    vllm_config,
)


def _mount_crop(cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    stage = construct(cls, vllm_config(mount.device, {}))
    install(stage, _codec=Double(decode=double("decode", mount.decode)), _codec_device=mount.device)
    return engines(stage, send_ids if variant == "id-codes" else send_tensors)


def _build(source: Source) -> Any:
    with narrowed(module := source.module(f"{MODELS}.audio8_tts.codec")):
        return decoding_half(member(module, "ArkttsCodec")())


def _run(codec: Any, codes: torch.Tensor) -> Any:
    return codec.decode(codes)


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "audio8_tts", "audio8_tts_codec_decoder", "Audio8TTSCodecDecoder")
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_crop, cls),
        decoder=partial(seeded_decoder, job, partial(_build, job.source), _run, **SIZES),
        shipped=shipped_windows(job.source, "audio8_tts.*", first_repeats=True),
        variants=("default", "id-codes"),
    )
    return stage_sweep(stage, job)
