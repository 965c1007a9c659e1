"""Strategies for delay-pattern producers."""

from collections.abc import Iterator, Sequence
from itertools import product

from hypothesis import strategies as st

from ..oracles.tail_cases import (
    BOC,
    CODEBOOKS,
    EOC,
    PAD,
    REAL_CODES,
    STREAMING,
    Entry,
    Mark,
    Streaming,
    TailCase,
    Utterance,
)
from .grids import ending

_ALL_BOOKS = tuple(range(CODEBOOKS))


@st.composite
def utterances(draw: st.DrawFn, *, max_frames: int = 200) -> Utterance:
    """Any length from no rows at all, with special codes anywhere, and codes 0 and 1023 as data."""
    if max_frames < 0:
        raise ValueError(f"max_frames cannot be negative: {max_frames}")
    frames = draw(st.one_of([st.integers(0, min(limit, max_frames)) for limit in (4, 40, max_frames)]))
    if not frames:
        return Utterance(0, missing_rows=draw(st.integers(0, CODEBOOKS - 1)))
    marks = st.builds(
        Mark,
        st.integers(max(0, frames - 3), frames - 1) | st.integers(0, frames - 1),
        st.integers(0, CODEBOOKS - 1).map(lambda book: (book,)) | st.just(_ALL_BOOKS),
        st.sampled_from([EOC, BOC, PAD, 0, REAL_CODES - 1]),
    )
    return Utterance(frames, tuple(draw(st.lists(marks, max_size=3))))


def streaming_settings(*, max_rows_per_step: int = 1) -> st.SearchStrategy[Streaming]:
    """Every chunk, context and holdback setting, with small values made likely so that they interact."""
    return st.builds(
        Streaming,
        chunk_frames=st.integers(1, 4) | st.integers(1, 40),
        left_frames=st.integers(0, 4) | st.integers(0, 40),
        holdback_frames=st.integers(0, 4) | st.integers(0, 12),
        initial_frames=st.integers(0, 4) | st.integers(0, 40),
        finish=st.sampled_from(["with-last-row", "after-last-row"]),
        rows_per_step=st.just(1) | st.integers(1, max_rows_per_step),
        idle_steps=st.booleans(),
    )


@st.composite
def tail_cases(
    draw: st.DrawFn,
    *,
    entries: Sequence[Entry],
    max_frames: int = 200,
    max_requests: int = 3,
    max_rows_per_step: int = 1,
) -> TailCase:
    """A few utterances through one of `entries`. Streaming has more to get wrong, so it is drawn more often."""
    if not entries:
        raise ValueError("tail_cases needs at least one entry point")
    entry = draw(st.sampled_from([*entries, *(entry for entry in entries if entry in STREAMING)]))
    spoken = draw(st.lists(utterances(max_frames=max_frames), min_size=1, max_size=max_requests))
    settings = draw(streaming_settings(max_rows_per_step=max_rows_per_step)) if entry in STREAMING else None
    return TailCase(entry, tuple(spoken), settings)


def pinned_cases(entries: Sequence[Entry]) -> Iterator[TailCase]:
    """A small fixed grid that no seed changes. Baselines digest the wrong outputs on it, so it must never change."""
    spoken = [ending(frames, tail) for frames, tail in product((0, 1, 6, 31), ("none", "one", "two", "all-eoc"))]
    spoken += [Utterance(0, missing_rows=rows) for rows in (1, CODEBOOKS - 1)]
    for value in (EOC, BOC, PAD, 0, REAL_CODES - 1):
        spoken += [Utterance(7, (Mark(3, (book,), value),)) for book in _ALL_BOOKS]
        spoken += [Utterance(7, (Mark(frame, _ALL_BOOKS, value),)) for frame in (0, 6)]
    settings = [Streaming(initial_frames=1), Streaming(2, 3, 1, 1, "after-last-row"), Streaming(1, 0, 0)]
    for entry, utterance in product(entries, spoken):
        if entry in STREAMING:
            yield from (TailCase(entry, (utterance,), each) for each in settings)
        else:
            yield TailCase(entry, (utterance,))
