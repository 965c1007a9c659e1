"""Noise that depends on position alone, so that a decoder which samples can be compared with another run of itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import SeamproofError

# A prime, and how far a step along each axis moves in a table of that many draws.
_DRAWS, _STRIDES = 1_048_573, (1, 104_729, 350_377, 611_953, 882_389)


@cache
def _table(normal: bool) -> NDArray[np.float32]:
    random = np.random.RandomState(0)
    return (random.standard_normal if normal else random.random_sample)(_DRAWS).astype(np.float32)


def _fill(tensor: torch.Tensor, *, normal: bool) -> torch.Tensor:
    """The first of several axes is the batch, and every row gets the same."""
    axes = np.ix_(*map(np.arange, tensor.shape[tensor.ndim > 1 :]))
    places = sum(axis * stride for axis, stride in zip(axes, _STRIDES, strict=False))
    return tensor.copy_(torch.as_tensor(_table(normal).take(places, mode="wrap")))


def _drawing(real: Callable[..., torch.Tensor], empty: Callable[..., torch.Tensor], *, normal: bool) -> Any:
    def draw(*arguments: Any, generator: torch.Generator | None = None, **options: Any) -> torch.Tensor:
        if generator is not None:
            return real(*arguments, generator=generator, **options)
        return _fill(empty(*arguments, **options), normal=normal)

    return draw


def _states() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]


@contextmanager
def same_noise() -> Iterator[None]:
    """A draw is the same whatever its row, its padded width and the draws before it. A private generator is left be.

    The functions are replaced, since a torch mode would slow every other operation.
    """
    normal, uniform = partial(_drawing, normal=True), partial(_drawing, normal=False)
    draws = {
        "randn": normal(torch.randn, torch.empty),
        "randn_like": normal(torch.randn_like, torch.empty_like),
        "rand": uniform(torch.rand, torch.empty),
        "rand_like": uniform(torch.rand_like, torch.empty_like),
    }
    in_place = normal(torch.Tensor.normal_, lambda tensor: tensor)
    before = _states()
    with patch.multiple(torch, **draws), patch.object(torch.Tensor, "normal_", in_place):
        yield
    if not all(map(torch.equal, before, _states())):
        raise SeamproofError("the decoder draws noise in a way that seamproof cannot repeat; use torch.randn or rand")
