"""Which floats an engine computes in, and a one-shot decode that rounds as those do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from ..modes import Mode

_SIXTEEN_BITS = (torch.bfloat16, torch.float16)
_LAYERS = re.compile(r"conv(?!ert)|linear$|addmm|attention|gru|lstm|rnn")
_PRODUCTS = re.compile(r"matmul|einsum|mm$|mv$")


def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def _dtypes(values: object) -> set[torch.dtype]:
    return {each.dtype for each in tree_leaves(values) if isinstance(each, torch.Tensor)}.intersection(_SIXTEEN_BITS)


class _ProductTypes(Mode):
    def __init__(self, seen: set[torch.dtype]) -> None:
        super().__init__()
        self._seen = seen

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if _LAYERS.search(_name(func)) or _PRODUCTS.search(_name(func)):
            self._seen |= _dtypes(result)
        return result


@contextmanager
def narrow_products() -> Iterator[set[torch.dtype]]:
    """Gathers the 16-bit types that sums of products come out in. A mere cast computes nothing, and does not count."""
    seen: set[torch.dtype] = set()

    def on_any_thread(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd | nn.RNNBase):
            seen.update(_dtypes(output))

    with nn.modules.module.register_module_forward_hook(on_any_thread), _ProductTypes(seen):
        yield seen


class Rounded(Mode):
    """What each layer takes and gives is rounded to `dtype`, and keeps its own type, so any code runs in it.

    A product with no weight in it is left alone: models keep those of positions out of autocast.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def _round(self, value: object) -> object:
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.to(self._dtype).to(value.dtype) if is_float else value  # type: ignore[attr-defined]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        weighted = _PRODUCTS.search(_name(func)) and any(isinstance(each, nn.Parameter) for each in tree_leaves(args))
        if func._schema.is_mutable or not (weighted or _LAYERS.search(_name(func))):
            return func(*args, **(kwargs or {}))
        return tree_map(self._round, func(*tree_map(self._round, args), **(kwargs or {})))
