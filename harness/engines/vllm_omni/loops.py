"""The private parts of a transfer adapter's two loops, which are found by running a loop on nothing else."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ...core.blame import Double, quietly, setting_up
from ...errors import SeamproofError

_TASK = Double(request_id="trial")


class Loop(NamedTuple):
    """The adapter's attributes: where tasks wait, and the method that is given each of them."""

    queue: str
    serve: str


class _Served(BaseException):
    """Not an Exception, so that the loop's own handler does not swallow it."""


class _Part:
    """Any attribute of the adapter. As a queue it always holds a task, and as an event it is never set."""

    def __init__(self, name: str, taken_from: list[str]) -> None:
        self._name, self._taken_from = name, taken_from

    def __len__(self) -> int:
        return 1

    def is_set(self) -> bool:
        return False

    def popleft(self) -> object:
        self._taken_from.append(self._name)
        return _TASK

    def __call__(self, task: object) -> None:
        raise _Served(Loop(self._taken_from[-1], self._name))


class _Adapter:
    def __init__(self) -> None:
        self.__taken_from: list[str] = []

    def __getattr__(self, name: str) -> _Part:
        return _Part(name, self.__taken_from)


@cache
def _found(loop: Callable[[Any], None]) -> Loop:
    unknown = f"seamproof cannot tell how the transfer adapter's {loop.__name__} takes its tasks"
    try:
        with setting_up(unknown), quietly():
            loop(_Adapter())
    except _Served as served:
        return Loop(*served.args[0])
    raise SeamproofError(unknown)


def loop_of(adapter: object, loop: Callable[[Any], None], usual: Loop) -> Loop:
    return usual if all(hasattr(adapter, name) for name in usual) else _found(loop)
