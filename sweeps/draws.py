"""Draws for use inside a composite strategy.

They draw only integers and booleans. Building `a | b` or `lists(...)` for each case costs more than running the case.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hypothesis import strategies as st

Value = TypeVar("Value")


def pick(draw: st.DrawFn, options: Sequence[Value]) -> Value:
    """One of `options`. Shrinks towards the first."""
    return options[draw(st.integers(0, len(options) - 1))]


def up_to(draw: st.DrawFn, *limits: int) -> int:
    """An integer from 0 to one of `limits`, so that small values are as likely as large ones."""
    return draw(st.integers(0, pick(draw, limits)))


def several(draw: st.DrawFn, one: Callable[[], Value], at_most: int, *, at_least: int = 1) -> tuple[Value, ...]:
    """Values, each followed by a choice to go on. Hypothesis shrinks that form by deleting any of them."""
    values = [one() for _ in range(at_least)]
    while len(values) < at_most and draw(st.integers(0, at_most // 2 + 1)):
        values.append(one())
    return tuple(values)
