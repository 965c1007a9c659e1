"""Step-Audio2: flow matching with caches over new frames only, and a vocoder that crossfades. It has one voice."""

from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....loading.source import member
from ..codecs.cosyvoice2 import CODEC, build_flow, build_hift, decode, prompt_of
from ..codecs.flow import MAX_FRAMES, Voice, seeded_flow, voice_of
from ..seams import Model, Mounted, Site
from ..stages import construct, install, vllm_config
from ..streams.common import token_from
from ..streams.payloads import codes_of, frames_of, left_frames, split
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Step, Talker

_STEP_FIRST_CODE, _STEP_CODES, _STEP_LOOKAHEAD = 151696, 6561, 3


def _read_step_audio2(payload: Any, settings: Settings) -> Chunk:
    """This model uses the context field to flag the last chunk. Every other chunk ends in lookahead."""
    last = bool(left_frames(payload))
    return split(frames_of(codes_of(payload), 1, "by-frame"), right=0 if last else _STEP_LOOKAHEAD)


PRODUCER = Producer(
    pipelines=("step_audio_2", "step_audio_2_async_chunk"),
    deploys="step_audio_2_async_chunk.*",
    # The thinker samples codes and text from one vocabulary, and pads its audio with the code past the last.
    talker=Talker(
        codebooks=1,
        codebook_size=_STEP_CODES,
        say=token_from(_STEP_FIRST_CODE),
        pause=Step(),
        endings={"after-last-row": Ending((Step(token=_STEP_FIRST_CODE + _STEP_CODES), Step())), "limit": LIMIT},
    ),
    read=_read_step_audio2,
)


# The stage asks only that its voice's file exists, and then finds the voice in its cache.
_RECORDING = __file__


def _mount(site: Site) -> Mounted:
    job = site.job
    flow, hift = build_flow(job.dtype), build_hift(job.source, site.pipeline.stage)

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        return decode(flow, hift, codes, voice, lookahead=voice.tokens[:, : flow.pre_lookahead_len])

    truth, record = seeded_flow(job, CODEC, flow, hift, whole)

    def new_stage(settings: Settings) -> Any:
        stage = construct(site.pipeline.stage, vllm_config(job.device, settings, hf_config=Double(token2wav_path="")))
        cache = {_RECORDING: prompt_of(voice_of(None, job.device))}
        install(
            member(stage, "token2wav", "n_timesteps", "mel_cache_len"),
            _flow=flow,
            _hift=hift,
            _models_loaded=True,
            cache=cache,
        )
        install(stage, _default_prompt_wav=_RECORDING)
        return stage

    return Mounted(new_stage=new_stage, truth=truth, record=record)


MODEL = Model(
    pipeline="step_audio_2", producer=PRODUCER, codec=CODEC, mount=_mount, sampled=True, max_frames=MAX_FRAMES
)
