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
from .draws import pick, several, up_to
from .grids import ending

_ALL_BOOKS = tuple(range(CODEBOOKS))


@st.composite
def utterances(draw: st.DrawFn, *, max_frames: int = 200) -> Utterance:
    """Any length from no rows at all, with special codes anywhere, and codes 0 and 1023 as data."""
    if max_frames < 0:
        raise ValueError(f"max_frames cannot be negative: {max_frames}")
    frames = up_to(draw, min(4, max_frames), min(40, max_frames), max_frames)
    if not frames:
        return Utterance(0, missing_rows=up_to(draw, CODEBOOKS - 1))

    def mark() -> Mark:
        frame = frames - 1 - up_to(draw, min(2, frames - 1), frames - 1)
        books = _ALL_BOOKS if draw(st.booleans()) else (up_to(draw, CODEBOOKS - 1),)
        return Mark(frame, books, pick(draw, [EOC, BOC, PAD, 0, REAL_CODES - 1]))

    return Utterance(frames, several(draw, mark, 3, at_least=0))


@st.composite
def streaming_settings(draw: st.DrawFn, *, max_rows_per_step: int = 1) -> Streaming:
    """Every chunk, context and holdback setting, with small values made likely so that they interact."""
    return Streaming(
        chunk_frames=1 + up_to(draw, 3, 39),
        left_frames=up_to(draw, 4, 40),
        holdback_frames=up_to(draw, 4, 12),
        initial_frames=up_to(draw, 4, 40),
        finish="after-last-row" if draw(st.booleans()) else "with-last-row",
        rows_per_step=1 + up_to(draw, 0, max_rows_per_step - 1),
        idle_steps=draw(st.booleans()),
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
    entry = pick(draw, [*entries, *(entry for entry in entries if entry in STREAMING)])
    spoken = several(draw, lambda: draw(utterances(max_frames=max_frames)), max_requests)
    settings = draw(streaming_settings(max_rows_per_step=max_rows_per_step)) if entry in STREAMING else None
    return TailCase(entry, spoken, settings)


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
