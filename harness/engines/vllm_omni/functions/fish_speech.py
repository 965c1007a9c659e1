"""Fish Speech: a causal DAC, decoded in overlapping windows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .....fixtures import stage_regressions
from .....fixtures.small import narrowed
from .....oracles.stage_cases import StageCase
from ....core.blame import Double
from ....core.building import seeded_decoder
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....errors import Unsupported
from ....loading.layout import MODELS
from ....loading.source import Source, double, member
from ..codecs.dac import CODEC, SIZES, decoding_half, run_fish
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

FOLDER = f"{MODELS}.fish_speech"

VARIANTS: dict[str, dict[str, int]] = {
    "default": {},
    "tensor-codes": {},
    "bounded-batches": {"fish_speech_dac_max_padded_frames": 64, "fish_speech_dac_max_batch": 3},
    "codec-without-lengths": {},
}


def _mount_crop(cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    def with_lengths(codes: torch.Tensor, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        real: Any = mount.module
        return mount.decode(codes), real.decode(codes, frames)[1] if real else frames * CODEC.hop_samples

    # The codec comes from another package in some releases, and its `decode` has had two signatures.
    takes_lengths = variant != "codec-without-lengths"
    name, decode = ("decode", with_lengths) if takes_lengths else ("from_indices", mount.decode)
    stage = construct(cls, vllm_config(mount.device, VARIANTS[variant]))
    install(stage, _codec=Double(**{name: double(name, decode)}), _codec_decode_takes_lengths=takes_lengths)
    return engines(stage, send_tensors if variant == "tensor-codes" else send_ids)


def _build(source: Source, cls: Any) -> Any:
    if not source.has(f"{FOLDER}.dac_modules"):
        raise Unsupported("this target takes its codec from the fish-speech package, so only the tracer can run")
    files = sorted(source.file(f"{FOLDER}.dac_modules").with_suffix("").glob("[a-z]*.py"))
    with narrowed(*(source.module(f"{FOLDER}.dac_modules.{file.stem}") for file in files)):
        codec = decoding_half(member(source.module(f"{FOLDER}.dac_utils"), "build_dac_codec")())
    stage = construct(cls, vllm_config("cpu", {}))
    if hasattr(stage, "_cache_attention_masks"):
        stage._cache_attention_masks(codec)
    return codec


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "fish_speech", "fish_speech_dac_decoder", "FishSpeechDACDecoder")
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_crop, cls),
        decoder=partial(seeded_decoder, job, partial(_build, job.source, cls), run_fish, **SIZES),
        shipped=shipped_windows(job.source, "fish_.*", first_repeats=True),
        variants=tuple(VARIANTS),
        named=stage_regressions.FISH_SPEECH,
    )
    return stage_sweep(stage, job)
