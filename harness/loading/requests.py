"""Working stand-ins for the two parts of a vLLM request that the transfer adapter acts on."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any


class RequestStatus(IntEnum):
    """The states that a schedule goes through. Those of a finished request come last."""

    WAITING = 1
    WAITING_FOR_STREAMING_REQ = 2
    RUNNING = 3
    FINISHED_STOPPED = 4
    FINISHED_LENGTH_CAPPED = 5
    FINISHED_ABORTED = 6
    FINISHED_ERROR = 7

    @staticmethod
    def is_finished(status: "RequestStatus") -> bool:
        return status >= RequestStatus.FINISHED_STOPPED


class ConstantList:
    """A live, read-only view of a list. Producers reach for the list itself as `_x`."""

    def __init__(self, items: list[int]) -> None:
        self._x = items

    def __len__(self) -> int:
        return len(self._x)

    def __iter__(self) -> Iterator[int]:
        return iter(self._x)

    def __getitem__(self, place: Any) -> Any:
        return self._x[place]
