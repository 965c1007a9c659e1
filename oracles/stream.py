"""The stream oracle: what the next stage must receive for one request, whatever the schedule was.

Each broken property is a mismatch of one kind, so that a finding's id does not depend on which cases were drawn.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from .crop import Span, diagnose, own_intervals, spans_impact
from .frames import Chunk, Frame, judge_delivery, judge_finish, number, ranges
from .geometry import Interval
from .impact import SILENT, UNMEASURED, in_frames, out_of_context
from .mismatch import Kind, Mismatch, count, in_order


@dataclass(frozen=True, slots=True)
class Parcel:
    """One payload, as its consumer reads it. `flushes` tells the decoder that no more audio will come."""

    chunk: Chunk
    ends_segment: bool = False
    flushes: bool = False


@dataclass(frozen=True, kw_only=True)
class OwedFrames:
    """What one segment of a request is owed.

    `due_frames` of the `real` ones must have arrived: all of them, unless the request was cut short. `prelude` comes
    before the first frame and may serve as its context. `least_context` maps the number of a chunk's first frame
    to the fewest frames of left and right context that it may have.
    """

    real: Sequence[Frame]
    due_frames: int
    prelude: Sequence[Frame] = ()
    foreign: Collection[Frame] = ()
    is_invalid: Callable[[Frame], bool] = lambda frame: False
    is_padding: Callable[[Frame], bool] = lambda frame: False
    least_context: Callable[[int], tuple[int, int]] = lambda delivered: (0, 0)


def by_segment(parcels: Sequence[Parcel], segments: int) -> list[list[Chunk]]:
    """The chunks of each segment. Whatever follows the last boundary that is expected belongs to the last."""
    groups: list[list[Chunk]] = [[] for _ in range(segments)]
    index = 0
    for parcel in parcels:
        groups[index].append(parcel.chunk)
        index = min(index + parcel.ends_segment, segments - 1)
    return groups


def _delivery_faults(chunks: Sequence[Chunk], owed: OwedFrames, lines: tuple[str, ...]) -> Iterator[Mismatch]:
    sent = [frame for chunk in chunks for frame in chunk.new]
    if padding := [place for place, frame in enumerate(sent) if owed.is_padding(frame)]:
        summary = f"{count(len(padding), 'frame')} of batch padding delivered as audio, at {ranges(padding)}"
        yield Mismatch(("padding",), summary, lines, observed=padding, impact=in_frames(wrong=len(padding)))
        sent = [frame for frame in sent if not owed.is_padding(frame)]
    if len(sent) >= owed.due_frames and sent == list(owed.real[: len(sent)]):
        return
    # A request that was cut short is held to the frames up to the latest that it got.
    reached = max((index + 1 for index in number(sent, owed.real) if index is not None), default=0)
    real = owed.real[: max(owed.due_frames, reached)]
    if found := judge_delivery(sent, real, heading=lines, foreign=owed.foreign, is_invalid=owed.is_invalid):
        for kind, summary in zip(found.kinds, found.summary.split("; "), strict=True):
            amount = kind if kind in ("lost", "repeated") else "wrong"
            yield replace(
                found, kinds=(kind,), summary=summary, impact=in_frames(**{amount: getattr(found.impact, amount)})
            )


def _context_faults(chunks: Sequence[Chunk], owed: OwedFrames, lines: tuple[str, ...]) -> Iterator[Mismatch]:
    # Context is held against the chunk's own place, so that one lost frame is not reported again by every chunk.
    places = {frame: index for index, frame in enumerate(owed.real)}
    for index, chunk in enumerate(chunks):
        if not chunk.new or chunk.new[0] not in places:
            continue
        start = places[chunk.new[0]]
        least_left, least_right = owed.least_context(start)
        before = (*owed.prelude, *owed.real[:start])
        played = tuple(frame for frame in chunk.left if not owed.is_padding(frame))
        wanted = max(len(played), least_left - (len(chunk.left) - len(played)))
        sides = [("left", played, before[max(0, len(before) - wanted) :])]
        if chunk.new[-1] in places:
            stop = places[chunk.new[-1]] + 1
            wanted = max(len(chunk.right), 0 if chunk.finished else least_right)
            sides.append(("right", chunk.right, tuple(owed.real[stop : stop + wanted])))
        for side, got, true in sides:
            if got != true:
                got_line, true_line = (ranges(map(places.get, frames)) for frames in (got, true))
                yield Mismatch(
                    ("wrong-context",),
                    f"the {side} context of chunk {index} is not the true one",
                    (*lines, f"got       {got_line}", f"expected  {true_line}"),
                    observed=(index, side, got_line),
                    impact=out_of_context(len(chunk.new)),
                )
                return


def judge_frames(chunks: Sequence[Chunk], owed: OwedFrames, lines: tuple[str, ...]) -> list[Mismatch]:
    """Each real frame once and in order, nothing else, and true context."""
    return [*_delivery_faults(chunks, owed, lines), *_context_faults(chunks, owed, lines)]


def judge_marks(
    parcels: Sequence[Parcel], *, segments: int, finished: bool, lines: tuple[str, ...], parked: bool = False
) -> list[Mismatch]:
    """One finish, on the last payload, or none if the request was cut short. Likewise for each of `segments`.

    The last segment of a `parked` request may end on a payload before the one that finishes it.
    """
    chunks = [parcel.chunk for parcel in parcels]
    if finished and (mismatch := judge_finish(chunks, heading=lines)):
        return [mismatch]
    # The last segment's end is the request's, and releases differ on whether to flag it as both.
    boundaries = sum(parcel.ends_segment for parcel in parcels[:-1])
    impact = SILENT
    if not finished and any(chunk.finished for chunk in chunks):
        summary = "a payload is marked finished, although the request never finished"
    elif early := [index for index, parcel in enumerate(parcels[:-1]) if parcel.flushes]:
        summary = f"payload {early[0]} of {len(parcels)} tells the decoder that the stream has ended"
        impact = UNMEASURED
    elif finished and not segments - 1 <= boundaries < segments + parked:
        summary = f"{count(boundaries + 1, 'segment')} marked, expected {segments}"
    else:
        return []
    marks = [(parcel.chunk.finished, parcel.ends_segment, parcel.flushes) for parcel in parcels]
    return [Mismatch(("finish",), summary, lines, observed=marks, impact=impact)]


def judge_audio(spans: Sequence[Span], owed: Interval, sample_rate: int, lines: tuple[str, ...]) -> list[Mismatch]:
    """The joined chunks are the utterance's samples, once each and in order."""
    faults = diagnose(spans, owed, sample_rate)
    if not faults:
        return []
    kind: Kind = next(iter(faults))
    summary = "; ".join(faults.values())
    if padded := sum(span.stop - span.start for span in spans if span.origin == "garbled"):
        kind, summary = "padding", f"{count(padded, 'sample')} decoded from frames that are not the request's"
    got = " + ".join(map(str, own_intervals(spans)[:6])) or "nothing"
    detail = (*lines, f"got       {got}", f"expected  {owed}")
    observed, impact = [*map(tuple, spans[:64])], spans_impact(spans, owed, sample_rate)
    return [Mismatch((kind,), f"right frames, wrong audio: {summary}", detail, observed=observed, impact=impact)]


def inherited(mismatch: Mismatch) -> Mismatch:
    """A fault that a fresh id removes or changes comes from what an earlier request or segment left behind."""
    kinds = in_order(["state-left", *(kind for kind in mismatch.kinds if kind in ("lost", "raised"))])
    return replace(mismatch, kinds=kinds, summary=f"{mismatch.summary}, because of state left under the same id")
