"""Voxtral TTS: a causal transformer, decoded in overlapping windows. The context travels in a header among the ids."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch

from .....oracles.crop_cases import Call
from .....oracles.stage_cases import StageCase
from ....core.blame import Double
from ....core.building import real_decoder
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.instances import fresh_copy
from ....core.sweep import Job, Sweep
from ....loading.layout import MODELS
from ....loading.source import member
from ....patching import replaced
from ....weights.decoder import Decoder
from ..codecs.voxtral import CODEBOOK_SIZE, CODEBOOKS, CODEC, END_OF_AUDIO, FIRST_CODE, SMALL, recipe
from .shipped import shipped_windows
from .stages import assemble, construct, engines, install, run_stage, stage_class, vllm_config

_CODEBOOKS = {"semantic_codebook_size": CODEBOOK_SIZE, "acoustic_codebook_size": CODEBOOK_SIZE}
_SMALL = {**SMALL, **_CODEBOOKS, "encoder_transformer_lengths_str": "0,0,0,0"}


def build_tokenizer(module: ModuleType, settings: Mapping[str, Any]) -> Any:
    audio = {
        "codec_args": dict(settings),
        "audio_model_args": {**_CODEBOOKS, "n_acoustic_codebook": CODEBOOKS - 1},
    }
    config = Double(audio_config=audio, text_config=Double(hidden_size=1))
    return construct(member(module, "VoxtralTTSAudioTokenizer"), vllm_config("cpu", {}, hf_config=config))


def tokenizer_decoder(job: Job, module: ModuleType) -> Decoder:
    return real_decoder(job, recipe(partial(build_tokenizer, module), _SMALL))


def _ids(window: torch.Tensor, context_frames: int, ended: bool) -> torch.Tensor:
    frames = window.T + FIRST_CODE
    if ended:
        frames = torch.cat([frames, torch.zeros_like(frames[:1])])
        frames[-1, 0] = END_OF_AUDIO
    return torch.cat([window.new_tensor([context_frames, len(frames) - context_frames]), frames.reshape(-1)])


def _mount_crop(cls: Any, module: ModuleType, mount: Mount, variant: str) -> Callable[[], Engine]:
    def send(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
        ids = [_ids(window, call.context_frames(row), variant == "ended") for row, window in enumerate(windows)]
        with replaced(module, current_omni_platform=Double(device_type=mount.device.type)):
            return run_stage(stage, ids, None, key="audio")

    tokenizer = fresh_copy(mount.module or build_tokenizer(module, _SMALL))
    install(tokenizer, decode=lambda codes, dtype=None: mount.decode(codes))
    return engines(assemble(cls, model_stage="audio_tokenizer", audio_tokenizer=tokenizer, model=tokenizer), send)


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "voxtral_tts", "voxtral_tts", "VoxtralTTSForConditionalGeneration")
    module = job.source.module(f"{MODELS}.voxtral_tts.voxtral_tts_audio_tokenizer")
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_crop, cls, module),
        decoder=partial(tokenizer_decoder, job, module),
        shipped=shipped_windows(job.source, "voxtral_tts.*", first_repeats=True),
        variants=("default", "ended"),
        # A window of over 375 frames is decoded in pieces.
        anchored=False,
    )
    return stage_sweep(stage, job)
