"""The objects that an engine holds on to, and putting them back as they were."""

import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

CONTAINERS = (list, dict, set, deque)
# What these make is in use by other threads, or by the whole process.
_MACHINERY = {"threading", "_thread", "queue", "_queue", "asyncio", "_asyncio", "concurrent", "logging", "selectors"}
_MACHINERY |= {"multiprocessing", "weakref", "_weakrefset", "io", "_io", "socket", "_abc", "typing"}
# An array does not say whether it was written to, and one that is larger than this is taken for weights.
_STATE_BYTES = 1 << 20
# Nor does a tensor always, as when batch norm updates its statistics. One of this many elements is compared.
_FEW = 4096


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@cache
def _is_library(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or package == "seamproof" or "-packages/" in file


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _named(function: FunctionType, own: str) -> Iterator[object]:
    """The globals that a function names, in its own module or through another."""
    names = sorted(_names(function.__code__))
    for name in names:
        if name in function.__globals__:
            yield _Global(function.__globals__, name)
            module = function.__globals__[name]
            if isinstance(module, ModuleType) and _is_followed(module.__name__, own):
                yield from (_Global(vars(module), each) for each in names if each in vars(module))


def _is_followed(module: object, own: str) -> bool:
    return _package(module) == own or not _is_library(_package(module))


class _Global:
    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self.namespace, self.name, self.value = namespace, name, namespace[name]


def is_bounded(thing: Any) -> bool:
    """Whether it is a cache that states its bound, which then need not be reached."""
    if type(thing) is type(_is_library):
        return thing.cache_parameters()["maxsize"] is not None
    return type(thing) is deque and thing.maxlen is not None


def _referents(thing: Any, own: str) -> Iterable[object]:
    kind = type(thing)
    if kind is _Global:
        return [thing.value]
    if kind is FunctionType:
        held = [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        if _is_followed(thing.__globals__.get("__name__"), own):
            return [*held, vars(thing), *_named(thing, own)]
        return [vars(thing).get("__wrapped__")]
    if issubclass(kind, type):
        followed = _is_followed(thing.__module__, own)
        return [*vars(thing).values(), *thing.__bases__] if followed else ()
    if is_bounded(thing):
        return [getattr(thing, "__wrapped__", None)]
    if issubclass(kind, ModuleType | FrameType | CodeType | np.ndarray | torch.Tensor):
        return ()
    # Asking for an instance's dict makes it, if its attributes were kept without one.
    with suppress(AttributeError, TypeError):
        object.__getattribute__(thing, "__dict__")
    return gc.get_referents(thing)


def _is_machinery(thing: object) -> bool:
    return any(
        _package(kind.__module__) in _MACHINERY for kind in type(thing).__mro__[:-1] if kind.__name__ != "Generic"
    )


def reachable(
    roots: Iterable[object], own_package: str = "", *, machinery: bool = False, but: Iterable[object] = ()
) -> Iterator[Any]:
    """All that `roots` lead to, by data and by the globals that their code names, and not through those of `but`.

    Installed packages' code is not followed, but for `own_package`. With `machinery`, queues and threads are entered.
    """
    seen = {id(each): each for each in but}
    stack, is_machinery = list(roots), dict[type, bool]()
    while stack:
        if id(thing := stack.pop()) in seen:
            continue
        seen[id(thing)] = thing
        if (kind := type(thing)) not in is_machinery:
            is_machinery[kind] = _package(kind.__module__) == "logging" or (not machinery and _is_machinery(thing))
        if not is_machinery[kind]:
            yield thing
            stack += _referents(thing, own_package)


def members(things: Iterable[Any]) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    """Each global and each entry of a dictionary among `things`, with what holds it and its key there."""
    for thing in things:
        if type(thing) is _Global:
            yield thing.namespace, thing.name, thing.value
        elif issubclass(type(thing), dict):
            yield from ((thing, key, value) for key, value in list(dict.items(thing)))


def _entries(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, entries: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(entries) // 2
        for key, value in zip(entries[:half], entries[half:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(entries)


class Snapshot:
    """State that an engine keeps on its module or in globals would pass from one case to the next, and none replay.

    Building the module again for each case would take too long, and not every one can be copied.
    """

    def __init__(self, things: Iterable[Any]) -> None:
        self._containers: list[tuple[Any, list[Any]]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._arrays: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self._versions: dict[int, int] = {}
        self._globals: list[_Global] = []
        self._cells: list[tuple[CellType, object]] = []
        self._classes: list[tuple[type, dict[str, object]]] = []
        for thing in things:
            kind = type(thing)
            if kind in (*CONTAINERS, OrderedDict) or (issubclass(kind, dict) and kind.__module__ == "collections"):
                self._containers.append((thing, _entries(thing)))
            elif kind is torch.Tensor and not (thing.is_inference() or thing.is_quantized or thing.is_meta):
                self._tensors.append((thing, thing.detach().clone()))
                self._versions[id(thing)] = thing._version
            elif kind is np.ndarray and thing.flags.writeable and thing.nbytes <= _STATE_BYTES:
                self._arrays.append((thing, thing.copy()))
            elif kind is _Global:
                self._globals.append(thing)
            elif kind is CellType:
                with suppress(ValueError):
                    self._cells.append((thing, thing.cell_contents))
            elif issubclass(kind, type) and not _is_library(_package(thing.__module__)):
                self._classes.append((thing, {k: v for k, v in vars(thing).items() if not k.startswith("__")}))

    def restore(self) -> None:
        for container, entries in self._containers:
            if (container or entries) and list(map(id, _entries(container))) != list(map(id, entries)):
                _refill(container, entries)
        for tensor, before in self._tensors:
            if tensor._version != self._versions[id(tensor)] or not (before.numel() > _FEW or tensor.equal(before)):
                if tensor.shape != before.shape:
                    tensor.data = before.clone()
                tensor.data.copy_(before)
                self._versions[id(tensor)] = tensor._version
        for array, values in self._arrays:
            np.copyto(array, values)
        for each in self._globals:
            each.namespace[each.name] = each.value
        for cell, value in self._cells:
            cell.cell_contents = value
        for kind, members in self._classes:
            for name, value in members.items():
                if vars(kind).get(name) is not value:
                    setattr(kind, name, value)
