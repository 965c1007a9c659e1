"""The Qwen producers. Each comment says where in the model's own code a rule comes from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ....fixtures.tracer import Tracer, voices
from ....oracles.crop_cases import Call, Request
from ....oracles.frames import Chunk
from ....oracles.stream_cases import Settings
from ...engines.vllm_omni.fields import declared_fields
from ...loading.source import Source
from ...rigs.crop import Mount
from ...rigs.stream_audio import Player
from ...rigs.stream_payloads import FLAT_CODES, codes_of, frames_of, left_frames, meta, split, window
from ...rigs.stream_producer import Producer
from ...rigs.stream_talker import REFERENCE_FRAMES, Ending, Moment, Step, Talker, number_in
from ..decoders.qwen3_tts_calls import keeps_state
from ..qwen3_omni_calls import CODEBOOK_SIZE, CODEBOOKS, GEOMETRY, SAMPLE_RATE, load
from .common import AUDIO, CHUNKS, INITIAL, INITIALS, LEFT, LEFTS, configured_left, if_flat, row_under, zeros_under

_ZEROS = zeros_under(AUDIO, CODEBOOKS)


def _omni_player(source: Source) -> Player:
    tracer = Tracer(voices(CODEBOOKS, CODEBOOK_SIZE), GEOMETRY, anchored=False)
    new_engine = load(source).mount_packer(Mount(tracer, GEOMETRY, None, torch.device("cpu")))

    def play(chunks: Sequence[Chunk], windows: Sequence[torch.Tensor]) -> Any:
        return new_engine()(windows, Call(tuple(Request(len(chunk.window), len(chunk.left)) for chunk in chunks)))

    return Player(GEOMETRY, SAMPLE_RATE, play)


def _omni_context(settings: Settings, delivered: int) -> tuple[int, int]:
    """The initial chunk does not count as context for the third chunk on. The audio shows whether any is missed."""
    return min(max(0, delivered - number_in(settings, INITIAL, 0)), number_in(settings, LEFT, 25)), 0


QWEN3_OMNI = Producer(
    pipelines=("qwen3_omni_moe", "qwen3_omni_moe_async_chunk"),
    deploys="qwen3_omni_(moe|duplex).*",
    # `talker_preprocess` gives zeros for any span of prompt, and the talker may stop on such a step. The realtime
    # endpoint makes the request resumable, with a segment for each piece of input.
    talker=Talker(
        codebooks=CODEBOOKS,
        codebook_size=CODEBOOK_SIZE,
        prefill=lambda reference: _ZEROS,
        say=row_under(AUDIO),
        endings={"with-last-row": Ending(), "after-last-row": Ending((_ZEROS,))},
    ),
    read=window(CODEBOOKS),
    # The decoder holds the end of each window back for the next, which needs a frame of context to deliver it.
    options={**CHUNKS, **INITIALS, LEFT: tuple(left for left in LEFTS[LEFT] if left)},
    least_context=_omni_context,
    resumable=True,
    adapt=if_flat({AUDIO: FLAT_CODES}),
    player=_omni_player,
)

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
        prefill=lambda reference: flagged(Step({**_ZEROS.output, "codes.ref": reference}), False),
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


QWEN3_TTS = Producer(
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
