"""The talker's side of a stream: the target's own code that turns sampled rows into messages for the vocoder."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from queue import Queue
from typing import Any

import torch

from ...core.blame import mark_incomplete

Rows = Callable[[torch.Tensor, bool], torch.Tensor]
"""A request's `[frames, codebooks]` so far, and whether they are all → the rows that its talker has sampled."""


@dataclass(frozen=True)
class TalkerRequest:
    """One request. `payload` is the target's, `options` are its vocoder's, and its messages go to `outbox`."""

    id: str
    payload: Any
    options: Mapping[str, Any]
    outbox: Queue[Any] = field(default_factory=Queue)

    def send(self, messages: Iterable[Any]) -> None:
        for message in messages:
            self.outbox.put(message)


@dataclass(frozen=True, kw_only=True)
class Talker:
    """It is given each row of one request in turn. `result` makes the data of its last payload from all the rows."""

    push: Callable[[torch.Tensor], object]
    finish: Callable[[], object] = lambda: None
    result: Callable[[torch.Tensor], Any]


def delayed(before: int, after: int) -> Rows:
    """Codebook n is n rows late. It holds `before` until its first code, and `after` past its last."""

    def rows(frames: torch.Tensor, last: bool) -> torch.Tensor:
        length, codebooks = frames.shape
        late = frames.new_full((length + codebooks - 1, codebooks), after)
        for book in range(codebooks):
            late[:book, book], late[book : book + length, book] = before, frames[:, book]
        return late if last else late[:length]

    return rows


def runner(cls: Any, **attributes: object) -> Any:
    """A model runner with no SGLang worker behind it, of which only the methods that stream can be called."""
    instance = object.__new__(cls)
    vars(instance).update(attributes)
    mark_incomplete(instance)
    return instance
