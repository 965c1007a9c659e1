"""How frames map to samples, and which samples a request is owed."""

from dataclasses import dataclass
from typing import NamedTuple


class Interval(NamedTuple):
    """Samples `start` up to, but not including, `stop`."""

    start: int
    stop: int

    @property
    def samples(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        return f"[{self.start}:{self.stop}]"


@dataclass(frozen=True, slots=True)
class Geometry:
    """A decoder that turns `frames` into `frames * hop_samples - trim_samples` samples."""

    hop_samples: int
    trim_samples: int = 0

    def __post_init__(self) -> None:
        if self.hop_samples < 1 or self.trim_samples < 0:
            raise ValueError(f"hop must be positive and trim not negative: {self.hop_samples}, {self.trim_samples}")

    def samples(self, frames: int) -> int:
        """How many samples `frames` frames determine. The trimmed ones wait for a later frame."""
        return max(0, frames * self.hop_samples - self.trim_samples)

    def owed(self, frames: int, context_frames: int = 0) -> Interval:
        """What a window of `frames` adds to what its first `context_frames` have already delivered."""
        if not 0 <= context_frames <= frames:
            raise ValueError(f"{context_frames} frames of context do not fit in a window of {frames}")
        return Interval(self.samples(context_frames), self.samples(frames))
