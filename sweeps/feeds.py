"""Strategies and fixed cases for decoder stages that remember each request."""

from collections.abc import Iterator, Sequence

from hypothesis import strategies as st

from ..oracles.feeds import MAX_FEED_FRAMES, MAX_FEEDS, Cadence, Feed, FeedCase


@st.composite
def _feeds(draw: st.DrawFn, cadence: Cadence, references: range, max_chunks: int) -> Feed:
    # A stage has a fast path for its configured sizes and a fallback for the rest, so requests start on the first
    # and may leave it at any chunk.
    length = draw(st.integers(1, max_chunks))
    regular = length - draw(st.sampled_from([1, 0, length]) | st.integers(0, length))
    any_size = st.integers(1, cadence.steady_frames) | st.sampled_from([1, 2, cadence.steady_frames])
    chunks = [cadence.frames(index) if index < regular else draw(any_size) for index in range(length)]
    reference = draw(st.just(0) | st.sampled_from(references)) if references else 0
    return Feed(tuple(chunks), reference, draw(st.sampled_from([0, 0, 1, 2, 4])), draw(st.integers(0, 3)) == 3)


@st.composite
def feed_cases(draw: st.DrawFn, cadences: Sequence[Cadence], references: range, *, max_chunks: int) -> FeedCase:
    """Requests that join, share batches and leave, in chunks of the configured sizes or of any other."""
    cadence = draw(st.sampled_from(cadences))
    feeds = st.lists(_feeds(cadence, references, max_chunks), min_size=1, max_size=MAX_FEEDS)
    return FeedCase(cadence, tuple(draw(feeds)))


def pinned_feeds(cadence: Cadence, references: range, memory_frames: int) -> Iterator[FeedCase]:
    """A few cases that no seed changes. Baselines digest the wrong outputs on them, so they must never change."""
    first, second = cadence.frames(0), cadence.frames(1)
    long = [first]
    while sum(long) <= memory_frames:
        long.append(cadence.frames(len(long)))
    reference = references[len(references) // 2] if references else 0
    if references:
        yield FeedCase(cadence, (Feed((first, 2), references[1]),))
    yield FeedCase(cadence, (Feed((first, 2, 3)),))
    yield FeedCase(cadence, (Feed((*long, 2)),))
    yield FeedCase(cadence, (Feed((first,), aborted=True), Feed((first, second, 2), reference), Feed((first, 3), 0, 1)))


def longest_feed(cadence: Cadence) -> FeedCase:
    """One request in the configured chunks, as long as a case can be."""
    steady = (MAX_FEED_FRAMES - sum(cadence.first_frames)) // cadence.steady_frames
    return FeedCase(cadence, (Feed(cadence.first_frames + (cadence.steady_frames,) * steady),))
