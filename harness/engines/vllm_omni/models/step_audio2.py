"""Step-Audio2: flow matching with caches over new frames only, and a vocoder that crossfades. It has one voice."""

from typing import Any

import torch

from .....oracles.stream_cases import Settings
from ....loading.source import member
from ....models.decoders.calling import construct, install, vllm_config
from ....models.streams.incremental import STEP_AUDIO2
from ....rigs.blame import Given
from ..cosyvoice2 import CODEC, build_flow, build_hift, decode
from ..flow import MAX_FRAMES, Voice, seeded_flow, voice_of
from ..seams import Model, Mounted, Site

# The stage asks only that its voice's file exists, and then finds the voice in its cache.
_RECORDING = __file__


def _mount(site: Site) -> Mounted:
    job = site.job
    flow, hift = build_flow(job.dtype), build_hift(job.source)

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        return decode(flow, hift, codes, voice, lookahead=voice.tokens[:, : flow.pre_lookahead_len])

    truth, record = seeded_flow(job, CODEC, flow, hift, whole)

    def new_stage(settings: Settings) -> Any:
        stage = construct(site.pipeline.stage, vllm_config(job.device, settings, hf_config=Given(token2wav_path="")))
        tokens, mel, speaker = voice_of(None, job.device)
        cache = {_RECORDING: (tokens, None, speaker, mel, None)}
        install(member(stage, "token2wav"), _flow=flow, _hift=hift, _models_loaded=True, cache=cache)
        install(stage, _default_prompt_wav=_RECORDING)
        return stage

    return Mounted(new_stage=new_stage, truth=truth, record=record)


MODEL = Model(
    pipeline="step_audio_2", producer=STEP_AUDIO2, codec=CODEC, mount=_mount, sampled=True, max_frames=MAX_FRAMES
)
