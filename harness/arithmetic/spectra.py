"""Fourier transforms of real signals, and the overlap-add that follows them. The signatures are aten's."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from .sums import NotShapeFree, product, total


@lru_cache(maxsize=4)
def _waves(samples: int, device: torch.device) -> Tensor:
    """`[bins, 2, samples]`: the wave of each bin's real and imaginary part, up to half the sample rate."""
    angles, bins = [2 * math.pi * step / samples for step in range(samples)], torch.arange(samples // 2 + 1)[:, None]
    circle = torch.tensor([[math.cos(each), -math.sin(each)] for each in angles], dtype=torch.float32)
    waves = circle[bins * torch.arange(samples) % samples].mT.contiguous()
    waves[2 * bins[:, 0] % samples == 0, 1] = 0
    return waves.to(device)


def _transformed(values: Tensor, basis: Tensor, samples: int, normalization: int) -> Tensor:
    sums = product(values.reshape(1, -1, values.shape[-1]), basis[None], values.dtype)
    return sums.view(*values.shape[:-1], basis.shape[1]) / (1, math.sqrt(samples), samples)[normalization]


def real_fft(signal: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    if len(dims) > 1 or not onesided:
        raise NotShapeFree("along several axes, or with both sides")
    samples = signal.shape[dims[0]]
    basis = _waves(samples, signal.device).flatten(0, 1).T
    parts = _transformed(signal.movedim(dims[0], -1), basis, samples, normalization)
    return torch.view_as_complex(parts.unflatten(-1, (-1, 2))).movedim(-1, dims[0])


def inverse_real_fft(spectrum: Tensor, dims: Sequence[int], normalization: int, samples: int) -> Tensor:
    if len(dims) > 1:
        raise NotShapeFree("along several axes")
    parts = torch.view_as_real(spectrum.resolve_conj().movedim(dims[0], -1)[..., : samples // 2 + 1]).flatten(-2)
    basis = _waves(samples, parts.device).clone()
    # These bins stand for their mirror images too.
    basis[1 : (samples + 1) // 2] *= 2
    return _transformed(parts, basis.flatten(0, 1), samples, normalization).movedim(-1, dims[0])


def _overlap_add(frames: Tensor, hop: int, samples: int) -> Tensor:
    """`[..., frames, window]` → `[..., samples]`."""
    depth = -(-frames.shape[-1] // hop)
    hops = pad(frames, (0, depth * hop - frames.shape[-1])).split(hop, -1)
    layers = torch.stack([pad(each, (0, 0, late, depth - 1 - late)).flatten(-2) for late, each in enumerate(hops)])
    return pad(total(layers, [0], frames.dtype)[0], (0, samples - layers.shape[-1]))


def fold(
    columns: Tensor,
    size: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    if (size[0], kernel[0], padding[0], dilation[1]) != (1, 1, 0, 1):
        raise NotShapeFree("along any axis but the last, or with dilation")
    added = _overlap_add(columns.unflatten(-2, (-1, kernel[1])).mT, stride[1], size[1] + 2 * padding[1])
    return added[..., None, padding[1] : padding[1] + size[1]].contiguous()


def unfold_backward(frames: Tensor, shape: Sequence[int], dim: int, window: int, hop: int) -> Tensor:
    dim %= len(shape)
    return _overlap_add(frames.movedim(dim, -2), hop, shape[dim]).movedim(-1, dim).contiguous()
