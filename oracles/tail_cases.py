"""Delay-patterned utterances, and the cases that send them through a producer."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from .mismatch import count

CODEBOOKS = 8
REAL_CODES = 1024
BOC, EOC, PAD = 1024, 1025, -1
MAX_FRAMES = 4096

Codes = tuple[int, ...]
Entry = Literal["prompt", "full-payload", "full-payload-flat", "chunk", "chunk-batch"]
STREAMING: tuple[Entry, ...] = ("chunk", "chunk-batch")


def is_real(code: int) -> bool:
    return 0 <= code < REAL_CODES


@dataclass(frozen=True, slots=True)
class Mark:
    """Puts `value` in some codebooks of one frame."""

    frame: int
    codebooks: tuple[int, ...]
    value: int


@dataclass(frozen=True, slots=True)
class Utterance:
    """`frames` frames of ordinary codes, with marks on top.

    With no frames, `missing_rows` takes rows off the delay pattern's ramp, down to no rows at all.
    """

    frames: int
    marks: tuple[Mark, ...] = ()
    missing_rows: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.frames <= MAX_FRAMES:
            raise ValueError(f"an utterance has from 0 to {MAX_FRAMES} frames, not {self.frames}")
        if not 0 <= self.missing_rows <= (0 if self.frames else CODEBOOKS - 1):
            raise ValueError("only an utterance with no frames can lack rows, and only those of the ramp")
        for mark in self.marks:
            if not (0 <= mark.frame < self.frames and all(0 <= book < CODEBOOKS for book in mark.codebooks)):
                raise ValueError(f"{mark} lies outside the utterance")


@dataclass(frozen=True, slots=True)
class Speech:
    """An utterance written out: the talker's rows, the frames in them, and the frames that are audio."""

    rows: tuple[Codes, ...]
    frames: tuple[Codes, ...]
    real: tuple[Codes, ...]

    def is_invalid(self, frame: object) -> bool:
        """Whether `frame` is one from past the real prefix, with its special codes kept, zeroed or clamped."""
        return isinstance(frame, tuple) and any(
            all(
                got == code or (not is_real(code) and got in (0, REAL_CODES - 1))
                for got, code in zip(frame, later, strict=True)
            )
            for later in self.frames[len(self.real) :]
        )

    def describe(self) -> str:
        text = count(len(self.real), "complete frame")
        if rest := self.frames[len(self.real) :]:
            first = ", ".join({BOC: "BOC", EOC: "EOC", PAD: "-1"}.get(code, "·") for code in rest[0])
            text += f", then {len(rest)} more from ({first})"
        return text


@lru_cache(maxsize=256)
def speak(utterance: Utterance, voice: int) -> Speech:
    """Frame f takes codebook q from row f + q. Audio is the contiguous prefix of frames with only real codes."""

    def ordinary(frame: int, book: int) -> int:
        # Never 0 or 1023, and different for every frame, codebook and voice.
        return 1 + (frame * 37 + book * 101 + (voice + frame // 1021 * 7) * (book + 1) * 13) % 1021

    marked = {(mark.frame, book): mark.value for mark in utterance.marks for book in mark.codebooks}
    frames = tuple(
        tuple(marked.get((frame, book), ordinary(frame, book)) for book in range(CODEBOOKS))
        for frame in range(utterance.frames)
    )
    real = tuple(takewhile(lambda frame: all(map(is_real, frame)), frames))

    def cell(frame: int, book: int) -> int:
        if frame < 0:
            return BOC
        if frame < len(frames):
            return frames[frame][book]
        # A talker stopped by the token limit has begun frames that it never completes.
        return ordinary(frame, book) if real == frames else EOC

    row_count = utterance.frames + CODEBOOKS - 1 - utterance.missing_rows
    rows = tuple(tuple(cell(row - book, book) for book in range(CODEBOOKS)) for row in range(row_count))
    return Speech(rows, frames, real)


@dataclass(frozen=True, slots=True)
class Streaming:
    """The chunk settings, and how the rows arrive. An initial chunk of 0 is none."""

    chunk_frames: int = 25
    left_frames: int = 25
    holdback_frames: int = 4
    initial_frames: int = 0
    finish: Literal["with-last-row", "after-last-row"] = "with-last-row"
    rows_per_step: int = 1
    idle_steps: bool = False

    def __post_init__(self) -> None:
        if min(self.chunk_frames, self.rows_per_step) < 1:
            raise ValueError("a chunk needs a frame, and a step a row")
        if min(self.left_frames, self.holdback_frames, self.initial_frames) < 0:
            raise ValueError("context, holdback and the initial chunk cannot be negative")

    def due_frames(self, delivered_frames: int) -> int:
        """How many new frames make the next chunk."""
        first = delivered_frames == 0 and 0 < self.initial_frames < self.chunk_frames
        return self.initial_frames if first else self.chunk_frames

    def describe(self) -> str:
        return (
            f"chunk {self.chunk_frames}, initial {self.initial_frames}, left context {self.left_frames}, "
            f"holdback {self.holdback_frames}, finish {self.finish}"
        )


@dataclass(frozen=True, slots=True)
class TailCase:
    """Utterances that go through one entry point together. `streaming` belongs to the streaming entry points."""

    entry: Entry
    utterances: tuple[Utterance, ...]
    streaming: Streaming | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.utterances) <= 8:
            raise ValueError("a case holds from 1 to 8 utterances")
        if (self.entry in STREAMING) != (self.streaming is not None):
            raise ValueError(f"streaming settings go with {STREAMING}, and only with them")

    @property
    def speeches(self) -> list[Speech]:
        return [speak(utterance, voice) for voice, utterance in enumerate(self.utterances)]

    @property
    def size(self) -> tuple[int, ...]:
        settings = self.streaming
        return (
            len(self.utterances),
            sum(utterance.frames for utterance in self.utterances),
            sum(len(mark.codebooks) for utterance in self.utterances for mark in utterance.marks),
            settings.chunk_frames + settings.left_frames + settings.holdback_frames if settings else 0,
        )

    @property
    def position(self) -> tuple[int, int]:
        """Where the case lies on a sweep's map: the first utterance's real frames, and the frames after them."""
        speech = speak(self.utterances[0], 0)
        return len(speech.real), len(speech.frames) - len(speech.real)
