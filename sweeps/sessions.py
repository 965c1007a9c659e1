"""Schedules for streaming code that an adapter describes."""

from collections.abc import Iterator
from itertools import product

from hypothesis import strategies as st

from ..oracles.sessions import Chunking, SessionCase, Speaker
from .draws import several, up_to


@st.composite
def session_cases(draw: st.DrawFn, *, min_left_frames: int = 0) -> SessionCase:
    """Up to eight requests that overlap, under any chunk size and any context of at least `min_left_frames`."""
    chunking = Chunking(1 + up_to(draw, 3, 29), min_left_frames + up_to(draw, 3, 29))

    def speaker() -> Speaker:
        return Speaker(1 + up_to(draw, 7, 79), up_to(draw, 0, 30), draw(st.booleans()))

    return SessionCase(chunking, several(draw, speaker, 8))


def pinned_cases(min_left_frames: int) -> Iterator[SessionCase]:
    """A small fixed grid that no seed changes. Baselines digest the wrong outputs on it, so it must never change."""
    for chunk, left, frames, after in product((1, 4, 25), (0, 2, 25), (1, 4, 5, 53), (False, True)):
        speakers = (Speaker(frames, 0, after), Speaker(9, 2, after))
        yield SessionCase(Chunking(chunk, max(left, min_left_frames)), speakers)
