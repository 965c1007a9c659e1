"""How wrong one case is, so that two targets can be compared on it."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .mismatch import Audio, Mismatch

# Rounding moves an error's amplitude a little whenever the arithmetic is reordered.
_ONE_DB = 10 ** (1 / 20)
# Stands for an error that is not finite, which JSON cannot carry.
_HUGE = 1e100


class Severity(NamedTuple):
    """The gravest comes first. A fault can hide a lesser one, which its fix then uncovers, so the first that differs
    decides."""

    unanswered: int = 0
    misplaced: int = 0
    amplitude: float = 0.0
    lesser: float = 0.0


Account = Mapping[str, Severity]
"""What is wrong in one case, by its kinds joined with commas. It is empty for a case that is right."""


def _amplitude(audio: Audio) -> float:
    """The norm of the error. Where one side is shorter, it counts as silence."""
    short, long = sorted((audio.tensors[side].cpu().double().reshape(-1) for side in ("expected", "actual")), key=len)
    return math.hypot(float((long[: len(short)] - short).norm()), float(long[len(short) :].norm()))


def _severity(mismatch: Mismatch) -> Severity:
    size = _amplitude(mismatch.audio) if mismatch.wrong_by is None and mismatch.audio else mismatch.wrong_by
    if size is None:
        return Severity(unanswered=1) if {"raised", "wrong-value"} & set(mismatch.kinds) else Severity(lesser=1)
    if isinstance(size, float):
        return Severity(amplitude=size if size < _HUGE else _HUGE, lesser=1)
    return Severity(lesser=size) if {"wrong-context", "finish"} & set(mismatch.kinds) else Severity(misplaced=size)


def _total(severities: Iterable[Severity]) -> Severity:
    return Severity(*map(sum, zip(*severities, strict=True)))


def account(mismatches: Iterable[Mismatch]) -> Account:
    found: dict[str, Severity] = {}
    for mismatch in mismatches:
        kinds, own = ",".join(mismatch.kinds), _severity(mismatch)
        found[kinds] = _total([found[kinds], own]) if kinds in found else own
    return found


def _exceeds(after: Severity, before: Severity) -> bool:
    if max(after.amplitude, before.amplitude) <= _ONE_DB * min(after.amplitude, before.amplitude):
        after = after._replace(amplitude=before.amplitude)
    return after > before


def is_worse(after: Account, before: Account) -> bool:
    """Whether the case was right and is now wrong, or is wrong by more."""
    return bool(after) and (not before or _exceeds(_total(after.values()), _total(before.values())))


def worsened(after: Account, before: Account) -> list[str]:
    """The ways of failing that make the case worse, if it is."""
    if after == before or not is_worse(after, before):
        return []
    return [kinds for kinds in after if kinds not in before or _exceeds(after[kinds], before[kinds])] or list(after)


def had_all(kinds: str, before: Account) -> bool:
    return set(kinds.split(",")) <= set(",".join(before).split(","))
