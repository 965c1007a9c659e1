"""The tail oracle: what a delay-pattern producer owes the codec, in one piece or in chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .frames import Chunk, Frame, judge_delivery, judge_finish, number, ranges, wrong_frames
from .impact import SILENT, UNMEASURED, out_of_context
from .mismatch import Kind, Mismatch, count, in_order
from .tail_cases import CODEBOOKS, Speech, Streaming, TailCase


@dataclass(frozen=True, slots=True)
class Step:
    """What one call of the producer gave for one request. `counter` is its own count of frames sent, if it has one."""

    rows_seen: int
    final: bool
    chunks: tuple[Chunk, ...]
    counter: int | None = None


def chunks_of(steps: Sequence[Step]) -> list[Chunk]:
    return [chunk for step in steps for chunk in step.chunks]


def heading(case: TailCase, voice: int) -> tuple[str, ...]:
    entry = f"{case.entry}: {case.streaming.describe()}" if case.streaming else case.entry
    return f"request {voice}: {case.speeches[voice].describe()}", f"entry     {entry}"


def right_windows(speech: Speech, settings: Streaming | None, chunks: Sequence[Chunk]) -> list[Chunk]:
    """The chunks that carry the right frames, cut where the producer cut its own."""
    if settings is None:
        return [Chunk(new=speech.real)] if speech.real else []
    windows, start = [], 0
    for index, chunk in enumerate(chunks):
        stop = len(speech.real) if index == len(chunks) - 1 else min(start + len(chunk.new), len(speech.real))
        if start < stop:
            left = speech.real[max(0, start - settings.left_frames) : start]
            windows.append(Chunk(left, speech.real[start:stop], speech.real[stop : stop + settings.holdback_frames]))
        start = stop
    return windows


def _context_faults(
    speech: Speech, settings: Streaming, chunks: Sequence[Chunk], lines: tuple[str, ...]
) -> Iterator[Mismatch]:
    # Left context is held against what was delivered, so that one lost frame is not reported again by every chunk.
    delivered: tuple[Frame, ...] = ()
    for index, chunk in enumerate(chunks):
        left = delivered[max(0, len(delivered) - settings.left_frames) :]
        delivered += chunk.new
        right = () if chunk.finished else speech.real[len(delivered) : len(delivered) + settings.holdback_frames]
        for side, got, wanted in (("left", chunk.left, left), ("right", chunk.right, right)):
            if got == wanted or not (got or chunk.new):
                continue
            numbers = number(got, speech.real)
            invalid = side == "right" and any(map(speech.is_invalid, got[len(wanted) :]))
            kinds: list[Kind] = ["wrong-context", "invalid-frame"] if invalid else ["wrong-context"]
            cause = "holds frames from past the end of the real codes" if invalid else "is not the true one"
            yield Mismatch(
                in_order(kinds),
                f"the {side} context of chunk {index} {cause}",
                (*lines, f"got       {ranges(numbers)}", f"expected  {ranges(number(wanted, speech.real))}"),
                observed=(index, side, got),
                wrong_by=wrong_frames(got, wanted),
                impact=out_of_context(len(chunk.new)),
            )


def _schedule_faults(speech: Speech, settings: Streaming, steps: Sequence[Step]) -> Iterator[tuple[Kind, str, object]]:
    sent = 0
    for step in steps:
        complete = max(0, step.rows_seen - (CODEBOOKS - 1))
        # Once the end of the real codes is in sight, a producer may flush at once or wait for the finish.
        ending = step.final or complete > len(speech.real)
        for chunk in step.chunks:
            if chunk.finished and not step.final:
                yield "finish", f"finished at row {step.rows_seen}, before the request did", step.rows_seen
            if not ending and 0 < len(chunk.new) < (due := settings.due_frames(sent)):
                sizes = (len(chunk.new), due)
                yield "wrong-value", f"a chunk of {count(sizes[0], 'frame')} where the settings ask for {due}", sizes
            sent += len(chunk.new)
        waiting = complete - settings.holdback_frames - sent
        if not ending and waiting >= settings.due_frames(sent):
            yield "wrong-value", f"{count(waiting, 'frame')} due at row {step.rows_seen}, and no chunk", waiting
        if not step.final and step.counter not in (None, sent):
            yield "wrong-value", f"the counter says {step.counter} after {count(sent, 'frame')}", (step.counter, sent)


def judge_tail(case: TailCase, voice: int, steps: Sequence[Step]) -> list[Mismatch]:
    """Everything wrong with what one request got. Each broken property is a mismatch of its own."""
    speeches, lines, chunks = case.speeches, heading(case, voice), chunks_of(steps)
    speech = speeches[voice]
    found = [
        judge_delivery(
            [frame for chunk in chunks for frame in chunk.new],
            speech.real,
            heading=lines,
            foreign={frame for other in speeches if other is not speech for frame in other.real},
            is_invalid=speech.is_invalid,
        ),
        judge_finish(chunks, heading=lines),
    ]
    if case.streaming:
        found += _context_faults(speech, case.streaming, chunks, lines)
        # Chunks of other sizes change when the audio comes, and not what it is.
        found += (
            Mismatch((kind,), summary, lines, observed, wrong_by=1, impact=UNMEASURED if kind == "finish" else SILENT)
            for kind, summary, observed in _schedule_faults(speech, case.streaming, steps)
        )
    return [mismatch for mismatch in found if mismatch]
