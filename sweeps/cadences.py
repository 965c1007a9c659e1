"""Generated and fixed schedules for decoder stages that remember each request."""

from collections.abc import Iterator, Sequence

from hypothesis import strategies as st

from ..oracles.cadence import MAX_REQUEST_FRAMES, MAX_REQUESTS, Cadence, chunked
from ..oracles.schedule import Request, Schedule


@st.composite
def _requests(draw: st.DrawFn, cadence: Cadence, references: range, max_chunks: int) -> Request:
    # A stage has a fast path for its configured sizes and a fallback for the rest, so requests start on the first
    # and may leave it at any chunk.
    length = draw(st.integers(1, max_chunks))
    regular = length - draw(st.sampled_from([1, 0, length]) | st.integers(0, length))
    any_size = st.integers(1, cadence.steady_frames) | st.sampled_from([1, 2, cadence.steady_frames])
    chunks = [cadence.frames(index) if index < regular else draw(any_size) for index in range(length)]
    reference = draw(st.just(0) | st.sampled_from(references)) if references else 0
    joins_at = draw(st.sampled_from([0, 0, 1, 2, 4]))
    return chunked(tuple(chunks), reference, joins_at, aborted=draw(st.integers(0, 3)) == 3)


@st.composite
def schedules(draw: st.DrawFn, cadences: Sequence[Cadence], references: range, *, max_chunks: int) -> Schedule:
    """Requests that join, share batches and leave, in chunks of the configured sizes or of any other."""
    cadence = draw(st.sampled_from(cadences))
    requests = st.lists(_requests(cadence, references, max_chunks), min_size=1, max_size=MAX_REQUESTS)
    return cadence.schedule(*draw(requests))


def pinned_schedules(cadence: Cadence, references: range, memory_frames: int) -> Iterator[Schedule]:
    """A few that no seed changes. Baselines digest the wrong outputs on them, so they must never change."""
    first, second = cadence.frames(0), cadence.frames(1)
    long = [first]
    while sum(long) <= memory_frames:
        long.append(cadence.frames(len(long)))
    reference = references[len(references) // 2] if references else 0
    if references:
        yield cadence.schedule(chunked((first, 2), references[1]))
    yield cadence.schedule(chunked((first, 2, 3)))
    yield cadence.schedule(chunked((*long, 2)))
    yield cadence.schedule(
        chunked((first,), aborted=True), chunked((first, second, 2), reference), chunked((first, 3), joins_at=1)
    )


def longest_schedule(cadence: Cadence) -> Schedule:
    """One request in the configured chunks, as long as one can be."""
    steady = (MAX_REQUEST_FRAMES - sum(cadence.first_frames)) // cadence.steady_frames
    return cadence.schedule(chunked(cadence.first_frames + (cadence.steady_frames,) * steady))
