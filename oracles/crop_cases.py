"""The cases of every check that decodes windows and cuts audio out of them."""

from dataclasses import dataclass
from typing import Literal

from .geometry import Geometry, Interval
from .mismatch import count

MAX_REQUESTS = 48
MAX_BUCKET_FRAMES = 2048

Metadata = Literal["complete", "no-token-counts", "no-request-info"]


@dataclass(frozen=True, kw_only=True)
class CropDomain:
    """Which calls a piece of code is meant to take."""

    contexts: bool = True
    mixed_widths: bool = True
    missing_metadata: bool = True


@dataclass(frozen=True, slots=True)
class Request:
    """A window of `frames`, context included. A context of None is one that the metadata leaves out."""

    frames: int
    context_frames: int | None = 0

    def __post_init__(self) -> None:
        if self.frames < 1 or not 0 <= (self.context_frames or 0) <= self.frames:
            raise ValueError(f"a window needs a frame, and room for its context: {self.frames}, {self.context_frames}")


@dataclass(frozen=True, slots=True)
class Call:
    """The requests of one decode call, in batch order."""

    requests: tuple[Request, ...]
    metadata: Metadata = "complete"

    def __post_init__(self) -> None:
        if not self.requests:
            raise ValueError("a call needs a request")
        if self.metadata == "no-token-counts" and len({request.frames for request in self.requests}) > 1:
            raise ValueError("without token counts, every request has the full width")

    @property
    def width_frames(self) -> int:
        return max(request.frames for request in self.requests)

    @property
    def described(self) -> bool:
        return self.metadata == "complete" and all(request.context_frames is not None for request in self.requests)

    def context_frames(self, row: int) -> int:
        """The context that counts. By contract, any gap in the metadata makes it 0 for every request."""
        return (self.requests[row].context_frames or 0) if self.described else 0

    def describe(self, row: int) -> str:
        words = [count(self.requests[row].frames, "frame"), f"{self.context_frames(row)} of context"]
        others = [str(request.frames) for index, request in enumerate(self.requests) if index != row]
        if others:
            words.append(f"batched beside {' and '.join(others)} {'frame' if others == ['1'] else 'frames'}")
        if not self.described:
            words.append("metadata incomplete")
        return f"request {row}: {', '.join(words)}"


@dataclass(frozen=True, slots=True)
class Graphs:
    """The shapes to capture: every bucket at every batch size."""

    bucket_frames: tuple[int, ...]
    batch_sizes: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        for sizes, limit in ((self.bucket_frames, MAX_BUCKET_FRAMES), (self.batch_sizes, MAX_REQUESTS)):
            if not sizes or not all(1 <= size <= limit for size in sizes):
                raise ValueError(f"graph sizes must be from 1 to {limit}: {sizes}")

    def holds(self, call: Call) -> bool:
        """Whether a captured graph fits the call, so that going eager would be a silent fallback."""
        return len(call.requests) in self.batch_sizes and call.width_frames <= max(self.bucket_frames)


@dataclass(frozen=True, slots=True)
class CropCase:
    """Calls made one after another on one instance."""

    geometry: Geometry
    calls: tuple[Call, ...]
    graphs: Graphs | None = None

    def __post_init__(self) -> None:
        if not 1 <= sum(len(call.requests) for call in self.calls) <= MAX_REQUESTS:
            raise ValueError(f"a case holds from 1 to {MAX_REQUESTS} requests")

    @property
    def size(self) -> tuple[int, ...]:
        requests = [request for call in self.calls for request in call.requests]
        return (
            len(self.calls),
            len(requests),
            sum(request.frames for request in requests),
            sum(request.context_frames or 0 for request in requests),
            self.graphs is not None,
        )

    @property
    def position(self) -> tuple[int, int]:
        """Where the case lies on a sweep's map: its narrowest request, and its widest."""
        frames = [request.frames for call in self.calls for request in call.requests]
        return min(frames), max(frames)

    def owed(self, call: Call, row: int) -> Interval:
        return self.geometry.owed(call.requests[row].frames, call.context_frames(row))
