"""An example of every operation that shape-free arithmetic has a rule for.

Each takes `[batch, CHANNELS, time]`, and gives a tensor whose first axis is the batch and whose last is time. A row's
output depends on that row's past alone.
"""

import math
from functools import cache

import torch
from torch.nn import functional

from seamproof.harness.arithmetic.mode import is_shape_free, natively, shape_free
from seamproof.harness.arithmetic.pointwise import LIBRARY
from seamproof.oracles.bits import bits

CHANNELS = C = 36


@cache
def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


def w(x, *shape):
    return noise(*shape).to(x)


def by_time(function):
    return lambda x: function(x.mT).mT


def by_frame(function):
    return lambda x: function(x.mT.flatten(0, 1)).unflatten(0, (len(x), -1)).mT


def causal(x, frames):
    return functional.pad(x, (frames, 0))


def window(x):
    behind = (steps := torch.arange(x.shape[-2], device=x.device))[:, None] - steps
    return (behind >= 0) & (behind < 9)


def attention(x, kv_heads=4, **options):
    heads = x.unflatten(1, (4, -1)).mT
    keys, values = heads[:, :kv_heads].flip(-1), heads[:, :kv_heads].roll(1, -1)
    return functional.scaled_dot_product_attention(heads, keys, values, **options).mT


def eager_attention(x):
    scores = (x.mT @ x / 6).masked_fill(~window(x.mT), torch.finfo(x.dtype).min)
    return (scores.softmax(-1) @ x.mT).mT


def recurrent(kernel, gates, x):
    weights = [w(x, gates * 8, C) / 6, w(x, gates * 8, 8) / 3, w(x, gates * 8), w(x, gates * 8) / 2]
    state = x.new_zeros(1, len(x), 8)
    return kernel(x.mT, (state, state) if gates == 4 else state, weights, True, 1, 0.0, False, False, True)[0].mT


@cache
def encoder(device, dtype):
    with natively(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(C, 2, 24, batch_first=True)
    return layer.to(device, dtype).eval().requires_grad_(False)


def spectrum(x):
    return torch.complex(*x.to(torch.promote_types(x.dtype, torch.float32)).chunk(2, 1))


def fold(x):
    return functional.fold(x, (1, 5 * x.shape[-1] + 11), (1, 18), padding=(0, 1), stride=(1, 5))[..., :-12]


def istft(x):
    window = torch.hamming_window(34, device=x.device, dtype=x.dtype if x.dtype == torch.float64 else None)
    return torch.istft(spectrum(x), 34, 8, window=window, center=False)[..., :-26].to(x.dtype)


def fused_cell(name, gates, x):
    """A step as a GPU takes it. Natively a CPU has no such kernel, and takes the same step in its own way."""
    state, weights = x[:, :8], (w(x, gates * 8, C) / 6, w(x, gates * 8, 8) / 3)
    biases = w(x, gates * 8), w(x, gates * 8) / 2
    if is_shape_free():
        fused = getattr(torch.ops.aten, f"_thnn_fused_{name}")
        return torch.cat(fused(x @ weights[0].T, state @ weights[1].T, state, *biases)[:-1], 1)
    new = getattr(torch, name)(x, (state, state) if gates == 4 else state, *weights, *biases)
    return torch.cat(new, 1) if gates == 4 else new


def positions(x):
    return torch.arange(x.shape[-1], device=x.device)


def signed_zeros(x):
    return x * (x > 1)


_DOMAINS = dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "log1p"), lambda x: x.abs() + 0.1)
_DOMAINS |= dict.fromkeys(("asin", "acos"), lambda x: x.clamp(-1, 1))

OPERATIONS = {
    **{
        name: lambda x, name=name: getattr(torch, name)(_DOMAINS.get(name, torch.clone)(x))
        for name in (*LIBRARY, "rsqrt", "reciprocal", "sigmoid", "round")
    },
    **{name: getattr(functional, name) for name in ("silu", "gelu", "elu", "selu", "softplus", "mish", "leaky_relu")},
    **{name: lambda x, name=name: getattr(signed_zeros(x), name)(1) for name in ("amax", "amin")},
    "gelu by tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "in place, strided": lambda x: x.clone()[:, ::2].tanh_().mul_(0.3),
    "into out": lambda x: torch.sin(x, out=x.new_empty(0)),
    "relu": lambda x: signed_zeros(x).relu(),
    "clamps": lambda x: functional.hardtanh(signed_zeros(x).clamp(0, 2).clamp_min(0).clamp_max(1.5)),
    "maximum": lambda x: signed_zeros(x).maximum(x * 0 * -1).minimum(x.abs()),
    "max": lambda x: x.max(1).values - x.min(1).values,
    "add": lambda x: torch.add(x, x.flip(1), alpha=0.3) + 0.1,
    "sub": lambda x: 0.7 - torch.sub(x, w(x, C, 1), alpha=0.3),
    "mul": lambda x: x * 0.3 * (positions(x) + 257) * w(x, C, 1),
    "div": lambda x: x / 0.3 / w(x, C, 1),
    "addcmul": lambda x: x.addcmul(x.flip(1), x.roll(1, 1), value=0.3),
    "lerp": lambda x: x.lerp(x.flip(1), 0.3),
    "prelu": lambda x: functional.prelu(x, w(x, C)),
    "pow": lambda x: x.pow(2) + x.abs().pow(0.7) + 1.3**x + x.abs() ** x.flip(1).tanh(),
    "remainder": lambda x: x % 0.3 + x.fmod(w(x, C, 1)),
    "atan2": lambda x: x.atan2(x.flip(1)),
    "interpolate": lambda x: functional.interpolate(functional.pad(x, (1, 0)), None, 3, "linear")[..., :-1],
    "transformer": by_time(lambda x: encoder(x.device, x.dtype)(x, ~window(x))),
    "glu": lambda x: functional.glu(x, 1),
    "arange": lambda x: x + torch.arange(0.1, x.shape[-1] * 0.3, 0.3, dtype=x.dtype, device=x.device),
    "index_put": lambda x: x.index_put((torch.arange(len(x), device=x.device), positions(x)[:1]), x.new_ones(())),
    "scatter": lambda x: x.scatter(1, x.argmax(1, keepdim=True), 2.0),
    "dot": lambda x: x[:, 0] * w(x, C).dot(w(x, C).flip(0)),
    "mv": lambda x: (x.mT.flatten(0, 1) @ w(x, C)).view(len(x), -1),
    "mm": by_frame(lambda x: x @ w(x, C, 20)),
    "linear": by_time(lambda x: functional.linear(x, w(x, 20, C), w(x, 20))),
    "addmm": by_frame(lambda x: torch.addmm(w(x, 20), x, w(x, C, 20), beta=0.3, alpha=0.7)),
    "baddbmm": lambda x: torch.baddbmm(w(x, 20, 1), w(x, 20, C).expand(len(x), -1, -1), x),
    "einsum": lambda x: torch.einsum("bct,dc->bdt", x, w(x, 20, C)),
    "conv": lambda x: functional.conv1d(causal(x, 6), w(x, 20, C, 7), w(x, 20)),
    "conv, strided and dilated": lambda x: functional.conv1d(causal(x, 6), w(x, 20, C // 2, 3), None, 2, 0, 3, 2),
    "conv, depthwise": lambda x: functional.conv1d(x, w(x, C, 1, 7), w(x, C), padding=6, groups=C)[..., :-6],
    "conv2d": lambda x: functional.conv2d(causal(x, 2).unflatten(1, (4, 9)), w(x, 5, 4, 3, 3), w(x, 5), (2, 1), (1, 0)),
    "conv, traced": lambda x: torch._convolution(x, w(x, 20, C, 1), None, [1], [0], [1], False, [0], 1, *[False] * 4),
    "transposed": lambda x: functional.conv_transpose1d(x, w(x, C, 20, 8), w(x, 20), 4)[..., :-4],
    "transposed, uneven": lambda x: functional.conv_transpose1d(x, w(x, C, 5, 4), w(x, 10), 3, 1, 2, 2, 2)[..., :-6],
    "complex": lambda x: (spectrum(x).exp() * spectrum(x).conj() * 0.3j + x[:, :1]).abs().to(x.dtype),
    "polar": lambda x: torch.polar(spectrum(x).real, spectrum(x).imag).imag.to(x.dtype),
    "irfft": lambda x: torch.fft.irfft(spectrum(x), 33, 1, "ortho").to(x.dtype),
    "rfft": lambda x: torch.view_as_real(torch.fft.rfft(x.to(spectrum(x).real.dtype), 34, 1)).mT.to(x.dtype),
    "fold": fold,
    "istft": istft,
    "sum": lambda x: x.sum(1),
    "cumsum": lambda x: x.cumsum(-1),
    "mean": lambda x: x.unflatten(1, (4, 9)).mean((1, 2)),
    "var": lambda x: x.var(1) + x.std(1, correction=0),
    "norm": lambda x: functional.normalize(x) * x.norm(1, 1, keepdim=True),
    "weight_norm": lambda x: functional.conv1d(x, torch._weight_norm(w(x, 20, C, 1), w(x, 20, 1, 1))),
    "layer_norm": by_time(lambda x: functional.layer_norm(x, [C], w(x, C), w(x, C) / 2)),
    "group_norm": by_frame(lambda x: functional.group_norm(x, 3, w(x, C), w(x, C) / 2)),
    "batch_norm": lambda x: functional.batch_norm(x, w(x, C), w(x, C).abs() + 1, w(x, C) / 2, w(x, C) / 3),
    "instance_norm": by_frame(lambda x: functional.instance_norm(x.unflatten(1, (2, -1))).flatten(1)),
    "rms_norm": by_time(lambda x: functional.rms_norm(x, [C], w(x, C), 1e-5)),
    "log_softmax": lambda x: x.log_softmax(1),
    "attention, eager": eager_attention,
    "attention, causal": lambda x: attention(x, is_causal=True),
    "attention, in a window": lambda x: attention(x, 2, attn_mask=window(x.mT), enable_gqa=True, scale=0.2),
    "attention, additive": lambda x: attention(x, attn_mask=window(x.mT).to(x).log()),
    "fused gru": by_frame(lambda x: fused_cell("gru_cell", 3, x)),
    "fused lstm": by_frame(lambda x: fused_cell("lstm_cell", 4, x)),
    "gru": lambda x: recurrent(torch.gru, 3, x),
    "lstm": lambda x: recurrent(torch.lstm, 4, x),
}


def moved_bits(operation, signal, row, frames, arithmetic=shape_free):
    """How many elements of a row's prefix differ between the whole batch and that prefix alone."""
    with torch.inference_mode(), arithmetic():
        batched, alone = operation(signal), operation(signal[row : row + 1, :, :frames].clone())
    assert alone.isfinite().all()
    return int((bits(batched[row, ..., : alone.shape[-1]]) != bits(alone)).sum())
