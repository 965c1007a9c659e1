"""Schedules for code that is pushed a frame at a time, and the oracles for what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .crop import Span, astray_samples, diagnose, own_intervals, spans_impact, wrong_samples
from .frames import Chunk, Frame, judge_delivery, judge_finish, number, ranges, wrong_frames
from .geometry import Geometry
from .impact import out_of_context
from .mismatch import Band, Mismatch, Timeline, in_order
from .schedule import Request, Schedule

MAX_FRAMES, MAX_REQUESTS = 1024, 16


def pushed(frames: int, joins_at: int = 0, *, after: bool = False) -> Request:
    """A request with a frame at each step. It finishes with the last, or `after` it."""
    if not 1 <= frames <= MAX_FRAMES:
        raise ValueError(f"a request has from 1 to {MAX_FRAMES:,} frames")
    return Request((1,) * frames, joins_at=joins_at, ending="after" if after else "with")


@dataclass(frozen=True, slots=True)
class Chunking:
    """The settings that streaming code is to run with."""

    chunk_frames: int
    left_frames: int

    def __post_init__(self) -> None:
        if self.chunk_frames < 1 or self.left_frames < 0:
            raise ValueError("a chunk needs a frame, and its context cannot be negative")

    @classmethod
    def of(cls, schedule: Schedule) -> "Chunking":
        """Raises `ValueError` for a schedule that such code cannot be played."""
        settings, requests = dict(schedule.settings), schedule.requests
        if settings.keys() != {"chunk_frames", "left_frames"}:
            raise ValueError("its settings must be chunk_frames and left_frames")
        if len(requests) > MAX_REQUESTS or schedule.reuses_ids:
            raise ValueError(f"it may hold {MAX_REQUESTS} requests, each with an id of its own")
        if any(each != pushed(len(each.pieces), each.joins_at, after=each.ending == "after") for each in requests):
            raise ValueError("a request is pushed one frame at each step, and then finishes")
        return cls(**settings)

    def schedule(self, *requests: Request) -> Schedule:
        settings = (("chunk_frames", self.chunk_frames), ("left_frames", self.left_frames))
        return Schedule(requests, len(requests), settings=settings)


def judge_chunks(
    case: Schedule, voice: int, chunks: Sequence[Chunk], spoken: Sequence[Sequence[Frame]]
) -> Iterator[Mismatch | None]:
    """Each frame once and in order, context that is truly the neighbouring frames, and one finish."""
    lines, real, left_frames = case.heading(voice), tuple(spoken[voice]), dict(case.settings)["left_frames"]
    delivered: tuple[Frame, ...] = ()
    for index, chunk in enumerate(chunks):
        left = delivered[max(0, len(delivered) - left_frames) :]
        delivered += chunk.new
        right = real[len(delivered) : len(delivered) + len(chunk.right)]
        if chunk.new and (chunk.left, chunk.right) != (left, right):
            got, wanted = (ranges(number(frames, real)) for frames in (chunk.left + chunk.right, left + right))
            detail = (*lines, f"got       {got}", f"expected  {wanted}")
            summary = f"the context of chunk {index} is not the true one"
            wrong = wrong_frames(chunk.left + chunk.right, left + right)
            yield Mismatch(
                ("wrong-context",), summary, detail, (index, got), wrong_by=wrong, impact=out_of_context(len(chunk.new))
            )
    others = {frame for other, frames in enumerate(spoken) if other != voice for frame in frames}
    yield judge_delivery(delivered, real, heading=lines, foreign=others)
    yield judge_finish(chunks, heading=lines)


def judge_audio(
    case: Schedule, voice: int, spans: Sequence[Span], geometry: Geometry, sample_rate: int
) -> Mismatch | None:
    """The joined chunks are the utterance's samples, once each and in order."""
    frames = sum(case.requests[voice].pieces)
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
        astray=astray_samples(spans, owed),
        impact=spans_impact(spans, owed, sample_rate),
    )
