"""Nemotron VoiceChat: a producer that sends the whole prefix each time, or only new frames in a session."""

from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ..streams.common import AUDIO, CHUNK, CHUNKS, silent, whole_prefix
from ..streams.payloads import codes_of, frames_of, left_frames, meta, split
from ..streams.producer import Producer
from ..talker import SEGMENT_STEPS, Ending, Moment, Step, Talker, number_in

_NEMOTRON_BOOKS, _PROMPT_ROWS = 31, 4
CODEC = Codec(codebooks=_NEMOTRON_BOOKS, codebook_size=1024, hop_samples=1764, sample_rate=22_050)


def _say_nemotron(moment: Moment) -> Step:
    """The talker gives all of its rows so far. Those before the prompt's last are not speech."""
    prompt = torch.ones(_PROMPT_ROWS - 1, _NEMOTRON_BOOKS, dtype=torch.long)
    flags = {"meta.nvc_logical_prompt_len": _PROMPT_ROWS, "meta.codec_streaming": moment.session}
    return Step({AUDIO: torch.cat([prompt, moment.rows]), **{name: torch.tensor([v]) for name, v in flags.items()}})


def _read_nemotron(payload: Any, settings: Settings) -> Chunk:
    """In a session the codec keeps its own state, and gets only new frames."""
    left = 0 if meta(payload, "codec_streaming") else left_frames(payload)
    return split(frames_of(codes_of(payload), _NEMOTRON_BOOKS, "by-frame"), left)


PRODUCER = Producer(
    pipelines=("nemotron_voicechat",),
    deploys="nemotron_labs_voicechat.*",
    # The talker raises its stop flag in the step that uses up the text, so the finish comes with a row.
    talker=Talker(
        codebooks=_NEMOTRON_BOOKS,
        codebook_size=1024,
        prefill=silent,
        say=_say_nemotron,
        endings={"with-last-row": Ending(), "session": Ending(reason="session")},
        may_be_silent=False,
    ),
    read=_read_nemotron,
    options=CHUNKS,
    request_options={SEGMENT_STEPS: (2, 5)},
    least_context=whole_prefix,
    stateful_sessions=True,
    max_frames=600,
    held_frames=lambda settings: number_in(settings, CHUNK, 13) - 1,
)
