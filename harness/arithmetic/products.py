"""Matrix products and convolutions, each brought to the one exact product. The signatures are aten's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .pointwise import add, mul
from .sums import NotShapeFree, product, spans, tile_elements


def _one_dtype(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """torch's own kernels refuse a mixture, and code that gives them one must fail here too."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise RuntimeError(f"expected operands of one dtype, but got {first.dtype} and {other.dtype}")
    return first.dtype


def bmm(left: Tensor, right: Tensor) -> Tensor:
    return product(left, right, _one_dtype(left, right))


def mm(left: Tensor, right: Tensor) -> Tensor:
    return bmm(left[None], right[None])[0]


def mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return mm(matrix, vector[:, None])[:, 0]


def dot(left: Tensor, right: Tensor) -> Tensor:
    return mv(left[None], right)[0]


def addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """The product is rounded before the bias is added, as it is where a linear layer's shape makes torch unfuse it."""
    _one_dtype(left, bias)
    result = mm(left, right) if left.ndim == 2 else bmm(left, right)
    result = result if alpha == 1 else mul(result, alpha)
    return add(result, bias, alpha=beta) if beta else result


def _correlated(signal: Tensor, kernels: Tensor, bias: Tensor | None, steps: Sequence[tuple[int, int]]) -> Tensor:
    """An unpadded convolution by `[groups, outputs, inputs, *taps]`. `steps` are each axis's stride and dilation."""
    (groups, outputs, inputs, *taps), batch, axes = kernels.shape, len(signal), len(steps)
    windows = signal.unflatten(1, (groups, inputs))
    for axis, (size, (stride, dilation)) in enumerate(zip(taps, steps, strict=True)):
        windows = windows.unfold(3 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    places = windows.shape[3 : 3 + axes]
    # [groups, inputs, *taps, batch, *places]
    windows = windows.permute(1, 2, *range(3 + axes, 3 + 2 * axes), 0, *range(3, 3 + axes))
    weights, count = kernels.flatten(2), inputs * math.prod(taps)
    if bias is not None:
        # The bias is one more term, whose other factor is 1.
        weights = torch.cat([weights, bias.reshape(groups, outputs, 1)], dim=2)
    out = signal.new_empty(batch, groups, outputs, *places)
    across = max(1, groups * max(count, outputs) * batch * math.prod(places[:-1]))
    for span in spans(places[-1], max(tile_elements(signal.device), 2 * weights.numel()) // across):
        part = windows[..., span]
        columns = signal.new_empty(groups, weights.shape[2], math.prod(part.shape[2 + axes :]), dtype=torch.float64)
        columns[:, :count].view(part.shape).copy_(part)
        columns[:, count:] = 1
        out[..., span] = product(weights, columns, signal.dtype).unflatten(2, part.shape[2 + axes :]).movedim(2, 0)
    return out.flatten(1, 2)


def _upsampled(
    signal: Tensor, weight: Tensor, bias: Tensor | None, groups: int, stride: int, dilation: int, cuts: tuple[int, int]
) -> Tensor:
    """A transposed convolution is a plain one for each phase of its stride, so its overlaps are in one exact sum."""
    size = dilation * (weight.shape[2] - 1) + 1
    taps, start, stop = -(-size // stride), cuts[0], (signal.shape[2] - 1) * stride + size - cuts[1]
    if stop <= start or not signal.shape[2]:
        raise RuntimeError("the output of a transposed convolution would be empty")
    if taps * stride != weight.shape[2]:
        weight, given = weight.new_zeros(*weight.shape[:2], taps * stride), weight
        weight[..., :size:dilation] = given
    phases = weight.unflatten(2, (taps, stride)).unflatten(0, (groups, -1)).flip(3).permute(0, 2, 4, 1, 3).flatten(1, 2)
    padded = pad(signal, (taps - 1, max(taps - 1, -(-stop // stride) - signal.shape[2])))
    out = _correlated(padded, phases, None if bias is None else bias.repeat_interleave(stride), [(1, 1)])
    return torch.unflatten(out, 1, (-1, stride)).mT.flatten(2)[..., start:stop].contiguous()


def convolution(
    signal: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *kernel_choices: bool,
) -> Tensor:
    _one_dtype(signal, weight, bias)
    axes = weight.ndim - 2
    stride, padding, dilation = (list(each) * (axes // len(each)) for each in (stride, padding, dilation))
    if not transposed:
        padded = pad(signal, [side for each in reversed(padding) for side in (each, each)]) if any(padding) else signal
        return _correlated(padded, weight.unflatten(0, (groups, -1)), bias, list(zip(stride, dilation, strict=True)))
    if axes > 1:
        raise NotShapeFree("when it is transposed along several axes")
    cuts = padding[0], padding[0] - output_padding[0]
    return _upsampled(signal, weight, bias, groups, stride[0], dilation[0], cuts)
