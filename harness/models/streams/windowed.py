"""Producers that send overlapping windows. Each comment says where in the model's own code a rule comes from."""

import inspect
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from ....oracles.frames import Chunk
from ....oracles.stream_cases import Settings
from ...engines.vllm_omni.pipelines import registered_class
from ...loading.source import Source, member
from ...rigs.blame import setting_up
from ...rigs.hollow import Sparse
from ...rigs.stream_payloads import FLAT_CODES, Unreadable, codes_of, frames_of, left_frames, split, window
from ...rigs.stream_producer import Producer
from ...rigs.stream_talker import LIMIT, SEGMENT_STEPS, Ending, Moment, Step, Talker, number_in
from .common import (
    AUDIO,
    CHUNK,
    CHUNKS,
    INITIALS,
    LEFT,
    LEFTS,
    configured_left,
    if_flat,
    nothing,
    row_under,
    with_keys,
    zeros_under,
)

# The slow AR's `preprocess` gives zeros for the prompt and a frame at every later step, even the one that samples
# the stop token. So the finish always comes with a row.
_SLOW_AR = Talker(
    codebooks=10,
    codebook_size=1024,
    prefill=lambda reference: zeros_under("audio_codes", 10),
    say=row_under("audio_codes"),
    endings={"with-last-row": Ending()},
)

FISH_SPEECH = Producer(
    pipelines=("fish_qwen3_omni", "fish_speech_s2_pro"),
    deploys="fish_.*",
    talker=_SLOW_AR,
    read=window(10),
    options={
        **CHUNKS,
        **LEFTS,
        **INITIALS,
        "fish_speech_tensor_codes": (True, False),
        "fish_speech_single_initial_chunk": (True, False),
        "fish_speech_backlog_codec_chunk_frames": (50, 0, 8),
        "fish_speech_backlog_load_threshold": (0.5, 1.0),
    },
    request_options=INITIALS,
    least_context=configured_left(25),
)

AUDIO8_TTS = replace(
    FISH_SPEECH,
    pipelines=("arktts",),
    deploys="audio8_tts.*",
    options={**CHUNKS, **LEFTS, **INITIALS},
)

_VOXTRAL_BOOKS, _END_OF_AUDIO = 37, 1


# `compute_mm_logits` gives a frame at every step, the prompt's included, and stops on a frame that starts with the
# end-of-audio code. Codes 0 and 1 are special.
_VOXTRAL_TALKER = Talker(
    codebooks=_VOXTRAL_BOOKS,
    codebook_size=23,
    lowest_code=2,
    say=lambda moment: Step({AUDIO: moment.row[None]}),
    endings={
        "end-of-audio": Ending((Step({AUDIO: torch.full((1, 1, _VOXTRAL_BOOKS), _END_OF_AUDIO)}),)),
        "limit": LIMIT,
    },
)


def _read_voxtral(payload: Any, settings: Settings) -> Chunk:
    """Two counts lead the codes. The tokenizer stops at the end-of-audio frame."""
    codes = codes_of(payload)
    if not len(codes):
        return Chunk()
    frames = frames_of(codes[2:], _VOXTRAL_BOOKS, "by-frame")
    if int(codes[:2].sum()) != len(frames):
        raise Unreadable("wrong-value", f"the header counts {codes[:2].tolist()} frames in a window of {len(frames)}")
    return split(list(takewhile(lambda frame: frame[0] != _END_OF_AUDIO, frames)), int(codes[0]))


def _adapt_voxtral(producer: Producer, source: Source) -> Producer:
    """One step of the target's talker, with no network behind it, shows whether its rows go in a section."""
    talker = registered_class(source, "VoxtralTTSAudioGeneration")
    row = torch.ones(1, _VOXTRAL_BOOKS, dtype=torch.long)
    hollow = Sparse(acoustic_transformer=lambda **inputs: row, _fake_eos_consts={})
    with setting_up("seamproof cannot tell how Voxtral's talker names its codes"):
        step = member(talker, "compute_mm_logits")
        _, output = step(hollow, *[torch.zeros(1, 1)] * (len(inspect.signature(step).parameters) - 1))
    return producer if "codes" in output else with_keys(producer, {AUDIO: "audio"})


VOXTRAL_TTS = Producer(
    pipelines=("voxtral_tts",),
    deploys="voxtral_tts.*",
    talker=_VOXTRAL_TALKER,
    read=_read_voxtral,
    options={**CHUNKS, **LEFTS, "codec_chunk_frames_at_begin": (1, 2, 5, 10)},
    least_context=configured_left(25),
    adapt=_adapt_voxtral,
)

_CHANNELS, _GROUP, _SPEECH_MARK = 8, 4, 151667

# The language model's `forward` makes patches only if some request sampled the speech token. The others in that
# batch get zeros; alone, a text step has no codes. The stop token is such a text step.
_MIMO_TEXT = Step(beside_audio={AUDIO: torch.zeros(1, 1, _CHANNELS, _GROUP, dtype=torch.long)})


def _read_mimo(payload: Any, settings: Settings) -> Chunk:
    """A frame here is a patch: four columns, each the speech mark and then a code for each channel."""
    patches = torch.tensor(frames_of(codes_of(payload), _GROUP * (_CHANNELS + 1), "by-frame"))
    columns = patches.reshape(-1, _GROUP, _CHANNELS + 1)
    if (columns[:, :, 0] != _SPEECH_MARK).any():
        raise Unreadable("wrong-value", "a patch lacks the mark that makes the decoder play it")
    frames = frames_of(columns[:, :, 1:].transpose(1, 2).flatten(), _CHANNELS * _GROUP, "by-frame")
    return split(frames, left_frames(payload))


MIMO_AUDIO = Producer(
    pipelines=("mimo_audio", "mimo_audio_async_chunk"),
    deploys="mimo_audio.*",
    talker=Talker(
        codebooks=_CHANNELS * _GROUP,
        codebook_size=128,
        say=lambda moment: Step({AUDIO: moment.row.reshape(1, 1, _CHANNELS, _GROUP)}),
        pause=_MIMO_TEXT,
        endings={"after-last-row": Ending((_MIMO_TEXT,)), "limit": LIMIT},
    ),
    read=_read_mimo,
    # Both the producer and the decoder replace a chunk under 3 or a context under 40.
    options={CHUNK: (3, 7, 10, 25), LEFT: (45, 40, 72)},
    least_context=configured_left(40),
    adapt=if_flat({AUDIO: FLAT_CODES}),
)

_SILENCE = 4218


def _say_minicpmo(moment: Moment) -> Step:
    """In a duplex session, `make_omni_output` flags every step of the segment that ends the turn."""
    duplex = {"native_duplex": True, "duplex_epoch": 0, "duplex_turn_id": 0, "turn_end": moment.last_segment}
    flags = {f"meta.{name}": torch.tensor(value) for name, value in duplex.items() if moment.session}
    return Step({AUDIO: moment.row, **flags})


MINICPMO_4_5 = Producer(
    pipelines=("minicpmo_4_5",),
    deploys="minicpmo_4_5.*",
    # `make_omni_output` passes on the code that was sampled a step before, or an empty delta when there is none.
    talker=Talker(
        codebooks=1,
        codebook_size=6561,
        prefill=lambda reference: nothing(1),
        say=_say_minicpmo,
        endings={
            "with-last-row": Ending(),
            "after-last-row": Ending((nothing(1),)),
            "session": Ending(reason="session"),
        },
    ),
    read=window(1),
    options={**CHUNKS, **LEFTS},
    request_options={SEGMENT_STEPS: (3, 7, 25, 26)},
    least_context=lambda settings, delivered: (number_in(settings, LEFT, 3), 0),
    prelude=lambda settings: [(_SILENCE,)] * number_in(settings, LEFT, 3),
)
