"""Where real audio is wrong, by how much and in what way, in a few numbers for each 20 ms.

The worst error says nothing of the rest, so a loud known fault would hide any quieter one. These numbers are held
against an earlier target's, or summed into a sketch that a baseline can store. Both allow for rounding.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

SPOT_SAMPLES, PER_REQUEST = 480, 1 << 24
# Rounding moves an error's amplitude a little whenever the arithmetic is reordered.
ONE_DB = 10 ** (1 / 20)
# Two runs of one computation differ by less than this many times what rounding explains in either.
_MARGIN = 8
# A partial fix may make a stretch here and there this many times as loud.
_PARTIAL_FIX = 4


class Spot(NamedTuple):
    """One stretch's error: its norm and its product with a fixed pattern, beside the norms of rounding and of the
    largest error that passes."""

    size: float
    shape: float
    rounding: float
    allowed: float


Spots = Mapping[int, Spot]
"""The stretches of a case that are wrong, or half way to it, each under a number for its request and its place."""


def place_of(key: int) -> str:
    request, index = divmod(key, PER_REQUEST)
    return f"samples [{index * SPOT_SAMPLES}:{(index + 1) * SPOT_SAMPLES}] of request {request}"


def _reshaped(new: Spot, old: Spot) -> bool:
    """Whether one error is not just the other at another level."""
    return abs(new.shape / new.size - old.shape / old.size) * min(new.size, old.size) > _MARGIN * new.rounding


def newly_wrong(after: Spots, before: Spots) -> int | None:
    """The first stretch that was right and is now wrong."""
    return next((key for key, new in after.items() if key not in before and new.size > new.allowed), None)


def more_wrong(after: Spots, before: Spots) -> int | None:
    """The first stretch that is wrong by more, or in another way.

    A partial fix changes the way too. It is known by leaving less error, all told, in the stretches that it changed.
    """
    both = {key: (new, before[key]) for key, new in after.items() if key in before and new.size > new.allowed}
    changed = {key: pair for key, pair in both.items() if _reshaped(*pair)}
    for key, (new, old) in both.items():
        if new.size > (_PARTIAL_FIX if key in changed else ONE_DB) * old.size + _MARGIN * new.rounding:
            return key
    now, then = (math.hypot(*(pair[side].size for pair in changed.values())) for side in (0, 1))
    return next(iter(changed), None) if now > 0.999 * then else None


def sketch(found: Spots, seed: int) -> tuple[float, float]:
    """A sum that moves with any of the errors, and the square of the distance by which rounding can move it.

    A stretch fades in from the least size that is kept, so it does not matter on which side of that a machine puts it.
    """
    terms = (
        math.sin((seed + key * key) % 999_983) * spot.shape * (1 - spot.allowed / 2 / spot.size)
        for key, spot in found.items()
    )
    return sum(terms), sum((_MARGIN * spot.rounding) ** 2 for spot in found.values())
