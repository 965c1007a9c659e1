"""The inverse Fourier transform and the overlap-add that some vocoders end in. The signatures are aten's."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from .sums import NotShapeFree, product, total


@lru_cache(maxsize=4)
def _inverse_basis(samples: int, device: torch.device) -> Tensor:
    """`[2 * bins, samples]`: the wave of each bin's real and imaginary part, with that of its mirror image."""
    angles, bins = [2 * math.pi * step / samples for step in range(samples)], torch.arange(samples // 2 + 1)[:, None]
    circle = torch.tensor([[math.cos(each), -math.sin(each)] for each in angles], dtype=torch.float32)
    unmirrored = torch.tensor([1.0, 0.0], dtype=torch.float32)
    waves = circle[bins * torch.arange(samples) % samples]
    return (waves * unmirrored.where((2 * bins % samples == 0)[..., None], 2)).mT.flatten(0, 1).to(device)


def inverse_real_fft(spectrum: Tensor, dims: Sequence[int], normalization: int, samples: int) -> Tensor:
    if len(dims) > 1:
        raise NotShapeFree("along several axes")
    parts = torch.view_as_real(spectrum.resolve_conj().movedim(dims[0], -1)[..., : samples // 2 + 1]).flatten(-2)
    waves = product(parts.reshape(1, -1, parts.shape[-1]), _inverse_basis(samples, parts.device)[None], parts.dtype)
    scale = (1, math.sqrt(samples), samples)[normalization]
    return (waves.view(*parts.shape[:-1], samples) / scale).movedim(-1, dims[0])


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
