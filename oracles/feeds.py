"""The cases of a decoder stage that remembers each request between calls, and is fed only its new frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count as numbers
from typing import NamedTuple

from .mismatch import count

MAX_FEEDS, MAX_FEED_FRAMES = 3, 512


@dataclass(frozen=True, slots=True)
class Cadence:
    """The chunk sizes that a stage is configured for: each of `first_frames`, then `steady_frames` for ever."""

    first_frames: tuple[int, ...]
    steady_frames: int

    def __post_init__(self) -> None:
        if not self.first_frames or not all(1 <= size <= self.steady_frames <= 64 for size in self.first_frames):
            raise ValueError(f"a cadence needs first chunks that fit in its steady one, of up to 64 frames: {self}")

    def frames(self, index: int) -> int:
        return self.first_frames[index] if index < len(self.first_frames) else self.steady_frames

    def kept_by(self, feed: "Feed") -> bool:
        """Whether the chunks are the configured ones. Only the last may be short, and only if it ends the request."""
        *body, last = (size - self.frames(index) for index, size in enumerate(feed.chunk_frames))
        return not any(body) and (last == 0 or (last < 0 and not feed.aborted))


@dataclass(frozen=True, slots=True)
class Feed:
    """One request, a chunk at each step from `first_step` on.

    Its first chunk comes behind `reference_frames` of a voice to clone, which are decoded and never delivered. An
    `aborted` request does not say that its last chunk is the last.
    """

    chunk_frames: tuple[int, ...]
    reference_frames: int = 0
    first_step: int = 0
    aborted: bool = False

    def __post_init__(self) -> None:
        if min(self.chunk_frames, default=0) < 1 or self.reference_frames < 0 or not 0 <= self.first_step <= 64:
            raise ValueError(f"a request needs chunks of a frame or more, and a first step from 0 to 64: {self}")
        if self.frames > MAX_FEED_FRAMES:
            raise ValueError(f"a request holds at most {MAX_FEED_FRAMES} frames")

    @property
    def frames(self) -> int:
        return self.reference_frames + sum(self.chunk_frames)

    @property
    def last_chunk(self) -> slice:
        """Where the last chunk lies among the request's frames, the reference included."""
        return slice(self.frames - self.chunk_frames[-1], self.frames)

    def through(self, index: int) -> "Feed":
        """The request as it stands once chunk `index` has been sent."""
        going_on = index + 1 < len(self.chunk_frames)
        return Feed(self.chunk_frames[: index + 1], self.reference_frames, self.first_step, self.aborted or going_on)

    def __str__(self) -> str:
        reference = f", after a reference of {count(self.reference_frames, 'frame')}" if self.reference_frames else ""
        return f"chunks of {', '.join(map(str, self.chunk_frames))} frames{reference}"


class Turn(NamedTuple):
    """Chunk `chunk` of request `request`, under the id `lane`. A later request takes over a lane that is free."""

    request: int
    chunk: int
    lane: int


@dataclass(frozen=True, slots=True)
class FeedCase:
    cadence: Cadence
    feeds: tuple[Feed, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.feeds) <= MAX_FEEDS:
            raise ValueError(f"a case holds from 1 to {MAX_FEEDS} requests")
        if any(size > self.cadence.steady_frames for feed in self.feeds for size in feed.chunk_frames):
            raise ValueError("no chunk may be longer than the steady one")

    @property
    def size(self) -> tuple[int, ...]:
        return (
            len(self.feeds),
            sum(len(feed.chunk_frames) for feed in self.feeds),
            sum(feed.frames for feed in self.feeds),
            sum(feed.first_step + feed.aborted for feed in self.feeds),
            len(self.cadence.first_frames),
        )

    @property
    def position(self) -> tuple[int, int]:
        return max(len(feed.chunk_frames) for feed in self.feeds), max(feed.frames for feed in self.feeds)

    def steps(self) -> Iterator[list[Turn]]:
        """The batch of each call."""
        lanes: dict[int, int] = {}
        for step in range(max(feed.first_step + len(feed.chunk_frames) for feed in self.feeds)):
            chunks = {request: step - feed.first_step for request, feed in enumerate(self.feeds)}
            live = [request for request, chunk in chunks.items() if 0 <= chunk < len(self.feeds[request].chunk_frames)]
            lanes = {request: lane for request, lane in lanes.items() if request in live}
            for request in live:
                lanes.setdefault(request, next(lane for lane in numbers() if lane not in lanes.values()))
            if live:
                yield [Turn(request, chunks[request], lanes[request]) for request in live]
