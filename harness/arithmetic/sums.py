"""Sums and matrix products that are the exact value, rounded. No order of adding, and no zero term, changes that.

Each is first computed in float64, in whatever order the kernel likes, with a bound on the error that holds for every
order. Rounding is monotone, so where both ends of that interval round alike, the exact value does too. The few others
are settled from their terms.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

# A little over float64's unit roundoff, which covers the rounding of the bounds themselves.
_ROUNDOFF = 1.001 * 2.0**-53
_EXPONENT_BITS = 0x7FF << 52


class NotShapeFree(Exception):
    """A known operation was given something that its rule does not cover. The message says what."""


def tile_elements(device: torch.device) -> int:
    """How much to work on at once: on a CPU, about what stays in its cache. It changes no result."""
    return 1 << (17 if device.type == "cpu" else 25)


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + max(1, step)) for start in range(0, length, max(1, step)))


def narrowed(wide: Tensor, dtype: torch.dtype) -> Tensor:
    """Always by way of float32, since kernels differ in whether they go straight to 16 bits."""
    return wide if dtype == torch.float64 else wide.float().to(dtype)


def _settled(terms: Tensor, dtype: torch.dtype) -> Tensor:
    """The rounded exact sum of each row of float64 `terms`."""
    count = terms.shape[1]
    # Adding and taking away a power of two above every partial sum leaves parts so coarse that they add without error.
    above = terms.abs().amax(1, keepdim=True) * 2.0 ** (count.bit_length() + 2)
    above = (above.view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
    coarse = (terms + above).sub_(above)
    fine = terms - coarse
    most, rest = coarse.sum(1), fine.sum(1)
    slack = fine.abs_().sum(1) * ((count + 4) * _ROUNDOFF)
    low, high = narrowed(most + (rest - slack), dtype), narrowed(most + (rest + slack), dtype)
    if len(left := (low != high).nonzero()[:, 0]):
        # With an infinity or a NaN among the terms, every order gives the same.
        sums = [math.fsum(row) if math.isfinite(sum(row)) else sum(row) for row in terms[left].tolist()]
        low[left] = narrowed(terms.new_tensor(sums), dtype)
    return low


def _doubts(low: Tensor, high: Tensor, terms: int) -> Iterator[Sequence[Tensor]]:
    """The indices at which an interval's ends were rounded apart, in lots of a bearable size."""
    places = (low != high).nonzero()
    return (places[lot].unbind(1) for lot in spans(len(places), tile_elements(low.device) // terms))


def total(values: Tensor, dims: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The sum over `dims`, which stay with a size of 1."""
    dims = sorted(dim % values.ndim for dim in dims) if values.ndim else []
    shape = [1 if dim in dims else size for dim, size in enumerate(values.shape)]
    count = math.prod(values.shape[dim] for dim in dims)
    out = values.new_zeros(math.prod(shape), dtype=dtype)
    rows = values.movedim(dims, list(range(-len(dims), 0))).reshape(len(out), count)
    for span in spans(len(out) if count else 0, tile_elements(values.device) // max(1, count)):
        terms = rows[span].double()
        near, slack = terms.sum(1), terms.abs().sum(1) * ((count + 4) * _ROUNDOFF)
        low = narrowed(near - slack, dtype)
        for (row,) in _doubts(low, narrowed(near + slack, dtype), count):
            low[row] = _settled(terms[row], dtype)
        # Adding 0 makes every zero positive.
        out[span] = low + 0
    return out.view(shape)


def running_total(values: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    if not values.numel():
        return values.to(dtype, copy=True)
    moved = torch.atleast_1d(values).movedim(dim, -1)
    terms = moved.reshape(-1, count := moved.shape[-1]).double()
    near, slack = terms.cumsum(1), terms.abs().cumsum(1) * ((count + 4) * _ROUNDOFF)
    low, positions = narrowed(near - slack, dtype), torch.arange(count, device=values.device)
    for row, last in _doubts(low, narrowed(near + slack, dtype), count):
        low[row, last] = _settled(terms[row].where(positions <= last[:, None], 0), dtype)
    return (low + 0).view(moved.shape).movedim(-1, dim).reshape(values.shape).contiguous()


def _with_lengths(vectors: Tensor) -> tuple[Tensor, Tensor]:
    wide = vectors.double()
    return wide, (wide * wide).sum(2).sqrt_()


def _dots(rows: tuple[Tensor, Tensor], columns: tuple[Tensor, Tensor], dtype: torch.dtype) -> Tensor:
    (left, left_lengths), (right, right_lengths) = rows, columns
    count, near = left.shape[2], torch.bmm(left, right.mT)
    # The product of two vectors' lengths bounds the sum of their terms' sizes.
    lengths, slack = (left_lengths[:, :, None], right_lengths[:, None, :]), (count + 4) * _ROUNDOFF
    low = narrowed(near.addcmul(*lengths, value=-slack), dtype)
    for group, row, column in _doubts(low, narrowed(near.addcmul_(*lengths, value=slack), dtype), count):
        low[group, row, column] = _settled(left[group, row].mul_(right[group, column]), dtype)
    return low.add_(0)


def product(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """`[groups, rows, terms] @ [groups, terms, columns]`. The values have 24 bits at most, so each term is exact."""
    if dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise NotShapeFree(f"in {str(dtype).removeprefix('torch.')}")
    (groups, rows, count), columns, right = left.shape, right.shape[2], right.mT
    if right.shape != (groups, columns, count):
        raise RuntimeError(f"shapes {list(left.shape)} and {list(right.mT.shape)} cannot be multiplied")
    if not groups * rows * columns * count:
        return left.new_zeros(groups, rows, columns, dtype=dtype)
    # The smaller operand is widened once, and the larger in slices that are still thick enough for a fast kernel.
    step = max(128, tile_elements(left.device) // (groups * max(count, min(rows, columns))))
    if rows <= columns:
        whole = _with_lengths(left)
        parts = [_dots(whole, _with_lengths(right[:, span]), dtype) for span in spans(columns, step)]
    else:
        whole = _with_lengths(right)
        parts = [_dots(_with_lengths(left[:, span]), whole, dtype) for span in spans(rows, step)]
    return torch.cat(parts, dim=2 if rows <= columns else 1) if parts[1:] else parts[0]
