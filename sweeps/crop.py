"""Strategies and the grid for checks that decode windows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hypothesis import strategies as st

from ..oracles.crop_cases import Call, CropCase, CropDomain, Graphs, Metadata, Request
from ..oracles.geometry import Geometry
from .draws import pick, several


@st.composite
def geometries(draw: st.DrawFn, shipped: Geometry) -> Geometry:
    """Several hops, with trims from none to a few frames. Shrinks towards `shipped`."""
    if not draw(st.booleans()):
        return shipped
    hop = pick(draw, [shipped.hop_samples, 1, 2, 7, 256, 960])
    low, high = pick(draw, [(0, hop - 1), (0, 1), (hop - 1, hop), (0, 3 * hop)])
    return Geometry(hop, draw(st.integers(low, high)))


def _width(draw: st.DrawFn, max_frames: int, landmarks: Sequence[int]) -> int:
    """Mostly the widths that serving produces, sometimes any up to `max_frames`, and those around each landmark."""
    near = [mark + step for mark in landmarks for step in (-1, 0, 1) if 1 <= mark + step <= max_frames]
    limit = pick(draw, [8, 64, 64, max_frames, *([None] if near else [])])
    return pick(draw, near) if limit is None else draw(st.integers(1, min(limit, max_frames)))


def _call(draw: st.DrawFn, width: Callable[[], int], max_batch: int, domain: CropDomain) -> Call:
    """A batch in any order, with every context from none to the whole window."""
    gap = pick(draw, ["none"] * 9 + ["context", "counts", "info"]) if domain.missing_metadata else "none"
    shared = width() if gap == "counts" or not domain.mixed_widths else None

    def request() -> Request:
        frames = shared or width()
        if gap == "context" and draw(st.booleans()):
            return Request(frames, None)
        return Request(frames, draw(st.integers(0, frames)) if domain.contexts else 0)

    metadata: dict[str, Metadata] = {"counts": "no-token-counts", "info": "no-request-info"}
    return Call(several(draw, request, max_batch), metadata.get(gap, "complete"))


@st.composite
def crop_cases(
    draw: st.DrawFn,
    *,
    geometry: st.SearchStrategy[Geometry],
    max_frames: int = 1100,
    max_batch: int = 8,
    max_calls: int = 3,
    graphs: st.SearchStrategy[Graphs] | None = None,
    domain: CropDomain | None = None,
) -> CropCase:
    """Schedules of calls on one instance, eager or through captured graphs."""
    if min(max_frames, max_batch, max_calls) < 1:
        raise ValueError("max_frames, max_batch and max_calls must each be at least 1")
    shape = draw(geometry)
    plan = draw(graphs) if graphs is not None else None
    # One case in four may be wide. A wide one costs a hundred narrow ones.
    limit = pick(draw, [min(max_frames, 72)] * 3 + [max_frames])
    if plan:
        limit, max_batch = min(max_frames, max(plan.bucket_frames) + 3), min(max_batch, max(plan.batch_sizes) + 1)
    width = partial(_width, draw, limit, plan.bucket_frames if plan else (128, 256, 512, 1024))
    return CropCase(
        shape, several(draw, partial(_call, draw, width, max_batch, domain or CropDomain()), max_calls), plan
    )


def graph_plans() -> st.SearchStrategy[Graphs]:
    """Any small set of buckets, captured at batch one and perhaps at others."""
    return st.builds(
        Graphs,
        st.sets(st.integers(1, 72), min_size=1, max_size=4).map(lambda sizes: tuple(sorted(sizes))),
        st.sampled_from([(1,), (1, 2), (1, 2, 4)]),
    )


def pinned_cases(shipped: Geometry, domain: CropDomain, graphs: Graphs | None = None) -> Iterator[CropCase]:
    """A small fixed grid that no seed changes. Baselines digest the wrong outputs on it, so it must never change."""
    hop = shipped.hop_samples
    for geometry in dict.fromkeys([shipped, Geometry(hop, 0), Geometry(hop, hop - 1), Geometry(hop, 2 * hop + 1)]):
        for frames in (1, 2, 5, 29):
            for context in sorted({0, 1, frames // 2, frames}) if domain.contexts else [0]:
                request = Request(frames, context)
                batches = [(request,), (request, request)]
                if domain.mixed_widths:
                    batches += [(request, Request(frames + 1)), (Request(50), request)]
                yield from (CropCase(geometry, (Call(batch),), graphs) for batch in batches)
    context = 2 if domain.contexts else 0
    alone, pair = Call((Request(5, context),)), Call((Request(5, context),) * 2)
    yield CropCase(shipped, (alone, pair, alone, Call((Request(6, context),))), graphs)
    for companions in ((), (Request(350),))[: 1 + domain.mixed_widths]:
        yield CropCase(shipped, (Call((Request(700, context), *companions)),), graphs)
    if domain.missing_metadata:
        yield CropCase(shipped, (Call((Request(5, context), Request(5, None))),), graphs)
        for gap in ("no-token-counts", "no-request-info"):
            yield from (CropCase(shipped, (Call(call.requests, gap),), graphs) for call in (alone, pair))
