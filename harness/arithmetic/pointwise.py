"""Functions of single elements. The signatures are aten's.

A kernel's vector loop and its scalar tail may round differently, so an element's result can depend on where it stands.
Only IEEE's four operations are taken as they are. Every other function is Python's `math` function of that one value,
rounded, or is a fixed formula of those.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .sums import NotShapeFree, narrowed, spans, tile_elements

# A float64 kernel and `math` are each good to a few units in the last place. This allows them 256 between them.
KERNEL_ERROR = 2.0**-44

Operand = Tensor | float
Function = Callable[..., Tensor]


def floating(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        raise NotShapeFree("on complex numbers")
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def working(values: Tensor) -> Tensor:
    """As in torch's own kernels, 16-bit values are computed on in float32, and rounded at the operation's end."""
    return values.to(torch.promote_types(floating(values.dtype), torch.float32))


def _operands(left: Operand, right: Operand) -> tuple[Any, Any, torch.dtype]:
    """torch rounds a tensor to the common dtype unless it has one element. Here only having no axes spares it."""
    dtype = floating(torch.result_type(left, right))
    wide = torch.promote_types(dtype, torch.float32)
    first, second = (
        (each.to(dtype) if each.ndim else each).to(wide) if isinstance(each, Tensor) else each for each in (left, right)
    )
    return first, second, dtype


def _basic(operation: Function, left: Operand, right: Operand) -> Tensor:
    if isinstance(left, Tensor) and isinstance(right, Tensor) and left.dtype == right.dtype == floating(left.dtype):
        return operation(left, right)
    first, second, dtype = _operands(left, right)
    return operation(first, second).to(dtype)


def _complex_parts(left: Operand, right: Operand) -> tuple[Tensor, ...]:
    """Real and imaginary parts, of one operand and then of the other. There are none unless the result is complex."""
    if not (dtype := torch.result_type(left, right)).is_complex:
        return ()
    first, second = (torch.as_tensor(each, dtype=dtype).resolve_conj() for each in (left, right))
    return first.real, first.imag, second.real, second.imag


def mul(left: Operand, right: Operand) -> Tensor:
    if parts := _complex_parts(left, right):
        a, b, c, d = parts
        return torch.complex(a * c - b * d, a * d + b * c)
    return _basic(torch.mul, left, right)


def div(left: Operand, right: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode:
        raise NotShapeFree("with a rounding mode")
    return _basic(torch.div, left, right)


def add(left: Operand, right: Operand, alpha: float = 1) -> Tensor:
    """A kernel may or may not fuse the multiplication by `alpha`, so it is done apart."""
    right = right if alpha == 1 else mul(right, alpha)
    if parts := _complex_parts(left, right):
        a, b, c, d = parts
        return torch.complex(a + c, b + d)
    return _basic(torch.add, left, right)


def sub(left: Operand, right: Operand, alpha: float = 1) -> Tensor:
    return _basic(torch.sub, left, right if alpha == 1 else mul(right, alpha))


def _rounded(kernel: Function, scalar: Callable[..., float], *operands: Tensor) -> Tensor:
    """`scalar` of each element, rounded. The fast `kernel` answers wherever its error could not change the rounding."""
    dtype, near = operands[0].dtype, kernel(*(each.double() for each in operands))
    low, high = narrowed(near * (1 - KERNEL_ERROR), dtype), narrowed(near * (1 + KERNEL_ERROR), dtype)
    if not torch.equal(low, high):
        doubtful = (low != high) & ~near.isnan()
        values = zip(*(each.expand_as(near)[doubtful].tolist() for each in operands), strict=True)
        low[doubtful] = narrowed(near.new_tensor([scalar(*each) for each in values]), dtype)
    return low.add_(0)


LIBRARY: dict[str, Function] = {
    name: partial(_rounded, getattr(torch, name), getattr(math, name))
    for name in (
        *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    )
}
sqrt, exp, expm1, log, log1p, erfc = (LIBRARY[name] for name in ("sqrt", "exp", "expm1", "log", "log1p", "erfc"))


def _of_two(kernel: Function, scalar: Callable[..., float], left: Operand, right: Operand) -> Tensor:
    first, second, dtype = _operands(left, right)
    like = max((each for each in (first, second) if isinstance(each, Tensor)), key=Tensor.dim)
    both = (torch.as_tensor(each, dtype=like.dtype, device=like.device) for each in (first, second))
    return _rounded(kernel, scalar, *both).to(dtype)


atan2 = partial(_of_two, torch.atan2, math.atan2)


def _exact_remainder(operation: Function, left: Operand, right: Operand) -> Tensor:
    """A remainder has no error, but for the one IEEE addition that gives it the divisor's sign."""
    first, second, dtype = _operands(left, right)
    return narrowed(operation(*(x.double() if isinstance(x, Tensor) else x for x in (first, second))), dtype) + 0


remainder, fmod = partial(_exact_remainder, torch.remainder), partial(_exact_remainder, torch.fmod)


def power(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(base, Tensor) and not isinstance(exponent, Tensor) and exponent == 2:
        return mul(base, base).to(torch.result_type(base, exponent))
    return _of_two(torch.pow, math.pow, base, exponent)


def _sigmoid(x: Tensor) -> Tensor:
    return torch.ones_like(x) / (exp(-x) + 1)


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return (x.clamp(min=0) + expm1(x.clamp(max=0) * input_scale) * alpha) * scale


def _leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return x.where(x > 0, x * negative_slope)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return x.where(x * beta > threshold, log1p(exp(x * beta)) / beta)


def _elementwise(formula: Function) -> Function:
    def apply(values: Tensor, *arguments: Any, **options: Any) -> Tensor:
        # The result is laid out as torch's would be, so that a later `view` of it works where it did.
        out = torch.empty_like(values, dtype=floating(values.dtype))
        given = values if values.stride() == out.stride() else torch.empty_like(values).copy_(values)
        source, target = (each.as_strided([each.numel()], [1]) for each in (given, out))
        for span in spans(len(source), tile_elements(values.device) // 4):
            target[span] = formula(working(source[span]), *arguments, **options)
        return out

    return apply


_FORMULAS: dict[str, Function] = {
    **LIBRARY,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "rsqrt": lambda x: torch.ones_like(x) / sqrt(x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "elu": _elu,
    "softplus": _softplus,
    "mish": lambda x: x * LIBRARY["tanh"](_softplus(x)),
    "leaky_relu": _leaky_relu,
}
OF_ONE = {name: _elementwise(formula) for name, formula in _FORMULAS.items()}


def polar(length: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(length * OF_ONE["cos"](angle), length * OF_ONE["sin"](angle))


def exponential(values: Tensor) -> Tensor:
    return polar(OF_ONE["exp"](values.real), values.imag) if values.is_complex() else OF_ONE["exp"](values)


def absolute(values: Tensor) -> Tensor:
    if not values.is_complex():
        return values.abs()
    return OF_ONE["sqrt"](values.real * values.real + values.imag * values.imag)


def glu(values: Tensor, dim: int = -1) -> Tensor:
    signal, gate = values.chunk(2, dim)
    return mul(signal, OF_ONE["sigmoid"](gate))


def upsample_linear(values: Tensor, size: Sequence[int], align_corners: bool, factor: float | None = None) -> Tensor:
    given, places = values.shape[-1], torch.arange(size[0], device=values.device).double()
    if align_corners:
        places = places * ((given - 1) / max(1, size[0] - 1))
    else:
        places = ((places + 0.5) * (1 / factor if factor else given / size[0]) - 0.5).clamp(min=0)
    wide, before = working(values), places.long().clamp(max=given - 1)
    share = (places - before).to(wide.dtype)
    mixed = wide[..., before] * (1 - share) + wide[..., (before + 1).clamp(max=given - 1)] * share
    return narrowed(mixed, values.dtype).contiguous()


def arange(*bounds: float, **options: Any) -> Tensor:
    """torch counts from the start of each vector, so an element depends on how near it is to the end."""
    start, step = bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1
    like = torch.arange(*bounds, **options)
    return narrowed(torch.arange(len(like), device=like.device).double() * step + start, like.dtype)
