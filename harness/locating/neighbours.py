"""The cases that are most like a failing one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

import msgspec

from ..core.sweep import Sweep

_MOST_FIXED, _MOST_MADE = 600, 40
# How much further out than the failing case, on either axis of the sweep's map, a neighbour may lie.
_FURTHER, _MUCH_FURTHER = 8, 40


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


def _nudged(value: Any, others: Callable[[int], Iterable[int]]) -> Iterator[Any]:
    """With one count changed."""
    if type(value) is int and value > 0:
        yield from filter(None, others(value))
    elif isinstance(value, dict):
        yield from ({**value, key: other} for key, item in value.items() for other in _nudged(item, others))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from ([*value[:index], other, *value[index + 1 :]] for other in _nudged(item, others))


def _nearby(count: int) -> Iterable[int]:
    return count - 1, count + 1, count // 2, count + 5


class Neighbourhood:
    """Cases made from the failing one, and the sweep's fixed ones. They depend on no draw, so a replay has the same."""

    def __init__(self, sweep: Sweep[Any]) -> None:
        self._case_type, self._made = sweep.case_type, sweep.simpler or self._nudged
        self._fixed = list(islice(chain(sweep.named.values(), sweep.pinned()), _MOST_FIXED))
        self._leaves = cache(lambda case: dict(_leaves(msgspec.to_builtins(case))))

    def _nudged(self, case: Any, others: Callable[[int], Iterable[int]] = _nearby) -> Iterator[Any]:
        for document in _nudged(msgspec.to_builtins(case), others):
            with suppress(msgspec.ValidationError):
                yield msgspec.convert(document, self._case_type)

    def doubled(self, case: Any) -> list[Any]:
        """The case at twice its length. An edit that only moves a threshold past the case does not mend that one."""
        longer = self._nudged(case, lambda count: [2 * count + 1])
        return [each for each in longer if each.position[1] > case.position[1]][:1]

    def spread(self, case: Any, count: int) -> list[Any]:
        """Fixed cases from all over the sweep, but for its longest. The shortest come first."""
        short = [each for each in self._fixed if each.position[1] <= case.position[1] + _MUCH_FURTHER and each != case]
        return sorted(short[:: max(1, len(short) // count)][:count], key=lambda each: each.position[::-1])

    def around(self, case: Any) -> list[Any]:
        """Nearest first."""
        own = self._leaves(case)

        def distance(candidate: Any) -> float:
            other = self._leaves(candidate)
            return sum(_gap(own.get(path), other.get(path)) for path in own | other)

        def is_cheap(candidate: Any) -> bool:
            return all(
                theirs <= ours + _FURTHER for theirs, ours in zip(candidate.position, case.position, strict=True)
            )

        every = filter(is_cheap, chain(islice(self._made(case), _MOST_MADE), self._fixed))
        return sorted(dict.fromkeys(each for each in every if each != case), key=distance)
