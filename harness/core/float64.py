"""Running a model in float64 although its code asks for float32 here and there."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _wider(value: object) -> object:
    return torch.float64 if value is torch.float32 else value


class Float64(TorchFunctionMode):
    """While it is entered, whatever asks for float32 gets float64."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.float:
            return args[0].double()
        return func(*map(_wider, args), **{name: _wider(value) for name, value in (kwargs or {}).items()})
