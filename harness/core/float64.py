"""Running a model in float64, although its weights are narrower and its code asks for float32 here and there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map

from ..arithmetic.mode import natively
from ..modes import Mode
from .noise import draw_of

_NARROW = (torch.float32, torch.bfloat16, torch.float16)
_WIDER = {**dict.fromkeys(_NARROW, torch.float64), torch.complex64: torch.complex128}


def _wider_dtype(value: object) -> object:
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _wider(value: object) -> object:
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    return _wider_dtype(value)


class _Float64(Mode):
    """A generator gives other numbers in float64, so noise is drawn in the `working` type and then widened."""

    def __init__(self, working: torch.dtype) -> None:
        super().__init__()
        self._working = working

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        def narrow(value: Any) -> Any:
            return value.to(self._working) if getattr(value, "dtype", None) == torch.float64 else value

        if any(each.name == "dtype" for each in func._schema.arguments):
            asked = kwargs.get("dtype") or (args[0].dtype if isinstance(args[0], torch.Tensor) else torch.float32)
            kwargs = {**kwargs, "dtype": self._working if asked == torch.float64 else asked}
        drawn: torch.Tensor = func(*map(narrow, args), **kwargs)
        return args[0].copy_(drawn) if func._schema.is_mutable else drawn.to(_WIDER.get(drawn.dtype, drawn.dtype))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if draw_of(func) and "out" not in kwargs:
            return self._draw(func, args, kwargs)
        if func is torch.ops.aten.view.dtype or func._schema.is_mutable:
            # A write must reach the very tensor that it was meant for, and reading bits as a dtype computes nothing.
            return func(*args, **kwargs)
        if func is torch.ops.aten.view.default:
            # A GPU's fused kernels have no float64, and those that stand in for them lay their results out otherwise.
            return args[0].reshape(args[1])
        widen = _wider_dtype if func.is_view else _wider
        return func(*tree_map(widen, args), **tree_map(widen, kwargs))


@contextmanager
def float64(working: torch.dtype, weights: Sequence[torch.Tensor] = ()) -> Iterator[None]:
    """In this block every operation of a model in `working` computes in float64, inside TorchScript too.

    `weights` are float64 themselves meanwhile, since layers such as `nn.GRU` compare their dtype with their input's
    before any operation runs.
    """
    with ExitStack() as restore:
        with torch.inference_mode(False):
            for weight in (each for each in weights if each.dtype in _NARROW):
                restore.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data.double()
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        with natively(), _Float64(working):
            yield
