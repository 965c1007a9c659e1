"""Qwen3-TTS: each chunk is decoded behind the request's voice and a window of its past, sent again or remembered."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ......oracles.envelope import moved
from ......oracles.frames import Chunk
from ......oracles.schedule import Request, Schedule
from ......oracles.stream_cases import Settings
from .....core.player import Player
from .....loading.source import Source
from ...codecs.qwen import CODEC, mount_tokenizer, remembered
from ...codecs.qwen_tokenizer import PRETRAINED, keeps_state
from ...fields import declared_fields
from ...seams import Context, Model
from ...streams.common import (
    AUDIO,
    CHUNK,
    CHUNKS,
    INITIAL,
    INITIALS,
    LEFT,
    LEFTS,
    configured_left,
    if_flat,
    zeros_under,
)
from ...streams.payloads import codes_of, frames_of, left_frames, meta, split
from ...streams.producer import Producer
from ...talker import REFERENCE_FRAMES, Ending, Moment, Step, Talker, number_in
from ..qwen3_omni.calls import CODEBOOK_SIZE, CODEBOOKS

_VALID = "meta.codec_frame_valid"


def _tts_talker(*, flags_frames: bool) -> Talker:
    """`preprocess` gives zeros for the prompt and a frame at every later step, so the finish comes with a row.

    A talker that flags its frames can also stop on one that is flagged as not valid.
    """

    def flagged(step: Step, valid: bool) -> Step:
        return Step({**step.output, _VALID: torch.tensor([valid], dtype=torch.int8)}) if flags_frames else step

    def say(moment: Moment) -> Step:
        return flagged(Step({AUDIO: moment.row}), True)

    invalid = flagged(Step({AUDIO: torch.full((1, CODEBOOKS), CODEBOOK_SIZE)}), False)
    return Talker(
        codebooks=CODEBOOKS,
        codebook_size=CODEBOOK_SIZE,
        prefill=lambda reference: flagged(
            Step({**zeros_under(AUDIO, CODEBOOKS).output, "codes.ref": reference}), False
        ),
        say=say,
        endings={"with-last-row": Ending(), **({"after-last-row": Ending((invalid,))} if flags_frames else {})},
    )


def _read_tts(payload: Any, settings: Settings) -> Chunk:
    """The context counts the reference frames even when the decoder has them already, and they are left out."""
    absent = 0 if meta(payload, "ref_context_included") else int(meta(payload, "ref_context_size") or 0)
    left = left_frames(payload) - absent
    return split(frames_of(codes_of(payload), CODEBOOKS, "by-codebook"), left)


def _adapt_tts(producer: Producer, source: Source) -> Producer:
    """A decoder that keeps its own state needs no context."""
    talker = _tts_talker(flags_frames=_VALID.removeprefix("meta.") in declared_fields(source))
    context = producer.least_context if keeps_state(source) else configured_left(25)
    adapted = replace(producer, talker=talker, least_context=context)
    return if_flat({AUDIO: "audio_codes", "codes.ref": "ref_code"})(adapted, source)


PRODUCER = Producer(
    pipelines=("qwen3_tts",),
    deploys="qwen3_tts(?!_forced).*",
    talker=_tts_talker(flags_frames=True),
    read=_read_tts,
    options={
        **CHUNKS,
        **LEFTS,
        **INITIALS,
        "codec_chunk_ramp": ((4, 4, 8, 16, 25), (1, 2), (9, 3, 30)),
        "codec_chunk_adaptive": (True, False),
        "codec_chunk_min_frames": (1, 6),
        "codec_chunk_safety_margin_ms": (0, 500),
        "codec_chunk_ramp_divisor": (1, 100),
        "codec_chunk_ramp_delta_min": (1, 9),
        "ref_code_context_frames": (2, 72),
    },
    request_options={**INITIALS, "full_utterance_decode": (True,), REFERENCE_FRAMES: (1, 30, 100)},
    # The adapter resets this producer's ramp and first chunk at a segment's end, as the AURA pipeline needs.
    resumable=True,
    adapt=_adapt_tts,
)


def _try_context(player: Player) -> Context:
    """Told to send no context, only a stage that keeps state lets the first chunk move the second."""
    schedule = Schedule((Request((4,)),), settings=((CHUNK, 2), (INITIAL, 2), (LEFT, 0)))
    (said,) = player.said(schedule)
    other = said.codes.clone()
    other[:, :2] = player.truth.other_codes(other)[:, :2]
    takes = (player.play(schedule, [each]).audio(0) for each in (said, said._replace(codes=other)))
    return remembered if moved(*(take[2 * CODEC.hop_samples :] for take in takes)) else configured_left(25)


def _kept_reference(settings: Settings) -> int:
    return number_in(settings, "ref_code_context_frames", 0) or number_in(settings, LEFT, 25)


MODEL = Model(
    pipeline="qwen3_tts",
    # Every release's talker can finish with its last row. `stream` plays the other ending, where there is one.
    producer=replace(PRODUCER, talker=replace(PRODUCER.talker, endings={"with-last-row": Ending()})),
    codec=CODEC,
    mount=partial(mount_tokenizer, pretrained=PRETRAINED, blank_code=0),
    windowed=True,
    references=True,
    # The server refuses a reference of under a second.
    shortest_reference=13,
    kept_reference=_kept_reference,
    try_context=_try_context,
    # Many attention windows. The talker allows 4,095 frames, and each is decoded four times over.
    max_frames=1000,
)
