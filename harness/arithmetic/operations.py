"""Every aten operation on floats that is known to be shape-free: as it is, or by a rule that takes its place.

Names are without the underscore of an in-place form. An operation that torch composes of others needs no entry.
"""

from collections.abc import Callable
from typing import Any

import torch

from . import layers, pointwise, products, spectra
from .sums import NotShapeFree

Rule = Callable[..., Any]

# These make, move, compare or convert values, and views are like them. None has a rounding that could vary.
_EXACT = """
    empty empty_like empty_strided zeros zeros_like ones ones_like full full_like scalar_tensor eye
    new_empty new_empty_strided new_zeros new_ones new_full fill zero resize set lift_fresh_copy
    clone copy _to_copy _unsafe_view _local_scalar_dense item _pin_memory is_pinned record_stream detach
    cat stack repeat repeat_interleave flip roll tril triu unsafe_split unsafe_split_with_sizes pixel_shuffle
    constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d im2col
    upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d
    embedding index index_select gather take masked_select index_copy index_fill masked_fill masked_scatter
    slice_scatter select_scatter where complex _conj_physical
    eq ne lt le gt ge equal isnan isinf isneginf isposinf isin signbit any all nonzero count_nonzero argmax argmin
    logical_not logical_and logical_or searchsorted bucketize _unique2 _assert_async
    neg sign floor ceil trunc nan_to_num
"""
# What these give depends on their size, by definition. Noise that is drawn for a whole batch is a fault to be found.
_BY_SIZE = """
    linspace logspace hann_window hamming_window blackman_window kaiser_window
    rand rand_like randn randn_like normal uniform bernoulli exponential multinomial
"""
AS_THEY_ARE = frozenset((_EXACT + _BY_SIZE).split())


def _choosing(name: str) -> Rule:
    """Of 0 and -0, a vector loop and its tail choose differently. Adding 0 makes both positive."""

    def choose(*arguments: Any, **options: Any) -> Any:
        chosen = getattr(torch.ops.aten, name)(*arguments, **options)
        return (chosen[0] + 0, chosen[1]) if isinstance(chosen, tuple) else chosen + 0

    return choose


def _round(values: torch.Tensor, *, decimals: int = 0) -> torch.Tensor:
    if decimals:
        raise NotShapeFree("with decimals")
    return values.round() + 0


def _index_put(values: torch.Tensor, indices: Any, new: torch.Tensor, accumulate: bool = False) -> Any:
    if accumulate:
        raise NotShapeFree("when it accumulates")
    return torch.ops.aten.index_put(values, indices, new)


def _scatter(*arguments: Any, reduce: str | None = None) -> Any:
    if reduce:
        raise NotShapeFree("when it accumulates")
    return torch.ops.aten.scatter(*arguments)


def _view(values: torch.Tensor, shape: Any) -> torch.Tensor:
    """Code may count on the layout that a fused kernel leaves, as of attention's heads. A rule's can be another."""
    return values.reshape(shape)


_CHOOSING = ("relu", "hardtanh", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", "max", "min", "amax", "amin")

RULES: dict[str, Rule] = {
    **pointwise.OF_ONE,
    **{name: _choosing(name) for name in _CHOOSING},
    "view.default": _view,
    "round": _round,
    "index_put": _index_put,
    "scatter": _scatter,
    "add": pointwise.add,
    "sub": pointwise.sub,
    "rsub": lambda left, right, alpha=1: pointwise.sub(right, left, alpha),
    "mul": pointwise.mul,
    "div": pointwise.div,
    "addcmul": lambda base, left, right, *, value=1: pointwise.add(base, pointwise.mul(left, right), value),
    "lerp": lambda start, end, weight: pointwise.add(start, pointwise.mul(pointwise.sub(end, start), weight)),
    "_prelu_kernel": lambda values, slope: values.where(values > 0, pointwise.mul(values, slope)),
    "pow": pointwise.power,
    "remainder": pointwise.remainder,
    "fmod": pointwise.fmod,
    "atan2": pointwise.atan2,
    "exp": pointwise.exponential,
    "abs": pointwise.absolute,
    "polar": pointwise.polar,
    "upsample_linear1d.default": pointwise.upsample_linear,
    "glu": pointwise.glu,
    "arange": pointwise.arange,
    "dot": products.dot,
    "mv": products.mv,
    "mm": products.mm,
    "bmm": products.bmm,
    "addmm": products.addmm,
    "baddbmm": products.addmm,
    "convolution": products.convolution,
    "_convolution": products.convolution,
    "_fft_r2c": spectra.real_fft,
    "_fft_c2r": spectra.inverse_real_fft,
    "col2im": spectra.fold,
    "unfold_backward": spectra.unfold_backward,
    "sum": layers.sum_,
    "cumsum": layers.cumsum,
    "mean": layers.mean,
    "var.correction": layers.var,
    "std.correction": layers.std,
    "linalg_vector_norm": layers.vector_norm,
    "norm": layers.vector_norm,
    "_weight_norm": layers.weight_norm,
    "native_layer_norm": layers.layer_norm,
    "native_group_norm": layers.group_norm,
    "batch_norm": layers.batch_norm,
    "rms_norm": layers.rms_norm,
    "_softmax": layers.softmax,
    "_log_softmax": layers.log_softmax,
    "_thnn_fused_gru_cell": layers.gru_cell,
    "_thnn_fused_lstm_cell": layers.lstm_cell,
    "scaled_dot_product_attention": layers.attention,
}
