"""Strategies and fixed cases for decoder stages that take overlapping windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from ..oracles.crop_cases import Graphs
from ..oracles.geometry import Geometry
from ..oracles.stage_cases import StageCall, StageCase, Window


@dataclass(frozen=True)
class Space:
    """What one stage can be asked. Its decoder is part of it, so the geometry is the model's own."""

    geometry: Geometry
    variants: Sequence[str]
    holdback: bool
    graphs: Graphs | None
    batched: bool

    def case(self, *calls: Sequence[Window], variant: str = "default") -> StageCase:
        return StageCase(self.geometry, tuple(StageCall(tuple(call)) for call in calls), self.graphs, variant)


@st.composite
def _windows(draw: st.DrawFn, space: Space, max_frames: int) -> Window:
    edges = [bucket + step for bucket in space.graphs.bucket_frames for step in (0, 1, -1)] if space.graphs else []
    limits = [st.integers(1, min(limit, max_frames)) for limit in (8, 64, 64, max_frames)]
    near = [edge for edge in edges if 1 <= edge <= max_frames]
    frames = draw(st.one_of(*limits, st.sampled_from(near)) if near else st.one_of(limits))
    context = draw(st.integers(0, frames))
    return Window(frames, context, draw(st.integers(0, frames - context)) if space.holdback else 0)


def stage_cases(space: Space, *, max_frames: int, max_batch: int, max_calls: int) -> st.SearchStrategy[StageCase]:
    """Schedules of calls on one instance: any mix of widths and contexts, with the metadata or without."""
    calls = st.builds(
        StageCall,
        st.lists(_windows(space, max_frames), min_size=1, max_size=max_batch if space.batched else 1).map(tuple),
        st.sampled_from(["complete"] * 7 + ["no-request-info"]),
    )
    return st.builds(
        StageCase,
        st.just(space.geometry),
        st.lists(calls, min_size=1, max_size=max_calls).map(tuple),
        st.just(space.graphs),
        st.sampled_from(space.variants),
    )


def every_window(space: Space, max_frames: int) -> Iterator[StageCase]:
    """Each window alone, with each context."""
    for frames in range(1, max_frames + 1):
        yield from (space.case([Window(frames, context)]) for context in range(frames + 1))


def pinned_batches(space: Space) -> Iterator[StageCase]:
    """A few small cases that no seed changes. Baselines digest the wrong outputs on them, so they must never change."""
    short, long = Window(1), Window(5, 2, 1 if space.holdback else 0)
    for variant in space.variants:
        yield space.case([short], [long], [short], variant=variant)
        if space.batched:
            yield space.case([long, short], [long, long], variant=variant)
    undescribed = (Window(3, 1), Window(2))[: 2 if space.batched else 1]
    yield StageCase(space.geometry, (StageCall(undescribed, "no-request-info"),), space.graphs)
    if space.graphs:
        buckets = space.graphs.bucket_frames
        bucket = min(bucket for bucket in buckets if bucket - 1 not in (0, *buckets))
        yield space.case(*([Window(frames, 1)] for frames in (bucket, bucket - 1, bucket + 1, bucket)))
