"""The crop oracle: given where each returned sample came from, say what is wrong."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from .crop_cases import Call, CropCase
from .geometry import Interval
from .impact import Impact, in_samples
from .mismatch import Band, Kind, Mismatch, Timeline, count, in_order

Origin = Literal["own", "garbled", "foreign", "unknown"]


class Span(NamedTuple):
    """A run of consecutive samples of one decoded row.

    "own" is the request's row, "garbled" is that row after its codes stopped being the request's, "foreign" is
    another request's row, and "unknown" is anything that the decoder did not make for a request.
    """

    origin: Origin
    start: int
    stop: int

    def __str__(self) -> str:
        suffix = {"foreign": " of another request", "unknown": " of no request"}.get(self.origin, "")
        return f"[{self.start}:{self.stop}]{suffix}"


def own_intervals(spans: Sequence[Span]) -> list[Interval]:
    """The stretches of the request's own row, with neighbours joined."""
    intervals: list[Interval] = []
    for origin, start, stop in spans:
        if origin in ("own", "garbled") and start < stop:
            if intervals and intervals[-1].stop == start:
                start = intervals.pop().start
            intervals.append(Interval(start, stop))
    return intervals


def _gaps(intervals: Sequence[Interval], owed: Interval) -> list[Interval]:
    gaps, reached = [], owed.start
    for start, stop in [*sorted(intervals), (owed.stop, owed.stop)]:
        if reached < min(start, owed.stop):
            gaps.append(Interval(reached, min(start, owed.stop)))
        reached = max(reached, stop)
    return gaps


def _strays(spans: Sequence[Span], own: Sequence[Interval], owed: Interval) -> tuple[int, int, int]:
    """The samples that were decoded from padding, from another request's codes, and from any other codes."""
    padding = sum(max(0, stop - max(start, owed.stop)) for start, stop in own)
    foreign = sum(span.stop - span.start for span in spans if span.origin == "foreign")
    wrong = sum(span.stop - span.start for span in spans if span.origin == "unknown")
    wrong += sum(max(0, min(span.stop, owed.stop) - span.start) for span in spans if span.origin == "garbled")
    return padding, foreign, wrong


def spans_impact(spans: Sequence[Span], owed: Interval, sample_rate: int) -> Impact:
    """Samples that stand in the place of missing ones count once, as wrong. So does a stretch that is out of order."""
    own = own_intervals(spans)
    padding, foreign, wrong = _strays(spans, own, owed)
    missing = sum(gap.samples for gap in _gaps(own, owed))
    repeated = sum(interval.samples for interval in own) - padding - (owed.samples - missing)
    replaced = sum(span.stop - span.start for span in spans if span.origin in ("foreign", "unknown"))
    moved = 0 if repeated else sum(later.samples for earlier, later in pairwise(own) if later.start < earlier.start)
    lost = max(0, missing - replaced)
    return in_samples(sample_rate, lost=lost, repeated=repeated, wrong=padding + foreign + wrong + moved)


def diagnose(spans: Sequence[Span], owed: Interval, sample_rate: int) -> dict[Kind, str]:
    """Each kind of fault in the output, with its extent in words. Empty when the output is exactly `owed`."""
    faults: dict[Kind, str] = {}
    own = own_intervals(spans)
    delivered = sum(interval.samples for interval in own)
    padding, foreign, wrong = _strays(spans, own, owed)

    def amount(samples: int) -> str:
        return f"{count(samples, 'sample')} ({1000 * samples / sample_rate:.1f} ms)"

    if len(own) == 1 and delivered == owed.samples and own[0] != owed:
        offset = own[0].start - owed.start
        faults["shifted"] = f"{amount(abs(offset))} {'late' if offset > 0 else 'early'}"
    else:
        gaps = _gaps(own, owed)
        missing = sum(gap.samples for gap in gaps)
        if missing > foreign + wrong:
            faults["lost"] = f"{amount(missing)} missing, from sample {gaps[0].start:,}"
        if surplus := delivered - padding - (owed.samples - missing):
            faults["repeated"] = f"{amount(surplus)} delivered twice"
        elif any(later.start < earlier.start for earlier, later in pairwise(own)):
            faults["shifted"] = "samples are out of order"
    if padding:
        which = "the last " if len(own) == 1 else ""
        faults["padding"] = f"{which}{padding:,} {'was' if padding == 1 else 'were'} decoded from padding"
    if foreign:
        faults["foreign"] = f"{count(foreign, 'sample')} came from another request"
    if wrong:
        faults["wrong-value"] = f"{count(wrong, 'sample')} did not come from this request's codes"
    return faults


def wrong_samples(spans: Sequence[Span], owed: Interval) -> int:
    """The samples that are missing, and those that are delivered and not owed. A stretch out of order counts as one."""
    own = [Interval(start, stop) for origin, start, stop in spans if origin == "own"]
    missing = sum(gap.samples for gap in _gaps(own, owed))
    surplus = sum(span.stop - span.start for span in spans) - (owed.samples - missing)
    return missing + surplus + sum(later.start < earlier.start for earlier, later in pairwise(own))


def astray_samples(spans: Sequence[Span], owed: Interval) -> tuple[Interval, ...]:
    """Where in the request's own row the samples lie that are missing, are not owed, or come twice."""
    own = sorted(Interval(start, stop) for origin, start, stop in spans if origin == "own")
    found, reached = _gaps(own, owed), owed.start
    for start, stop in own:
        found += [Interval(start, min(stop, reached)), Interval(max(start, owed.stop), stop)]
        reached = max(reached, stop)
    return tuple(each for each in found if each.samples > 0)


def heading(case: CropCase, index: int, row: int) -> str:
    """Which request this is, and under what set-up."""
    text = case.calls[index].describe(row)
    return f"call {index + 1} of {len(case.calls)}, {text}" if len(case.calls) > 1 else text


def setting(case: CropCase) -> str:
    text = f"decoder   hop {case.geometry.hop_samples}, trim {case.geometry.trim_samples}"
    if case.graphs:
        text += f"; graph buckets {list(case.graphs.bucket_frames)} at batch {list(case.graphs.batch_sizes)}"
    return text


def timeline(case: CropCase, call: Call, row: int, got: Sequence[Interval]) -> Timeline:
    hop = case.geometry.hop_samples
    context, end = call.context_frames(row) * hop, call.requests[row].frames * hop
    bands = [
        Band("context", 0, context),
        Band("frames", context, end),
        Band("padding", end, call.width_frames * hop),
        Band("expected", *case.owed(call, row)),
        *(Band("actual", *interval) for interval in got[:16]),
    ]
    return Timeline("samples", hop, tuple(band for band in bands if band.start < band.stop))


def judge_spans(case: CropCase, index: int, row: int, spans: Sequence[Span], sample_rate: int) -> Mismatch | None:
    """The verdict on what request `row` of call `index` got."""
    call = case.calls[index]
    owed = case.owed(call, row)
    faults = diagnose(spans, owed, sample_rate)
    if not faults:
        return None
    own = own_intervals(spans)
    pieces = [str(piece) for piece in (*own, *(span for span in spans if span.origin in ("foreign", "unknown")))]
    got = " + ".join(pieces[:4]) + (" + …" if len(pieces) > 4 else "") or "nothing"
    kinds = in_order(faults)
    return Mismatch(
        kinds,
        "; ".join(faults[kind] for kind in kinds),
        (
            heading(case, index, row),
            setting(case),
            f"got       {got}  {count(sum(span.stop - span.start for span in spans), 'sample')}",
            f"expected  {owed}  {count(owed.samples, 'sample')}",
        ),
        observed=(index, row, [tuple(span) for span in spans[:64]]),
        timeline=timeline(case, call, row, own),
        wrong_by=wrong_samples(spans, owed),
        astray=astray_samples(spans, owed),
        impact=spans_impact(spans, owed, sample_rate),
    )
