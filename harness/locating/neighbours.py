"""The cases that are most like a failing one."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ..core.sweep import Sweep

_MOST_CANDIDATES = 1500


def _leaves(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[object, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _gap(one: Any, other: Any) -> float:
    if type(one) is type(other) is int and one != other:
        return abs(one - other) / (abs(one) + abs(other) + 2)
    return float(one != other)


def neighbours(sweep: Sweep[Any], case: Any) -> list[Any]:
    """Simpler cases and the sweep's fixed ones, nearest first. They depend on no draw, so a replay has the same."""
    own = dict(_leaves(msgspec.to_builtins(case)))

    def distance(candidate: Any) -> float:
        other = dict(_leaves(msgspec.to_builtins(candidate)))
        return sum(_gap(own.get(path), other.get(path)) for path in own | other)

    every = chain(sweep.simpler(case) if sweep.simpler else (), sweep.named.values(), sweep.pinned())
    return sorted(dict.fromkeys(each for each in islice(every, _MOST_CANDIDATES) if each != case), key=distance)
