"""Producers that send only new frames. Each comment says where in the model's own code a rule comes from."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ....oracles.frames import Chunk
from ....oracles.stream_cases import Settings
from ...engines.vllm_omni.pipelines import find_route
from ...errors import Unsupported
from ...loading.source import Source
from ...rigs.stream_payloads import codes_of, frames_of, increment, left_frames, meta, split
from ...rigs.stream_producer import Producer
from ...rigs.stream_talker import LIMIT, SEGMENT_STEPS, Ending, Moment, Step, Talker, delayed, number_in
from .common import AUDIO, CHUNK, CHUNKS, INITIAL, INITIALS, nothing, row_under, silent, token_from

BREEZE_TTS_2 = Producer(
    pipelines=("breeze",),
    deploys="breeze_tts.*",
    # `make_omni_output` gives a frame at every step, the prompt's included, and none for the end token.
    talker=Talker(
        codebooks=16,
        codebook_size=2048,
        say=row_under(AUDIO),
        endings={"after-last-row": Ending((nothing(16),)), "limit": LIMIT},
    ),
    read=increment(16),
    options={**CHUNKS, INITIAL: (3, 1, 30), "codec_chunk_ramp": ((), (2, 4, 8), (7,))},
)

_MOSS_BOOKS, _MOSS_PAD = 16, 1024
_MOSS_BLANK = torch.full((1, _MOSS_BOOKS), _MOSS_PAD)


def _moss_rows(frames: torch.Tensor, future: torch.Tensor, *, stops: bool) -> torch.Tensor:
    """`_sample_audio_codes` pads every codebook outside its turn, and the whole row at a text step."""
    after = torch.full_like(future, _MOSS_PAD) if stops else future
    rows = delayed(frames, range(_MOSS_BOOKS), before=_MOSS_PAD, after=after)
    return torch.cat([_MOSS_BLANK, rows, _MOSS_BLANK[: int(stops)]])


MOSS_TTS_DELAY = Producer(
    pipelines=("moss_tts",),
    deploys="moss_(tts|tts_80gb|ttsd|sound_effect|voice_generator)",
    # The delay talker's `make_omni_output` gives all of its rows so far, at every step.
    talker=Talker(
        codebooks=_MOSS_BOOKS,
        codebook_size=_MOSS_PAD,
        say=lambda moment: Step({AUDIO: moment.rows}),
        endings={
            "with-last-row": Ending(rows=partial(_moss_rows, stops=True)),
            "limit": Ending(reason="limit", rows=partial(_moss_rows, stops=False)),
        },
    ),
    read=increment(_MOSS_BOOKS),
    options=CHUNKS,
)


def _adapt_moss_raw(producer: Producer, source: Source) -> Producer:
    if find_route(source, *producer.pipelines).producer == find_route(source, *MOSS_TTS_DELAY.pipelines).producer:
        raise Unsupported("this target has one producer for all MOSS-TTS talkers, which the delay path checks")
    return producer


MOSS_TTS_RAW = Producer(
    pipelines=("moss_tts_realtime", "moss_tts_local"),
    deploys="moss_tts_(local|realtime).*",
    # The realtime talker gives no row when it samples a special code. The local one stops on a row of padding.
    talker=Talker(
        codebooks=_MOSS_BOOKS,
        codebook_size=_MOSS_PAD,
        prefill=silent,
        say=row_under(AUDIO),
        pause=nothing(_MOSS_BOOKS),
        endings={"after-last-row": Ending((Step(),)), "padding": Ending((Step({AUDIO: _MOSS_BLANK}),)), "limit": LIMIT},
    ),
    read=increment(_MOSS_BOOKS),
    options={**CHUNKS, **INITIALS},
    adapt=_adapt_moss_raw,
)

AUDEX = Producer(
    pipelines=("audex_tts",),
    deploys="audex_(tts|s2s).*",
    # The thinker samples codes and text from one vocabulary. The producer refuses an utterance with no code on purpose.
    talker=Talker(
        codebooks=1,
        codebook_size=65536,
        say=token_from(131077),
        pause=Step(),
        endings={"after-last-row": Ending((Step(),)), "limit": LIMIT},
        may_be_silent=False,
    ),
    read=increment(1),
    options={**CHUNKS, INITIAL: (3, 1, 30)},
)

_PATCH = (4, 2)


def _say_ming(moment: Moment) -> Step:
    return Step({"ming_latent_patch": moment.row.reshape(1, *_PATCH).float(), "ming_has_patch": torch.tensor([True])})


def _read_ming(payload: Any, settings: Settings) -> Chunk:
    """A frame here is a latent patch. The codes are only a placeholder."""
    latent = meta(payload, "latent")
    return Chunk() if latent is None else split(frames_of(latent.flatten(), 8, "by-frame"))


MING_TTS = Producer(
    pipelines=("ming_tts",),
    deploys="ming_tts.*",
    # The language model's `forward` samples a patch at every step, and decides to stop from that same step.
    talker=Talker(codebooks=8, codebook_size=1024, say=_say_ming, endings={"with-last-row": Ending()}),
    read=_read_ming,
    options={"latent_chunk_size": CHUNKS[CHUNK], "initial_latent_chunk_size": INITIALS[INITIAL]},
)

_ACOUSTIC_DELAY = Ending(rows=lambda frames, future: delayed(frames, [0] + [1] * 7, before=0, after=future))

PERSONAPLEX = Producer(
    pipelines=("personaplex",),
    deploys="personaplex.*",
    # `talker_mtp` gives a row at every step after the prompt, with the acoustic codebooks one row late. A duplex
    # session ends a segment after each row.
    talker=Talker(
        codebooks=8,
        codebook_size=2048,
        prefill=silent,
        say=row_under(AUDIO),
        endings={
            "limit": replace(_ACOUSTIC_DELAY, reason="limit"),
            "session": replace(_ACOUSTIC_DELAY, reason="session"),
        },
    ),
    read=increment(8),
    options={**CHUNKS, **INITIALS},
    request_options={SEGMENT_STEPS: (2, 5)},
    held_frames=lambda settings: max(number_in(settings, CHUNK, 25), number_in(settings, INITIAL, 0)) - 1,
)

_STEP_FIRST_CODE, _STEP_CODES, _STEP_LOOKAHEAD = 151696, 6561, 3


def _read_step_audio2(payload: Any, settings: Settings) -> Chunk:
    """This model uses the context field to flag the last chunk. Every other chunk ends in lookahead."""
    last = bool(left_frames(payload))
    return split(frames_of(codes_of(payload), 1, "by-frame"), right=0 if last else _STEP_LOOKAHEAD)


STEP_AUDIO2 = Producer(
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
