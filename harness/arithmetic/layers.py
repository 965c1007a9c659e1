"""Reductions, norms and attention, as fixed formulas of exact sums. The signatures are aten's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .pointwise import OF_ONE, floating, log, sqrt, working
from .sums import NotShapeFree, product, running_total, spans, total

Dims = Sequence[int] | None
_QUERIES_AT_ONCE = 256


def _every(values: Tensor, dims: Dims) -> list[int]:
    return list(dims or range(values.ndim))


def _shaped(reduced: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    return reduced if keepdim else reduced.squeeze(_every(reduced, dims))


def _sum(values: Tensor, dims: Dims) -> Tensor:
    return total(values, _every(values, dims), values.dtype)


def _mean(values: Tensor, dims: Dims, less: float = 0) -> Tensor:
    count = math.prod(values.shape[dim] for dim in _every(values, dims) if values.ndim)
    return _sum(values, dims) / max(0, count - less)


def _cast(values: Tensor, dtype: torch.dtype | None) -> Tensor:
    return values.to(floating(dtype or values.dtype))


def sum_(values: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    if dtype and not dtype.is_floating_point:
        return values.sum(_every(values, dims), keepdim, dtype=dtype)
    return _shaped(_sum(_cast(values, dtype), dims), dims, keepdim)


def cumsum(values: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    if dtype and not dtype.is_floating_point:
        return values.cumsum(dim, dtype=dtype)
    values = _cast(values, dtype)
    return running_total(values, dim, values.dtype)


def mean(values: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    values = _cast(values, dtype)
    return _shaped(_mean(working(values), dims), dims, keepdim).to(values.dtype)


def var(values: Tensor, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    centred = working(values) - _mean(working(values), dims)
    spread = _mean(centred * centred, dims, 1 if correction is None else correction)
    return _shaped(spread, dims, keepdim).to(values.dtype)


def std(values: Tensor, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return sqrt(var(working(values), dims, correction=correction, keepdim=keepdim)).to(values.dtype)


def vector_norm(
    values: Tensor, order: float = 2, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    if order not in (1, 2):
        raise NotShapeFree(f"of order {order}")
    wide = working(values := _cast(values, dtype))
    length = _sum(wide.abs(), dims) if order == 1 else sqrt(_sum(wide * wide, dims))
    return _shaped(length, dims, keepdim).to(values.dtype)


def weight_norm(direction: Tensor, gain: Tensor, dim: int = 0) -> Tensor:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    return (working(direction) * (working(gain) / vector_norm(working(direction), 2, others, True))).to(direction.dtype)


def _affine(normed: Tensor, weight: Tensor | None, bias: Tensor | None, trailing_axes: int = 0) -> Tensor:
    spread = (..., *[None] * trailing_axes)
    normed = normed if weight is None else normed * working(weight)[spread]
    return normed if bias is None else normed + working(bias)[spread]


def _standardised(values: Tensor, dims: Dims, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    centre = _mean(wide := working(values), dims)
    centred = wide - centre
    scale = OF_ONE["rsqrt"](_mean(centred * centred, dims) + eps)
    return centred * scale, centre, scale


def layer_norm(
    values: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    normed, centre, scale = _standardised(values, range(-len(shape), 0), eps)
    return _affine(normed, weight, bias).to(values.dtype).contiguous(), centre, scale


def group_norm(
    values: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, _: int, __: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    normed, centre, scale = _standardised(values.reshape(batch, groups, -1), [2], eps)
    normed = _affine(normed.reshape(values.shape), weight, bias, values.ndim - 2)
    return normed.to(values.dtype), centre[..., 0], scale[..., 0]


def batch_norm(
    values: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor | None,
    spread: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Tensor:
    trailing_axes = values.ndim - 2
    if centre is None or spread is None:
        normed = _standardised(values, [0, *range(2, values.ndim)], eps)[0]
    elif training:
        raise NotShapeFree("while it updates its statistics")
    else:
        centred = _affine(working(values), None, -centre, trailing_axes)
        normed = _affine(centred, OF_ONE["rsqrt"](working(spread) + eps), None, trailing_axes)
    return _affine(normed, weight, bias, trailing_axes).to(values.dtype)


def rms_norm(values: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    wide = working(values)
    power = _mean(wide * wide, range(-len(shape), 0)) + (torch.finfo(wide.dtype).eps if eps is None else eps)
    return _affine(wide * OF_ONE["rsqrt"](power), weight, None).to(values.dtype)


def _below_peak(values: Tensor, dim: int) -> Tensor:
    return working(values) - values.amax(dim, keepdim=True) if values.numel() else working(values)


def softmax(values: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    weights = OF_ONE["exp"](_below_peak(values, dim))
    return (weights / _sum(weights, [dim])).to(torch.float32 if half_to_float else values.dtype).contiguous()


def log_softmax(values: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    shifted = _below_peak(values, dim)
    logarithms = shifted - log(_sum(OF_ONE["exp"](shifted), [dim]))
    return logarithms.to(torch.float32 if half_to_float else values.dtype).contiguous()


def gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """What torch fuses on a GPU. The last result, here and in `lstm_cell`, is only for gradients."""
    given = _affine(working(inputs), None, input_bias).chunk(3, 1)
    kept = _affine(working(hidden), None, hidden_bias).chunk(3, 1)
    reset, update = (OF_ONE["sigmoid"](given[gate] + kept[gate]) for gate in (0, 1))
    new = OF_ONE["tanh"](given[2] + reset * kept[2])
    return (new + update * (working(state) - new)).to(state.dtype), state.new_empty(0)


def lstm_cell(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _affine(working(inputs), None, input_bias) + _affine(working(hidden), None, hidden_bias)
    admit, keep, _, emit = OF_ONE["sigmoid"](gates).chunk(4, 1)
    new = keep * working(cell) + admit * OF_ONE["tanh"](gates.chunk(4, 1)[2])
    return (emit * OF_ONE["tanh"](new)).to(cell.dtype), new.to(cell.dtype), cell.new_empty(0)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """A masked key has a weight of exactly 0, so it is as if it were not there. With no key at all, the result is 0."""
    scores = product(query.flatten(0, -3), key.flatten(0, -3).mT, working(query).dtype) * scale
    scores = scores.unflatten(0, query.shape[:-2])
    if mask is not None:
        scores = scores + working(mask) if mask.is_floating_point() else scores.where(mask, -math.inf)
    weights = softmax(scores, -1).masked_fill_(scores.isneginf().all(-1, keepdim=True), 0)
    mixed = product(weights.flatten(0, -3), value.flatten(0, -3), value.dtype)
    return torch.unflatten(mixed, 0, query.shape[:-2])


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p or (is_causal and attn_mask is not None):
        raise NotShapeFree("with dropout, or with two masks")
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("expected query, key and value to have one dtype")
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    queries, keys, mask = query.shape[-2], key.shape[-2], attn_mask
    if is_causal:
        mask = query.new_ones(queries, keys, dtype=torch.bool).tril()
    batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    query, key, value = (each.expand(1, *batch, -1, -1) for each in (query, key, value))
    out = value.new_empty(1, *batch, queries, value.shape[-1])
    # Keys that no query of a block sees are left out, which changes no bit unless 0 times their value is a NaN.
    sparing = queries > _QUERIES_AT_ONCE and bool(value.isfinite().all())
    for block in spans(queries, _QUERIES_AT_ONCE):
        seen = None if mask is None else mask.expand(*mask.shape[:-2], queries, keys)[..., block, :]
        used = slice(None)
        if sparing and seen is not None and not seen.is_floating_point() and seen.any():
            columns = seen.flatten(0, -2).any(0).nonzero()
            used = slice(int(columns[0]), int(columns[-1]) + 1)
        out[..., block, :] = _attend(
            query[..., block, :],
            key[..., used, :],
            value[..., used, :],
            None if seen is None else seen[..., used],
            query.shape[-1] ** -0.5 if scale is None else scale,
        )
    return out[0]
