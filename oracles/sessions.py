"""Requests that stream through an adapter's code a frame at a time, and the oracles for what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .crop import Span, diagnose, own_intervals, wrong_samples
from .frames import Chunk, Frame, judge_delivery, judge_finish, number, ranges, wrong_frames
from .geometry import Geometry
from .mismatch import Band, Mismatch, Timeline, count, in_order

MAX_FRAMES = 1024


@dataclass(frozen=True, slots=True)
class Chunking:
    """The settings that streaming code is to run with."""

    chunk_frames: int
    left_frames: int

    def __post_init__(self) -> None:
        if self.chunk_frames < 1 or self.left_frames < 0:
            raise ValueError("a chunk needs a frame, and its context cannot be negative")


@dataclass(frozen=True, slots=True)
class Speaker:
    """A request of `frames` frames that joins at step `joins_at`."""

    frames: int
    joins_at: int = 0
    finish_after: bool = False

    def __post_init__(self) -> None:
        if not (1 <= self.frames <= MAX_FRAMES and 0 <= self.joins_at <= MAX_FRAMES):
            raise ValueError(f"a request has from 1 to {MAX_FRAMES:,} frames, and joins by step {MAX_FRAMES:,}")


@dataclass(frozen=True, slots=True)
class SessionCase:
    chunking: Chunking
    speakers: tuple[Speaker, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.speakers) <= 16:
            raise ValueError("a session has from 1 to 16 requests")

    @property
    def size(self) -> tuple[int, ...]:
        frames = sum(speaker.frames for speaker in self.speakers)
        return len(self.speakers), frames, self.chunking.chunk_frames + self.chunking.left_frames

    @property
    def position(self) -> tuple[int, int]:
        return self.speakers[0].frames, self.chunking.chunk_frames

    def steps(self) -> list[tuple[int, int | None, bool]]:
        """In order: the request, the frame that it gets or None, and whether it then finishes."""
        timed: list[tuple[int, int, int | None, bool]] = []
        for voice, speaker in enumerate(self.speakers):
            frames: list[int | None] = [*range(speaker.frames), *[None] * speaker.finish_after]
            timed += ((speaker.joins_at + at, voice, frame, at == len(frames) - 1) for at, frame in enumerate(frames))
        return [step[1:] for step in sorted(timed)]

    def heading(self, voice: int) -> tuple[str, ...]:
        speaker = self.speakers[voice]
        finish = "after" if speaker.finish_after else "with"
        return (
            f"request {voice} of {len(self.speakers)}: {count(speaker.frames, 'frame')}, finish {finish} the last",
            f"settings  chunk {self.chunking.chunk_frames}, left context {self.chunking.left_frames}",
        )


def judge_chunks(
    case: SessionCase, voice: int, chunks: Sequence[Chunk], spoken: Sequence[Sequence[Frame]]
) -> Iterator[Mismatch | None]:
    """Each frame once and in order, context that is truly the neighbouring frames, and one finish."""
    lines, real = case.heading(voice), tuple(spoken[voice])
    delivered: tuple[Frame, ...] = ()
    for index, chunk in enumerate(chunks):
        left = delivered[max(0, len(delivered) - case.chunking.left_frames) :]
        delivered += chunk.new
        right = real[len(delivered) : len(delivered) + len(chunk.right)]
        if chunk.new and (chunk.left, chunk.right) != (left, right):
            got, wanted = (ranges(number(frames, real)) for frames in (chunk.left + chunk.right, left + right))
            detail = (*lines, f"got       {got}", f"expected  {wanted}")
            summary = f"the context of chunk {index} is not the true one"
            wrong = wrong_frames(chunk.left + chunk.right, left + right)
            yield Mismatch(("wrong-context",), summary, detail, (index, got), wrong_by=wrong)
    others = {frame for other, frames in enumerate(spoken) if other != voice for frame in frames}
    yield judge_delivery(delivered, real, heading=lines, foreign=others)
    yield judge_finish(chunks, heading=lines)


def judge_audio(
    case: SessionCase, voice: int, spans: Sequence[Span], geometry: Geometry, sample_rate: int
) -> Mismatch | None:
    """The joined chunks are the utterance's samples, once each and in order."""
    frames = case.speakers[voice].frames
    owed, own = geometry.owed(frames), own_intervals(spans)
    if not (faults := diagnose(spans, owed, sample_rate)):
        return None
    kinds, got = in_order(faults), " + ".join(map(str, own[:4])) + (" + …" if own[4:] else "")
    bands = (Band("frames", 0, frames * geometry.hop_samples), Band("expected", *owed))
    return Mismatch(
        kinds,
        "; ".join(faults[kind] for kind in kinds),
        (*case.heading(voice), f"got       {got or 'nothing of its own'}", f"expected  {owed}"),
        observed=(voice, [tuple(span) for span in spans[:64]]),
        timeline=Timeline("samples", geometry.hop_samples, (*bands, *(Band("actual", *each) for each in own[:16]))),
        wrong_by=wrong_samples(spans, owed),
    )
