"""How a check that runs the target in a fork of its worker keeps its result reusable.

The fork notes what it reads as the worker does. It sends `noted()` back with its answers, and the worker adopts that.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TAKE_EVENT, ADOPT_EVENT = "seamproof.take", "seamproof.adopt"
is_accounted = ContextVar("is_accounted", default=False)


@contextmanager
def accounted() -> Iterator[None]:
    """The programs, connections and native calls of this thread are meanwhile known to read nothing unseen.

    Otherwise a result for which there was one is never reused.
    """
    token = is_accounted.set(True)
    try:
        yield
    finally:
        is_accounted.reset(token)


def noted() -> list[object]:
    """In a fork: the files and variables that it has read since it last asked."""
    sys.audit(TAKE_EVENT, notes := list[object]())
    return notes


def adopt(notes: list[object]) -> None:
    """The present model's results depend on these."""
    sys.audit(ADOPT_EVENT, notes)
