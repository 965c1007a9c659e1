"""A tensor that is only a shape and a place, for running real crops on symbolic sizes.

It models what selects samples: indexing, slicing, narrowing and copying. Anything that would read or write one is
refused, which leaves the proof undecided.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch


class Unmodelled(BaseException):
    """Not an Exception, so that it is neither swallowed by the target nor taken for a counterexample."""


refused: list[str] = []


def refuse(operation: str) -> NoReturn:
    refused.append(operation)
    raise Unmodelled(operation)


class Axis(NamedTuple):
    """A stretch of dimension `origin` of the whole tensor. One added by `unsqueeze` has no origin."""

    origin: int | None
    start: Any
    length: Any


def _clamped(bound: Any, default: Any, length: Any) -> Any:
    """A slice bound as Python reads it: from the end if negative, and cut to fit."""
    if bound is None:
        return default
    if not isinstance(bound, int):
        refuse(f"a slice bound of type {type(bound).__name__}")
    return max(0, bound + length) if bound < 0 else min(bound, length)


class Symbolic:
    """`axes` are the dimensions that are left, and `fixed` the index taken in each of the others."""

    device = torch.device("cpu")

    def __init__(self, role: str, axes: Sequence[Axis], fixed: dict[int | None, Any] | None = None) -> None:
        self.role, self._axes, self._fixed = role, list(axes), fixed or {}

    @classmethod
    def whole(cls, role: str, *sizes: Any) -> "Symbolic":
        return cls(role, [Axis(origin, 0, size) for origin, size in enumerate(sizes)])

    def __ch_pytype__(self) -> type:
        """What `type` and `isinstance` say while CrossHair is tracing."""
        return torch.Tensor

    @property
    def axes(self) -> list[Axis]:
        return self._axes

    def start_of(self, origin: int) -> Any:
        return next((axis.start for axis in self.axes if axis.origin == origin), self._fixed.get(origin))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Symbolic"]:
        return (self[index] for index in range(len(self)))

    def unbind(self) -> tuple["Symbolic", ...]:
        return tuple(self)

    def __getitem__(self, key: Any) -> "Symbolic":
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(1 for each in keys if each is not None and each is not Ellipsis)
        if spare < 0:
            raise IndexError("too many indices")
        at = next((index for index, each in enumerate(keys) if each is Ellipsis), len(keys))
        keys[at : at + 1] = [slice(None)] * spare
        remaining, axes, fixed = iter(self.axes), [], dict(self._fixed)
        for each in keys:
            if each is None:
                axes.append(Axis(None, 0, 1))
                continue
            origin, start, length = next(remaining)
            if isinstance(each, slice) and (each.step is None or each.step == 1):
                first, last = _clamped(each.start, 0, length), _clamped(each.stop, length, length)
                axes.append(Axis(origin, start + first, max(0, last - first)))
            elif isinstance(each, int) and not isinstance(each, bool):
                if not -length <= each < length:
                    raise IndexError("index out of range")
                fixed[origin] = start + (each + length if each < 0 else each)
            else:
                refuse("indexing by a step or by values")
        return Symbolic(self.role, axes, fixed)

    def narrow(self, dim: int, start: Any, length: Any) -> "Symbolic":
        size = self.shape[dim]
        first = start + size if start < 0 else start
        if first < 0 or length < 0 or first + length > size:
            raise RuntimeError("narrow is out of range")
        return self[(*[slice(None)] * (dim % self.ndim), slice(first, first + length))]

    def select(self, dim: int, index: Any) -> "Symbolic":
        return self[(*[slice(None)] * range(self.ndim)[dim], index)]

    def unsqueeze(self, dim: int) -> "Symbolic":
        return self[(*[slice(None)] * range(self.ndim + 1)[dim], None)]

    def clone(self) -> "Symbolic":
        return self[...]

    contiguous = detach = clone

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.clone, torch.select, torch.unsqueeze):
            return getattr(args[0], func.__name__)(*args[1:], **(kwargs or {}))
        refuse(f"torch.{func.__name__}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"Tensor.{name}")

    def __setitem__(self, key: object, value: object) -> None:
        refuse("a write to a tensor")

    def _arithmetic(self, *others: object) -> NoReturn:
        refuse("arithmetic on samples")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = __abs__ = _arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = __float__ = __int__ = _arithmetic
    __hash__ = object.__hash__


class StaticOutput(Symbolic):
    """A graph's output buffer. It is captured before the trim is known, so its length is worked out on demand."""

    def __init__(self, batch: int, samples: Callable[[], Any]) -> None:
        super().__init__("audio", [])
        self._batch, self._samples = batch, samples

    @property
    def axes(self) -> list[Axis]:
        return Symbolic.whole(self.role, self._batch, 1, self._samples()).axes


class StaticInput(Symbolic):
    """A graph's input buffer. The proof is about the trim, so writes to it are taken on trust."""

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def zero_(self) -> None:
        pass

    def copy_(self, source: object) -> None:
        pass
