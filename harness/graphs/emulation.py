"""CUDA-graph capture and replay on a CPU: record the tensor operations, and run them again on the same buffers.

As on a GPU, a capture leaves no result behind, and a replay runs no Python: it reads the captured inputs as they are
now, keeps every Python value as it was at capture, and overwrites the captured outputs. Unlike on a GPU, graphs do not
share a memory pool.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from ..modes import Mode
from .waiting import Host


@dataclass(frozen=True, slots=True)
class _Slot:
    """A tensor that an earlier step of the recording made."""

    index: int


@dataclass(frozen=True, slots=True)
class _Step:
    operation: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[int | None]


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    """An operation's argument is a value or a list of them. pytree takes longer over that than most operations run."""
    return [change(item) for item in value] if type(value) in (list, tuple) else change(value)


def _made(result: Any) -> list[Any]:
    return [result] if isinstance(result, torch.Tensor) else tree_leaves(result)


def _among(values: Iterable[Any]) -> list[torch.Tensor]:
    items = (item for value in values for item in (value if type(value) in (list, tuple) else [value]))
    return [item for item in items if isinstance(item, torch.Tensor)]


def _written(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    if not operation._schema.is_mutable or torch.Tag.inplace_view in operation.tags:
        return []
    parameters = operation._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    return _among(given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write)


def _is_expanded(tensor: torch.Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


class Recording(Mode):
    """Captures while it is entered. Intermediates are held weakly, so a capture costs no more memory than a decode."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[_Step] = []
        self._slots = WeakTensorKeyDictionary()
        self._tensors: list[weakref.ref[torch.Tensor]] = []
        self._last_use: dict[int, int] = {}
        self._host, self._captured = Host(), False
        # The tensors whose memory the capture allocated, and what the others held before each write to them.
        self._fresh = WeakTensorKeyDictionary()
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """A deep copy goes through a tensor's storage, where no operation shows, so it is recorded as a clone."""
        cloning = patch.object(torch.Tensor, "__deepcopy__", lambda tensor, memo: tensor.clone())
        try:
            with cloning, self._host.watching(), self:
                yield
            self._captured = True
        finally:
            self._undo()

    def _undo(self) -> None:
        """The operations ran only to give their shapes. What they made has no value until a replay."""
        with torch.inference_mode():
            while self._overwritten:
                tensor, before = self._overwritten.pop()
                tensor.copy_(before)
            for tensor in [each for each in self._fresh if each not in self._host and not _is_expanded(each)]:
                tensor.fill_(torch.nan if tensor.is_floating_point() else 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = _among([*args, *kwargs.values()])
        on_host = self._host.vet(func, args, kwargs, given)
        self._host.paused = True
        try:
            older = [
                each for each in _written(func, args, kwargs) if each not in self._fresh and each not in self._host
            ]
            self._overwritten += [(each, each.clone()) for each in older]
            result = func(*args, **kwargs)
        finally:
            self._host.paused = False
        old_memory = {each.untyped_storage().data_ptr() for each in given if each not in self._fresh}
        for made in _among(_made(result)):
            if on_host:
                self._host.add(made)
            elif made.untyped_storage().data_ptr() not in old_memory:
                self._fresh[made] = True
        arguments = tuple(_each(value, self._argument) for value in args)
        keywords = {name: _each(value, self._argument) for name, value in kwargs.items()}
        results = [self._new_slot(leaf) if isinstance(leaf, torch.Tensor) else None for leaf in _made(result)]
        self._steps.append(_Step(func, arguments, keywords, results))
        return result

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and (slot := self._slots.get(value)):
            self._last_use[slot.index] = len(self._steps)
            return slot
        return value

    def _new_slot(self, tensor: torch.Tensor) -> int:
        self._slots[tensor], self._last_use[len(self._tensors)] = _Slot(len(self._tensors)), len(self._steps)
        self._tensors.append(weakref.ref(tensor))
        return len(self._tensors) - 1

    def replay(self) -> None:
        if not self._captured:
            raise RuntimeError("a graph cannot be replayed without a capture that succeeded")
        held = {index: tensor for index, reference in enumerate(self._tensors) if (tensor := reference()) is not None}
        values: dict[int, torch.Tensor] = {}
        spent: defaultdict[int, list[int]] = defaultdict(list)
        for index, number in self._last_use.items():
            if index not in held:
                spent[number].append(index)

        def now(argument: Any) -> Any:
            return values[argument.index] if isinstance(argument, _Slot) else argument

        with torch.inference_mode():
            for number, step in enumerate(self._steps):
                kwargs = {name: _each(value, now) for name, value in step.kwargs.items()}
                result = step.operation(*(_each(value, now) for value in step.args), **kwargs)
                made = zip(step.results, _made(result), strict=True)
                values.update({index: value for index, value in made if index is not None})
                for index in spent.get(number, ()):
                    del values[index]
            for index, tensor in held.items():
                if tensor.data_ptr() != values[index].data_ptr() and not _is_expanded(tensor):
                    tensor.copy_(values[index])
