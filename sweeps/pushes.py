"""Schedules for code that is pushed a frame at a time."""

from collections.abc import Iterator
from itertools import product

from hypothesis import strategies as st

from ..oracles.pushes import Chunking, pushed
from ..oracles.schedule import Request, Schedule
from .draws import several, up_to


@st.composite
def schedules(draw: st.DrawFn, *, min_left_frames: int = 0) -> Schedule:
    """Up to eight requests that overlap, under any chunk size and any context of at least `min_left_frames`."""
    chunking = Chunking(1 + up_to(draw, 3, 29), min_left_frames + up_to(draw, 3, 29))

    def request() -> Request:
        return pushed(1 + up_to(draw, 7, 79), up_to(draw, 0, 30), after=draw(st.booleans()))

    return chunking.schedule(*several(draw, request, 8))


def pinned_schedules(min_left_frames: int) -> Iterator[Schedule]:
    """A small fixed grid that no seed changes. Baselines digest the wrong outputs on it, so it must never change."""
    for chunk, left, frames, after in product((1, 4, 25), (0, 2, 25), (1, 4, 5, 53), (False, True)):
        yield Chunking(chunk, max(left, min_left_frames)).schedule(
            pushed(frames, after=after), pushed(9, 2, after=after)
        )
