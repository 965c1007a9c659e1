"""Audio8 TTS: a causal DAC, decoded a request at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....fixtures.small import narrowed
from ....oracles.stage_cases import StageCase
from ...loading.source import Source, member
from ...rigs.blame import Given
from ...rigs.crop import Engine, Mount
from ...rigs.stage import Stage, stage_sweep
from ...rigs.sweep import Job, Sweep
from .calling import MODELS, construct, double, engines, install, send_ids, send_tensors, stage_class, vllm_config
from .seeding import seeded_decoder
from .shipped import shipped_windows

SIZES: dict[str, Any] = {"codebooks": 10, "codebook_size": 1024, "sample_rate": 44_100}


def _mount(cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    stage = construct(cls, vllm_config(mount.device, {}))
    install(stage, _codec=Given(decode=double("decode", mount.decode)), _codec_device=mount.device)
    return engines(stage, send_ids if variant == "id-codes" else send_tensors)


def build_codec(source: Source) -> Any:
    module = source.module(f"{MODELS}.audio8_tts.codec")
    with narrowed(module):
        codec = member(module, "ArkttsCodec")()
    codec.encoder = codec.quantizer.pre_module = codec.quantizer.downsample = None
    return codec


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "audio8_tts", "audio8_tts_codec_decoder", "Audio8TTSCodecDecoder")
    stage = Stage(
        **SIZES,
        hop_samples=2048,
        mount=partial(_mount, cls),
        decoder=partial(
            seeded_decoder, job, partial(build_codec, job.source), lambda codec, codes: codec.decode(codes), **SIZES
        ),
        shipped=shipped_windows(job.source, "audio8_tts.*", first_repeats=True),
        variants=("default", "id-codes"),
    )
    return stage_sweep(stage, job)
