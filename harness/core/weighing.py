"""How much an engine keeps alive, and whether its containers that grow have a bound."""

import ctypes
import gc
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from .holdings import CONTAINERS, Snapshot, is_bounded, members, reachable

_OBJECT_BYTES, _ENTRY_BYTES = 16, 8
_LARGEST_CACHE = 1 << 17


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_int) for name in _names.split())


_mallinfo = ctypes.CFUNCTYPE(_Heap)(("mallinfo", ctypes.CDLL(None)))


def _storage(thing: Any) -> tuple[int, int] | None:
    """Where an array's memory lies, and its size. A view keeps all of it alive."""
    if type(thing) is np.ndarray:
        owner = thing.base if isinstance(thing.base, np.ndarray) else thing
        return id(owner), owner.nbytes
    if issubclass(type(thing), torch.Tensor):
        with suppress(RuntimeError, NotImplementedError):
            storage = thing.untyped_storage()
            return storage.data_ptr(), storage.nbytes()
    return None


def _objects_bytes(things: Iterable[Any]) -> int:
    """Counted from lengths and not from allocations, so it is the same in every run. Numbers weigh nothing."""
    total, storages = 0, dict[int, int]()
    for thing in things:
        kind = type(thing)
        total += _OBJECT_BYTES * (kind not in (int, float))
        if storage := _storage(thing):
            storages[storage[0]] = storage[1]
        elif is_bounded(thing):
            continue
        elif kind in (str, bytes, bytearray):
            total += len(thing)
        elif base := next((each for each in (*CONTAINERS, tuple) if issubclass(kind, each)), None):
            total += _ENTRY_BYTES * base.__len__(thing)
    return total + sum(storages.values())


class Weight(NamedTuple):
    """`heap_bytes` is all that the process has from `malloc`, as native code gets it. It wraps around at 32 bits."""

    objects_bytes: int
    heap_bytes: int

    def since(self, earlier: "Weight") -> "Weight":
        objects_bytes, heap_bytes = (now - then for now, then in zip(self, earlier, strict=True))
        return Weight(objects_bytes, ctypes.c_int32(heap_bytes).value)


class Scale(Protocol):
    """For one engine."""

    def weigh(self) -> Weight: ...

    def overfill(self) -> bool:
        """Fill each container that grew between the last two weighings past any cache's size, if there is one."""

    def outgrown(self) -> list[str]:
        """The names of those that have since shown no bound. The engine is of no use after this."""


Member = tuple[dict[Any, Any], Any]
"""A dictionary or an object's attributes, and the key of a container there. It may be replaced by a longer copy."""


class Overfilled:
    """A cache among them has to evict, where serving enough requests for that would take hours."""

    def __init__(self, grown: Collection[Member]) -> None:
        containers = [owner[key] for owner, key in grown]
        self._before = Snapshot([*containers, *(owner for owner, _ in grown)])
        own = [[] if isinstance(each, set) else list(each) for each in containers]
        # All get the same ids, since a queue may say which to take out of a set.
        ids = list(map(str, range(_LARGEST_CACHE)))
        for each in containers:
            if isinstance(each, dict):
                each.update(dict.fromkeys(ids, next(iter(each.values()), None)))
            elif isinstance(each, set):
                each.update(ids)
            else:
                each.extend([each[-1]] * len(ids) if each and not isinstance(each[-1], str) else ids)
        self._filled = [(*member, len(each), old) for member, each, old in zip(grown, containers, own, strict=True)]

    def outgrown(self) -> list[str]:
        """One that drops what it was filled with, and keeps most of its own, sweeps by something else than size."""

        def is_unbounded(now: Collection[Any], size: int, old: list[Any]) -> bool:
            kept = (each in now for each in old if isinstance(each, str))
            return len(now) > size or (len(now) < size and 2 * sum(kept) > len(old))

        names = sorted({str(key) for owner, key, n, old in self._filled if is_unbounded(owner.get(key, ()), n, old)})
        self._before.restore()
        return names


class OwnScale:
    """For an engine in this process. It leaves out what is reached only through those of `but`."""

    def __init__(self, *roots: object, own_package: str = "", but: Callable[[], Iterable[object]] = tuple) -> None:
        self._roots, self._own_package, self._but = roots, own_package, but
        self._lengths: dict[tuple[int, int], int] = {}
        self._grown: list[Member] = []

    def _note_growth(self, things: list[Any]) -> None:
        """A queue that was empty the time before has only not been served yet."""
        containers = {id(each) for each in things if issubclass(type(each), CONTAINERS) and not is_bounded(each)}
        before, self._lengths, self._grown = self._lengths, {}, []
        for owner, key, value in members(things):
            if id(value) in containers and (place := (id(owner), hash(key))) not in self._lengths:
                self._lengths[place] = len(value)
                self._grown += [(owner, key)] * (0 < before.get(place, 0) < len(value))

    def weigh(self) -> Weight:
        things = list(reachable(self._roots, self._own_package, machinery=True, but=self._but()))
        objects_bytes = _objects_bytes(things)
        self._note_growth(things)
        del things
        gc.collect(1)
        heap = _mallinfo()
        return Weight(objects_bytes, heap.uordblks + heap.hblkhd)

    def overfill(self) -> bool:
        self._overfilled = Overfilled(self._grown)
        return bool(self._grown)

    def outgrown(self) -> list[str]:
        return self._overfilled.outgrown()
