"""The frame oracle: a request's real frames arrive once each and in order, with true context."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

from .geometry import Interval
from .impact import SILENT, UNMEASURED, in_frames
from .mismatch import Band, Kind, Mismatch, Timeline, count, in_order

Frame = Hashable


@dataclass(frozen=True, slots=True)
class Chunk:
    """One payload for the decoder, split by its own metadata."""

    left: tuple[Frame, ...] = ()
    new: tuple[Frame, ...] = ()
    right: tuple[Frame, ...] = ()
    finished: bool = False

    @property
    def window(self) -> tuple[Frame, ...]:
        return self.left + self.new + self.right


def ranges(indices: Iterable[int | None]) -> str:
    """Frame numbers as "0–3, 29". None, a frame that is not the request's, reads "?"."""
    runs: list[list[int | None]] = []
    for index in indices:
        last = runs[-1][-1] if runs else -2
        if index == (None if last is None else last + 1):
            runs[-1].append(index)
        else:
            runs.append([index])
    words = [
        ("?" if run[0] is None else str(run[0]))
        + ("" if len(run) == 1 else f"×{len(run)}" if run[0] is None else f"–{run[-1]}")
        for run in runs
    ]
    return ", ".join(words[:8]) + (", …" if len(words) > 8 else "") or "none"


def number(
    frames: Sequence[Frame], real: Sequence[Frame], is_invalid: Callable[[Frame], bool] = lambda frame: False
) -> list[int | None]:
    """Each frame's place among `real`.

    Equal frames are told apart by the order in which they come. One that is out of order and could be an invalid
    frame is taken for that: a frame of specials turned into zeros may look just like a real frame of zeros.
    """
    places = {frame: index for index, frame in reversed(list(enumerate(real)))}
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(frames, real, strict=False))))
    numbers = [*range(same), *(None if is_invalid(frame) else places.get(frame) for frame in frames[same:])]
    for at, source, length in SequenceMatcher(None, frames[same:], real[same:], autojunk=False).get_matching_blocks():
        numbers[same + at : same + at + length] = range(same + source, same + source + length)
    return numbers


def wrong_frames(got: Sequence[Frame], wanted: Sequence[Frame]) -> int:
    """How many frames must be added, dropped or replaced to turn `got` into `wanted`."""
    edits = SequenceMatcher(None, got, wanted, autojunk=False).get_opcodes()
    return sum(
        max(got_stop - got_start, stop - start) for tag, got_start, got_stop, start, stop in edits if tag != "equal"
    )


def judge_delivery(
    delivered: Sequence[Frame],
    real: Sequence[Frame],
    *,
    heading: Sequence[str],
    foreign: Collection[Frame] = (),
    is_invalid: Callable[[Frame], bool] = lambda frame: False,
) -> Mismatch | None:
    """Compare the frames that became audio with the request's real frames."""
    if tuple(delivered) == tuple(real):
        return None
    numbers = number(delivered, real, is_invalid)
    known = [index for index in numbers if index is not None]
    times = Counter(known)
    strays: dict[Kind, int] = {}
    for frame, index in zip(delivered, numbers, strict=True):
        if index is None:
            kind: Kind = "invalid-frame" if is_invalid(frame) else "foreign" if frame in foreign else "wrong-value"
            strays[kind] = strays.get(kind, 0) + 1
    causes = {
        "foreign": "from another request",
        "invalid-frame": "from past the end of the real codes",
        "wrong-value": "with codes that the talker did not emit",
    }
    faults = {kind: f"{count(frames, 'frame')} {causes[kind]}" for kind, frames in strays.items()}
    missing = sorted(set(range(len(real))) - set(known))
    # A frame with the wrong codes stands in the place of a missing one.
    if lost := max(0, len(missing) - strays.get("wrong-value", 0)):
        faults["lost"] = f"{count(len(missing), 'real frame')} never delivered: {ranges(missing)}"
    if twice := len(known) - len(set(known)):
        faults["repeated"] = f"{count(twice, 'frame')} delivered again"
    elif known != sorted(known):
        faults["shifted"] = "frames are out of order"
    moved = 0 if twice else sum(got != wanted for got, wanted in zip(known, sorted(known), strict=True))
    kinds = in_order(faults)
    bands = [
        Band("frames", 0, len(real)),
        Band("invalid", len(real), len(real) + strays.get("invalid-frame", 0)),
        Band("expected", 0, len(real)),
        Band("actual", 0, len(delivered)),
    ]
    return Mismatch(
        kinds,
        "; ".join(faults[kind] for kind in kinds),
        (
            *heading,
            f"got       {count(len(delivered), 'frame')}: {ranges(numbers)}",
            f"expected  {count(len(real), 'frame')}: {ranges(range(len(real)))}",
        ),
        observed=[repr(frame) if index is None else index for frame, index in zip(delivered, numbers, strict=True)],
        timeline=Timeline("frames", 1, tuple(band for band in bands if band.start < band.stop)),
        wrong_by=wrong_frames(numbers, range(len(real))),
        astray=tuple(Interval(index, index + 1) for index in range(len(real)) if times[index] != 1),
        impact=in_frames(lost=lost, repeated=twice, wrong=sum(strays.values()) + moved),
    )


def judge_finish(chunks: Sequence[Chunk], *, heading: Sequence[str]) -> Mismatch | None:
    """Exactly one payload says that the request has finished, and it is the last."""
    marks = [index for index, chunk in enumerate(chunks) if chunk.finished]
    if marks == [len(chunks) - 1]:
        return None
    summary = f"{len(marks)} of {count(len(chunks), 'payload')} marked finished; only the last should be"
    wrong = len(set(marks) ^ {len(chunks) - 1})
    # Whether frames that follow a finish are still played is up to the consumer.
    impact = UNMEASURED if marks and any(chunk.new for chunk in chunks[marks[0] + 1 :]) else SILENT
    return Mismatch(("finish",), summary, tuple(heading), observed=(marks, len(chunks)), wrong_by=wrong, impact=impact)
