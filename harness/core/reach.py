"""How far a decoder's convolutions read, whatever its weights are.

One frame is made NaN, which survives any weight and any rounding, and the decoder carries it to the samples.
"""

from collections.abc import Callable
from contextlib import ExitStack
from math import ceil
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ...oracles.schedule import Words
from ..arithmetic.mode import natively
from ..errors import SeamproofError
from ..modes import Mode
from .truth import TRIAL_FRAMES, Truth

# In inference mode a convolution keeps the name that it was called by. Each has its dilation at this argument.
_DILATION_AT = {
    **dict.fromkeys(("conv1d", "conv2d", "convolution", "_convolution"), 5),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), 7),
}


class _Watch(Mode):
    """Shows each operation's name, arguments and result to `seen`."""

    def __init__(self, seen: Callable[[str, Any, Any], None]) -> None:
        super().__init__()
        self._seen = seen

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self._seen(func.overloadpacket.__name__, args, result)
        return result


def span_frames(decode: Callable[[torch.Tensor], object], codes: torch.Tensor) -> int:
    """A bound on both sides together: the widths of all the convolutions that decode `codes`, end to end."""
    widths: list[float] = []

    def add(name: str, args: Any, result: Any) -> None:
        if (at := _DILATION_AT.get(name)) is not None:
            dilations, taps = (args[at] if len(args) > at else [1]), args[1].shape[2:]
            spread = max(dilations) * (max(taps) - 1)
            # Padding adds up to `spread` positions that belong to no frame.
            positions = max(args[0].shape[-1], result.shape[-1]) if len(taps) == 1 else 0
            widths.append(spread / max(1, (positions - spread) / codes.shape[1]))

    with torch.inference_mode(), natively(), _Watch(add):
        decode(codes)
    return ceil(sum(widths))


def _floats(values: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.is_floating_point()]


def _reads_codes(args: Any) -> bool:
    return any(
        isinstance(each, torch.Tensor) and each.dtype in (torch.int32, torch.int64) for each in tree_leaves(args)
    )


def _mostly_nan(tensor: torch.Tensor) -> bool:
    return 2 * int(tensor.isnan().sum()) > tensor.numel()


def _confine(result: torch.Tensor, sources: list[torch.Tensor]) -> None:
    """Leave NaN only at the fewest positions that a source had it at, along an axis that the result has too."""
    result.nan_to_num_(0)
    marks = [
        (source.isnan().movedim(axis, 0).reshape(size, -1).any(1), axis)
        for source in sources
        for axis, size in enumerate(source.shape)
        if size in result.shape and source.isnan().any()
    ]
    if marks := [(along, axis) for along, axis in marks if not along.all()]:
        along, axis = min(marks, key=lambda each: int(each[0].sum()))
        axis = axis if result.shape[axis : axis + 1] == along.shape else result.shape.index(len(along))
        result.movedim(axis, 0)[along] = torch.nan


def _marked_samples(truth: Truth, frames: int, marked: int) -> torch.Tensor:
    """Which samples frame `marked` reaches, in an utterance where convolutions carry it to under half of them.

    So an operation that carries it further at one stroke is attention, a recurrence or a norm over time, and is undone.
    """
    codes = truth.codes(Words(frames))
    other = codes.clone()
    other[:, marked] = torch.nan if codes.is_floating_point() else truth.other_codes(codes)[:, marked]
    lookups: list[torch.Tensor] = []

    def remember(name: str, args: Any, result: Any) -> None:
        lookups.extend(each.clone() for each in _floats(result) if _reads_codes(args))

    def mark(name: str, args: Any, result: Any) -> None:
        sources = _floats(args)
        for each in _floats(result):
            before = lookups.pop(0) if lookups and _reads_codes(args) else None
            if any(source.isnan().any() for source in sources):
                if _mostly_nan(each) and not any(map(_mostly_nan, sources)):
                    _confine(each, sources)
            elif before is not None and before.shape == each.shape and not name.startswith(("empty", "new_empty")):
                each[each != before] = torch.nan

    with natively(), ExitStack() as restore:
        # cuDNN may convolve through a Fourier transform, which spreads a NaN everywhere.
        restore.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
        with _Watch(remember):
            truth.decode(codes)
        with _Watch(mark):
            return truth.decode(other, finite=False).isnan()


def reach_beyond(truth: Truth, context_frames: int) -> int | None:
    """How many frames before its own the convolutions read for a sample, if that is more than `context_frames`."""
    span = 1 + span_frames(truth.decode, truth.codes(Words(TRIAL_FRAMES)))
    if span <= context_frames:
        return None
    frames, marked = 4 * span + TRIAL_FRAMES + 1, span + 2
    samples = _marked_samples(truth, frames, marked)
    # A decoder that trims its end gives each frame's samples that much early.
    reach = frames - 1 - int(samples.flip(0).int().argmax()) // truth.hop_samples - marked
    if not samples.any() or reach > 2 * span:
        raise SeamproofError("how far the decoder's convolutions reach cannot be measured, so its context has no check")
    return reach if reach > context_frames else None
