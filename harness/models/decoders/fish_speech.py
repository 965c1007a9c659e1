"""Fish Speech: a causal DAC, decoded in zero-padded batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ....fixtures import stage_regressions
from ....fixtures.small import narrowed
from ....oracles.stage_cases import StageCase
from ...errors import Unsupported
from ...loading.source import Source, member
from ...rigs.blame import Given
from ...rigs.crop import Engine, Mount
from ...rigs.stage import Stage, stage_sweep
from ...rigs.sweep import Job, Sweep
from .calling import MODELS, construct, double, engines, install, send_ids, send_tensors, stage_class, vllm_config
from .seeding import seeded_decoder
from .shipped import shipped_windows

FOLDER = f"{MODELS}.fish_speech"
CODEBOOKS, CODEBOOK_SIZE, HOP_SAMPLES, SAMPLE_RATE = 10, 1024, 2048, 44_100

VARIANTS: dict[str, dict[str, int]] = {
    "default": {},
    "tensor-codes": {},
    "bounded-batches": {"fish_speech_dac_max_padded_frames": 64, "fish_speech_dac_max_batch": 3},
    "codec-without-lengths": {},
}


def _mount(cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    def with_lengths(codes: torch.Tensor, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        real: Any = mount.module
        return mount.decode(codes), real.decode(codes, frames)[1] if real else frames * HOP_SAMPLES

    # The codec comes from another package in some releases, and its `decode` has had two signatures.
    takes_lengths = variant != "codec-without-lengths"
    name, decode = ("decode", with_lengths) if takes_lengths else ("from_indices", mount.decode)
    stage = construct(cls, vllm_config(mount.device, VARIANTS[variant]))
    install(stage, _codec=Given(**{name: double(name, decode)}), _codec_decode_takes_lengths=takes_lengths)
    return engines(stage, send_tensors if variant == "tensor-codes" else send_ids)


def build_codec(source: Source, cls: Any) -> Any:
    if not source.has(f"{FOLDER}.dac_modules"):
        raise Unsupported("this target takes its codec from the fish-speech package, so only the tracer can run")
    files = sorted(source.file(f"{FOLDER}.dac_modules").with_suffix("").glob("[a-z]*.py"))
    with narrowed(*(source.module(f"{FOLDER}.dac_modules.{file.stem}") for file in files)):
        codec = member(source.module(f"{FOLDER}.dac_utils"), "build_dac_codec")()
    codec.encoder = codec.quantizer.pre_module = codec.quantizer.downsample = None
    stage = construct(cls, vllm_config("cpu", {}))
    if hasattr(stage, "_cache_attention_masks"):
        stage._cache_attention_masks(codec)
    return codec


def run_codec(codec: Any, codes: torch.Tensor) -> Any:
    return codec.decode(codes, codes.new_full((len(codes),), codes.shape[-1]))[0]


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "fish_speech", "fish_speech_dac_decoder", "FishSpeechDACDecoder")
    sizes: dict[str, Any] = {"codebooks": CODEBOOKS, "codebook_size": CODEBOOK_SIZE, "sample_rate": SAMPLE_RATE}
    stage = Stage(
        **sizes,
        hop_samples=HOP_SAMPLES,
        mount=partial(_mount, cls),
        decoder=partial(seeded_decoder, job, partial(build_codec, job.source, cls), run_codec, **sizes),
        shipped=shipped_windows(job.source, "fish_.*", first_repeats=True),
        variants=tuple(VARIANTS),
        named=stage_regressions.FISH_SPEECH,
    )
    return stage_sweep(stage, job)
