"""The cases of a decoder stage that takes overlapping windows: crop cases, with what these stages add to them."""

from dataclasses import dataclass

from .crop_cases import Call, CropCase, Request
from .geometry import Interval


@dataclass(frozen=True, slots=True)
class Window(Request):
    """The last `holdback_frames` are right context: they are decoded, and a later window delivers them."""

    holdback_frames: int = 0

    def __post_init__(self) -> None:
        Request.__post_init__(self)
        if self.context_frames is None or not 0 <= self.holdback_frames <= self.frames - self.context_frames:
            raise ValueError(f"a window needs a context, and room for its holdback: {self}")

    @property
    def new_frames(self) -> int:
        return self.frames - (self.context_frames or 0) - self.holdback_frames


@dataclass(frozen=True, slots=True)
class StageCall(Call):
    requests: tuple[Window, ...]

    def __post_init__(self) -> None:
        Call.__post_init__(self)
        if self.metadata == "no-token-counts":
            raise ValueError("a stage's call always has token counts")

    def describe(self, row: int) -> str:
        held = holdback_frames(self, row)
        return Call.describe(self, row) + (f", {held} held back" if held else "")


def holdback_frames(call: Call, row: int) -> int:
    """The holdback that counts. Like the context, it is 0 when the metadata is missing."""
    request = call.requests[row]
    return request.holdback_frames if isinstance(request, Window) and call.described else 0


@dataclass(frozen=True, slots=True)
class StageCase(CropCase):
    """`variant` names one of the ways in which the model's stage can be configured."""

    calls: tuple[StageCall, ...]
    variant: str = "default"

    @property
    def windows(self) -> list[Window]:
        return [window for call in self.calls for window in call.requests]

    @property
    def size(self) -> tuple[int, ...]:
        held = sum(window.holdback_frames for window in self.windows)
        return (*CropCase(self.geometry, self.calls, self.graphs).size, held, self.variant != "default")

    def owed(self, call: Call, row: int) -> Interval:
        return self.geometry.owed(call.requests[row].frames - holdback_frames(call, row), call.context_frames(row))
