"""What a tensor operation did to samples or codes."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

_CUTS = {"__getitem__", "narrow"}
# Each operation that may replace some values and keep the rest, and which argument holds those that it starts from.
_REPLACEMENTS = {"where": -1, "clamp": 0, "clip": 0, "clamp_min": 0, "clamp_max": 0, "masked_fill": 0, "lerp": 0}
_WRITES = {"__setitem__", "copy_", "zero_", "fill_", "masked_fill_", "clamp_", "index_copy_", "scatter_"}
_JOINS = {"cat", "concat", "stack"}
_PRODUCTS = {"linear", "conv1d", "conv2d", "conv_transpose1d"}


class Effect(NamedTuple):
    """`what` is "codes" for integers and "samples" for floats. `action` has a gap for it, and `weight` says how
    often such an action is where a stream goes wrong."""

    action: str
    what: str
    weight: float

    def __str__(self) -> str:
        return self.action.format(self.what)


def on_samples(event: object) -> bool:
    return isinstance(event, Effect) and event.what == "samples"


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Reading a value would break the capture of a real graph."""
    return (one.is_cuda and torch.cuda.is_current_stream_capturing()) or not torch.equal(one, other.to(one.device))


def _effects(name: str, arguments: tuple[Any, ...], result: Any) -> Iterator[Effect]:
    given = result if name in _JOINS else arguments[_REPLACEMENTS.get(name, 0)] if arguments else None
    if name == "where" and not isinstance(given, torch.Tensor) and len(arguments) == 3:
        given = arguments[1]
    if not isinstance(given, torch.Tensor) or given.dtype == torch.bool or not given.ndim or given.is_meta:
        return
    what = "samples" if given.is_floating_point() or given.dtype == torch.int16 else "codes"
    if name in _CUTS and result.ndim:
        index = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
        ranges = [each for each in index if isinstance(each, slice) and each != slice(None)]
        if not ranges and name != "narrow":
            yield Effect("picks {} by an index", what, 0.4)
        elif result.numel() == given.numel():
            yield Effect("slices the {}", what, 0.6)
        else:
            starts = any(each.start for each in ranges) or name == "narrow"
            yield Effect("cuts {} off the start" if starts else "cuts {} off the end", what, 1.0)
    elif name in _REPLACEMENTS and result.shape == given.shape and _differ(result, given):
        yield Effect("replaces {} with other values", what, 1.0)
    elif name in _WRITES:
        yield Effect("writes {} in place", what, 0.6)
    elif name == "pad" and result.numel() > given.numel():
        yield Effect("pads the {}", what, 0.7)
    elif name in _JOINS:
        yield Effect("joins {}", what, 0.4)


class Operations(TorchFunctionMode):
    """Tells `note` of each operation: the frame outside torch that called it, its effects, and its cost in elements."""

    def __init__(self, note: Callable[[FrameType, Iterator[Effect], int], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").partition(".")[0] == "torch":
            caller = caller.f_back
        size = result.numel() if isinstance(result, torch.Tensor) and not result._is_view() else 0
        if (name := getattr(func, "__name__", "")) in _PRODUCTS and len(args) > 1:
            size *= 1 + args[1].numel() // len(args[1]) // 16
        self._note(caller, _effects(name, args, result), size)
        return result
