"""How one take of some audio first differs from another. Takes are read in blocks, so their length costs no memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .mismatch import Kind, count

BLOCK_SAMPLES = 1 << 18
# How far ahead two takes are searched for each other when they differ in more than one place.
HORIZON_SAMPLES = 1 << 21
# A stretch identifies a place only if it moves. Silence matches every other silence.
_ANCHOR_CHANGES = 48

Block = NDArray[Any]


class Samples(Protocol):
    """Anything that slices to `[samples, channels]`: an array, or a file. Two takes must slice to one dtype."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Block: ...


@dataclass(frozen=True, slots=True)
class Difference:
    """`first` is the first sample that differs, and `samples` the size of the shift, gap, repeat or stretch there."""

    kind: Kind
    first: int
    samples: int
    summary: str
    detail: tuple[str, ...] = ()


def duration(samples: int, sample_rate: int) -> str:
    seconds = samples / sample_rate
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.3f} s"


def full_scale(block: Block) -> NDArray[np.float64]:
    """Samples of any dtype as values from -1 to 1."""
    return block.astype(np.float64) / (-float(np.iinfo(block.dtype).min) if block.dtype.kind == "i" else 1.0)


def _unequal(one: Block, other: Block) -> NDArray[np.bool_]:
    """By bit pattern, so -0.0 is not 0.0. A NaN equals nothing."""
    wrong = one != other
    if one.dtype.kind == "f":
        wrong |= np.signbit(one) != np.signbit(other)
    return np.asarray(wrong.any(axis=1))


def _blocks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((at, min(at + BLOCK_SAMPLES, stop)) for at in range(start, stop, BLOCK_SAMPLES))


def _agreeing(one: Samples, start: int, other: Samples, other_start: int, most: int) -> int:
    """For how many samples the two agree, from these places on."""
    for at, stop in _blocks(0, most):
        wrong = _unequal(one[start + at : start + stop], other[other_start + at : other_start + stop])
        if wrong.any():
            return at + int(wrong.argmax())
    return most


def _common_ending(one: Samples, other: Samples, most: int) -> int:
    for at, stop in _blocks(0, most):
        wrong = _unequal(one[len(one) - stop : len(one) - at], other[len(other) - stop : len(other) - at])
        if wrong.any():
            return at + int(wrong[::-1].argmax())
    return most


def _silent(take: Samples, start: int, stop: int) -> bool:
    return not any(take[at:end].any() for at, end in _blocks(start, stop))


def _distance(piece: Block, within: Block) -> int | None:
    """How far into `within` the beginning of `piece` turns up."""
    changes = np.flatnonzero(_unequal(piece[1:], piece[:-1]))
    if len(changes) < _ANCHOR_CHANGES:
        return None
    anchor, haystack = piece[: changes[_ANCHOR_CHANGES - 1] + 2].tobytes(), within.tobytes()
    width = piece[0].nbytes
    at = haystack.find(anchor, width)
    while at > 0 and at % width:
        at = haystack.find(anchor, at + 1)
    return at // width if at > 0 else None


def _lag(expected: Samples, actual: Samples, first: int) -> int | None:
    """How many samples later than expected the audio goes on after `first`. Negative is earlier."""
    ahead = slice(first, first + HORIZON_SAMPLES)
    wanted, got = expected[ahead], actual[ahead]
    inserted, skipped = _distance(wanted, got), _distance(got, wanted)
    return min(filter(None, [inserted, skipped and -skipped]), key=abs, default=None)


@dataclass(frozen=True)
class _Pair:
    """Two takes that agree in their `first` samples and their last `ending`, and not between."""

    expected: Samples
    actual: Samples
    sample_rate: int
    first: int
    ending: int

    def _size(self, samples: int) -> str:
        return f"{count(samples, 'sample')} ({duration(samples, self.sample_rate)})"

    def _found(self, kind: Kind, samples: int, what: str, *detail: str) -> Difference:
        where = f"at sample {self.first:,} ({duration(self.first, self.sample_rate)})"
        return Difference(kind, self.first, samples, f"{where}: {what}", detail)

    def _repeats(self, samples: int) -> bool:
        start = self.first - samples
        return start >= 0 and _agreeing(self.actual, start, self.actual, self.first, samples) == samples

    def cut(self, lag: int) -> Difference:
        """One take is the beginning of the other."""
        size = self._size(abs(lag))
        if lag < 0:
            return self._found("lost", -lag, f"a different tail: the last {size} missing")
        if _silent(self.actual, self.first, len(self.actual)):
            return self._found("wrong-value", lag, f"a different tail: {size} of silence added")
        if self._repeats(lag):
            return self._found("repeated", lag, f"a repeat of the last {size}")
        return self._found("wrong-value", lag, f"a different tail: {size} added")

    def displaced(self, lag: int) -> Difference:
        """The same audio goes on, at another place."""
        start, other_start = self.first + max(0, -lag), self.first + max(0, lag)
        left = len(self.expected) - start, len(self.actual) - other_start
        held = min(left)
        if self.ending < max(left):
            held = _agreeing(self.expected, start, self.actual, other_start, held)
        after = "to the end" if held == max(left) else f"for {self._size(held)}, and then differ again"
        detail, size = f"allowing for that, the takes agree {after}", self._size(abs(lag))
        if len(self.expected) == len(self.actual) or _silent(self.expected, 0, self.first):
            way = "later" if lag > 0 else "earlier"
            return self._found("shifted", abs(lag), f"a shift of {size}; the audio comes {way}", detail)
        if lag < 0:
            return self._found("lost", -lag, f"a gap: {size} missing", detail)
        if _silent(self.actual, self.first, other_start):
            return self._found("shifted", lag, f"a gap: {size} of silence put in", detail)
        if self._repeats(lag):
            return self._found("repeated", lag, f"a repeat of the {size} before it", detail)
        return self._found("shifted", lag, f"{size} of other audio put in", detail)

    def _extent(self, stop: int) -> str:
        differing, largest = 0, 0.0
        for at, end in _blocks(self.first, stop):
            wanted, got = self.expected[at:end], self.actual[at:end]
            differing += int(np.count_nonzero(_unequal(wanted, got)))
            with np.errstate(invalid="ignore"):
                largest = float(np.fmax.reduce(np.abs(full_scale(wanted) - full_scale(got)), None, initial=largest))
        return f"{differing:,} of {count(stop - self.first, 'sample')} differ, by at most {largest:.3g} of full scale"

    def changed(self) -> Difference:
        """Other values, with no sign of the expected ones nearby."""
        stop, other_stop = len(self.expected) - self.ending, len(self.actual) - self.ending
        wanted, got = stop - self.first, other_stop - self.first
        extent = self._extent(min(stop, other_stop))
        # A few last samples agree by chance, and any number of silent ones.
        rejoins = self.ending >= _ANCHOR_CHANGES and not _silent(self.expected, stop, len(self.expected))
        if (
            wanted == got
            and _silent(self.actual, self.first, other_stop)
            and not _silent(self.expected, self.first, stop)
        ):
            return self._found("lost", got, f"a gap: {self._size(got)} replaced by silence")
        if wanted != got and rejoins:
            return self._found("wrong-value", got, f"{self._size(got)} in the place of {wanted:,}")
        if rejoins:
            return self._found("wrong-value", got, f"other values within {self._size(got)}", extent)
        what = "other audio from the start" if _silent(self.expected, 0, self.first) else "a different tail"
        instead = "" if wanted == got else f" in the place of {wanted:,}"
        return self._found("wrong-value", got, f"{what}: {self._size(got)}{instead}", extent)

    def not_a_number(self) -> Difference | None:
        for name, take in (("actual", self.actual), ("expected", self.expected)):
            if np.isnan(take[self.first : self.first + 1]).any():
                return self._found("wrong-value", 1, f"the {name} take holds a NaN")
        return None


def first_difference(expected: Samples, actual: Samples, sample_rate: int) -> Difference | None:
    """None only if the takes have one length and every bit matches. The rest is diagnosis, and decides nothing."""
    shorter, excess = min(len(expected), len(actual)), len(actual) - len(expected)
    first = _agreeing(expected, 0, actual, 0, shorter)
    if first == shorter and not excess:
        return None
    pair = _Pair(expected, actual, sample_rate, first, _common_ending(expected, actual, shorter - first))
    if first == shorter:
        return pair.cut(excess)
    if nan := pair.not_a_number():
        return nan
    lag = excess if first + pair.ending == shorter else _lag(expected, actual, first)
    return pair.displaced(lag) if lag else pair.changed()
