"""How wrong one case is, so that two targets can be compared on it."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .geometry import Interval
from .mismatch import Audio, Mismatch
from .spots import ONE_DB, Spots, more_wrong, newly_wrong, place_of, sketch

# Stands for an error that is not finite, which JSON cannot carry.
_HUGE = 1e100


class Size(NamedTuple):
    """The gravest comes first. A fault can hide a lesser one, which its fix then uncovers, so the first that differs
    decides."""

    unanswered: int = 0
    misplaced: int = 0
    amplitude: float = 0.0
    lesser: float = 0.0


class Severity(NamedTuple):
    """How much is wrong, and where."""

    size: Size
    spots: Spots
    astray: tuple[Interval, ...]


Account = Mapping[str, Severity]
"""What is wrong in one case, by its kinds joined with commas. It is empty for a case that is right."""


def _amplitude(audio: Audio) -> float:
    """The norm of the error. Where one side is shorter, it counts as silence."""
    short, long = sorted((audio.tensors[side].cpu().double().reshape(-1) for side in ("expected", "actual")), key=len)
    return math.hypot(float((long[: len(short)] - short).norm()), float(long[len(short) :].norm()))


def _size(mismatch: Mismatch) -> Size:
    size = _amplitude(mismatch.audio) if mismatch.wrong_by is None and mismatch.audio else mismatch.wrong_by
    if size is None:
        return Size(unanswered=1) if {"raised", "wrong-value"} & set(mismatch.kinds) else Size(lesser=1)
    if isinstance(size, float):
        return Size(amplitude=size if size < _HUGE else _HUGE, lesser=1)
    return Size(lesser=size) if {"wrong-context", "finish"} & set(mismatch.kinds) else Size(misplaced=size)


def _spots(mismatch: Mismatch) -> Spots:
    if mismatch.spots is None and mismatch.audio:
        # Accounts are read by the command, which loads no torch.
        from .spotting import spots_in

        return spots_in(mismatch.audio)
    return mismatch.spots or {}


def _total(severities: Iterable[Severity]) -> Severity:
    sizes, spots, astray = zip(*severities, strict=True)
    joined = dict(sorted(item for each in spots for item in each.items()))
    return Severity(Size(*map(sum, zip(*sizes, strict=True))), joined, sum(astray, ()))


def account(mismatches: Iterable[Mismatch]) -> Account:
    found: dict[str, Severity] = {}
    for mismatch in mismatches:
        kinds, own = ",".join(mismatch.kinds), Severity(_size(mismatch), _spots(mismatch), mismatch.astray)
        found[kinds] = _total([found[kinds], own]) if kinds in found else own
    return found


def _exceeds(after: Size, before: Size) -> bool:
    if max(after.amplitude, before.amplitude) <= ONE_DB * min(after.amplitude, before.amplitude):
        after = after._replace(amplitude=before.amplitude)
    return after > before


def is_worse(after: Account, before: Account) -> bool:
    """Whether the case was right and is now wrong, or is wrong by more, all told."""
    return bool(after) and (not before or _exceeds(_total(after.values()).size, _total(before.values()).size))


def _uncovered(interval: Interval, covers: Iterable[Interval]) -> int | None:
    reached = interval.start
    for start, stop in sorted(covers):
        reached = max(reached, stop) if start <= reached else reached
    return reached if reached < interval.stop else None


def _new_place(after: Severity, before: Severity, *, realigned: bool) -> str | None:
    """Audio that is `realigned` has fewer samples too many or too few, so all that is still wrong in it has changed."""
    for interval in after.astray:
        if (first := _uncovered(interval, before.astray)) is not None:
            return f"position {first:,} was right, and is now missing, repeated or not owed"
    if (key := newly_wrong(after.spots, before.spots)) is not None:
        return f"{place_of(key)} were right"
    if not realigned and (key := more_wrong(after.spots, before.spots)) is not None:
        return f"{place_of(key)} are wrong by more, or in another way"
    return None


def worsened(after: Account, before: Account) -> dict[str, str | None]:
    """The ways of failing that make the case worse, each with the place that shows it if its size alone does not."""
    if after == before or not after:
        return {}
    if is_worse(after, before):
        grown = [kinds for kinds in after if kinds not in before or _exceeds(after[kinds].size, before[kinds].size)]
        return dict.fromkeys(grown or after)
    now, then = _total(after.values()), _total(before.values())
    # What the earlier target never answered cannot be held against anything.
    if now.size.unanswered < then.size.unanswered:
        return {}
    realigned = now.size.misplaced < then.size.misplaced
    moved = {kinds: place for kinds, own in after.items() if (place := _new_place(own, then, realigned=realigned))}
    # A small fault can grow beside a large one, and leave their sum as it was.
    grown = [
        kinds for kinds in after if after.keys() == before.keys() and _exceeds(after[kinds].size, before[kinds].size)
    ]
    return {**dict.fromkeys([] if _exceeds(then.size, now.size) else grown), **moved}


def sketch_term(case: bytes, mismatch: Mismatch) -> tuple[int, float, float]:
    """A number that stands for the case, and what the mismatch adds to a sketch. One with no audio allows no change."""
    exact = mismatch.spots is None and mismatch.audio is None
    seed = int.from_bytes(hashlib.sha256(case + (ascii(mismatch.observed).encode() if exact else b"")).digest()[:6])
    return seed, *((1 + seed / (1 << 48), 1e-18) if exact else sketch(_spots(mismatch), seed))


def had_all(kinds: str, before: Account) -> bool:
    return set(kinds.split(",")) <= set(",".join(before).split(","))
