"""Noise that depends on position alone, so that a decoder which samples can be compared with another run of itself."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import SeamproofError
from ..modes import Mode

# A prime, and how far a step along each axis moves in a table of that many draws.
_DRAWS, _STRIDES = 1_048_573, (1, 104_729, 350_377, 611_953, 882_389)
# Typical draws, which every float type holds exactly.
_LEVEL_NORMAL, _LEVEL_UNIFORM = 0.75, 0.25

Draw = Callable[..., torch.Tensor]


@cache
def _table(normal: bool) -> NDArray[np.float32]:
    random = np.random.RandomState(0)
    return (random.standard_normal if normal else random.random_sample)(_DRAWS).astype(np.float32)


def _fill(tensor: torch.Tensor, *, normal: bool) -> torch.Tensor:
    """The first of several axes is the batch, and every row gets the same."""
    axes = np.ix_(*map(np.arange, tensor.shape[tensor.ndim > 1 :]))
    places = sum(axis * stride for axis, stride in zip(axes, _STRIDES, strict=False))
    return tensor.copy_(torch.as_tensor(_table(normal).take(places % _DRAWS)))


def _fill_level(tensor: torch.Tensor, *, normal: bool) -> torch.Tensor:
    return tensor.fill_(_LEVEL_NORMAL if normal else _LEVEL_UNIFORM)


def _drawing(real: Draw, empty: Draw, fill: Draw) -> Any:
    def draw(*arguments: Any, generator: torch.Generator | None = None, **options: Any) -> torch.Tensor:
        if generator is not None:
            return real(*arguments, generator=generator, **options)
        return fill(empty(*arguments, **options))

    return draw


@contextmanager
def _replacing(fill: Draw) -> Iterator[None]:
    """The functions are replaced, since a torch mode would slow every other operation and miss other threads."""
    normal, uniform = partial(fill, normal=True), partial(fill, normal=False)
    draws = {
        "randn": _drawing(torch.randn, torch.empty, normal),
        "randn_like": _drawing(torch.randn_like, torch.empty_like, normal),
        "rand": _drawing(torch.rand, torch.empty, uniform),
        "rand_like": _drawing(torch.rand_like, torch.empty_like, uniform),
    }
    real = torch.Tensor.normal_

    def in_place(tensor: torch.Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> torch.Tensor:
        return real(tensor, mean, std, generator=generator) if generator else normal(tensor).mul_(std).add_(mean)

    with patch.multiple(torch, **draws), patch.object(torch.Tensor, "normal_", in_place):
        yield


def _states() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]


def draws(run: Callable[[], object]) -> bool:
    """Whether `run` draws from torch's global generator."""
    before = _states()
    run()
    return not all(map(torch.equal, before, _states()))


def noise_by_position() -> AbstractContextManager[None]:
    """As `same_noise`, while layers are built. Their first weights are drawn by other routes."""
    return _replacing(_fill)


@contextmanager
def same_noise() -> Iterator[None]:
    """A draw is the same whatever its row, its padded width and the draws before it. A private generator is left be."""
    before = _states()
    with noise_by_position():
        yield
    if not all(map(torch.equal, before, _states())):
        raise SeamproofError("the decoder draws noise in a way that seamproof cannot repeat; use torch.randn or rand")


def draw_of(func: Any) -> Literal["normal", "uniform"] | None:
    """The distribution that an operation draws noise from, if it does. Dropout's masks are not noise."""
    name = func.overloadpacket.__name__.removesuffix("_like").removesuffix("_")
    return "normal" if name in ("randn", "normal") else "uniform" if name in ("rand", "uniform") else None


class _Level(Mode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kwargs = func(*args, **(kwargs or {})), kwargs or {}
        if not draw_of(func) or kwargs.get("generator") is not None:
            return result
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        if draw_of(func) == "normal":
            return result.fill_(_LEVEL_NORMAL).mul_(given.get("std", 1)).add_(given.get("mean", 0))
        lowest = given.get("from", 0)
        return result.fill_(lowest + _LEVEL_UNIFORM * (given.get("to", 1) - lowest))


@contextmanager
def level_noise(*, by_any_route: bool) -> Iterator[None]:
    """Every position draws the same value, so a window draws just what the one-shot decode does in that place.

    A position in a tensor is not one in the utterance, and nothing says where in that a user's window begins.
    `by_any_route` reaches TorchScript and functions that were imported by name too, and slows every operation.
    """
    with _replacing(_fill_level), _Level() if by_any_route else nullcontext():
        yield
