"""Schedules for a decoder stage that remembers each request between calls, and is sent only its new frames."""

from dataclasses import dataclass, replace

from .schedule import Request, Schedule, Settings, Words

MAX_REQUESTS, MAX_REQUEST_FRAMES = 3, 512


def chunked(pieces: tuple[int, ...], reference_frames: int = 0, joins_at: int = 0, *, aborted: bool = False) -> Request:
    """A request with a chunk at each step. If it is `aborted`, the stage is not told that the last is the last."""
    reference = Words(reference_frames) if reference_frames else None
    return Request(pieces, joins_at=joins_at, ending="abort" if aborted else "with", reference=reference)


def through(request: Request, chunk: int) -> Request:
    """The request as it stands once chunk `chunk` has been sent."""
    ending = "abort" if chunk + 1 < len(request.pieces) else request.ending
    return replace(request, pieces=request.pieces[: chunk + 1], ending=ending)


def last_chunk(request: Request) -> slice:
    """Where the last chunk lies among the request's frames, the reference included."""
    return slice(request.span_frames - request.pieces[-1], request.span_frames)


@dataclass(frozen=True, slots=True)
class Cadence:
    """The chunk sizes that a stage is configured for: each of `first_frames`, then `steady_frames` for ever."""

    first_frames: tuple[int, ...]
    steady_frames: int

    def __post_init__(self) -> None:
        if not self.first_frames or not all(1 <= size <= self.steady_frames <= 64 for size in self.first_frames):
            raise ValueError(f"a cadence needs first chunks that fit in its steady one, of up to 64 frames: {self}")

    @property
    def settings(self) -> Settings:
        first = ((f"chunk_{number}_frames", size) for number, size in enumerate(self.first_frames, 1))
        return (*first, ("chunk_frames", self.steady_frames))

    @classmethod
    def of(cls, schedule: Schedule) -> "Cadence":
        """Raises `ValueError` for a schedule that such a stage cannot be played."""
        *first, steady = [size for _, size in schedule.settings] or [0]
        cadence, requests = cls(tuple(first), steady), schedule.requests
        if schedule.settings != cadence.settings:
            raise ValueError(f"its settings must be {', '.join(name for name, _ in cadence.settings)}")
        if len(requests) > MAX_REQUESTS or any(request.span_frames > MAX_REQUEST_FRAMES for request in requests):
            raise ValueError(f"it may hold {MAX_REQUESTS} requests of at most {MAX_REQUEST_FRAMES} frames")
        if not all(1 <= size <= steady for request in requests for size in request.pieces):
            raise ValueError("no chunk may be empty, or longer than the steady one")
        if any(request.ending == "after" or request.end_marker for request in requests):
            raise ValueError("a request ends with its last chunk, or is aborted")
        return cadence

    def schedule(self, *requests: Request) -> Schedule:
        """A later request takes over an id that is free."""
        return Schedule(requests, len(requests), reuses_ids=True, settings=self.settings)

    def frames(self, index: int) -> int:
        return self.first_frames[index] if index < len(self.first_frames) else self.steady_frames

    def kept_by(self, request: Request) -> bool:
        """Whether the chunks are the configured ones. Only the last may be short, and only if it ends the request."""
        *body, last = (size - self.frames(index) for index, size in enumerate(request.pieces))
        return not any(body) and (last == 0 or (last < 0 and request.ending != "abort"))
