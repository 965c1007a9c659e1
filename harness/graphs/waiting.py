"""What a real capture refuses: whatever waits for the device, and any copy between it and the host.

On a CPU the two have the same name. So a tensor is the host's if it was made during the capture with no device, or
with the literal "cpu". Any other device came from the model, and any older tensor is taken to lie on it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.weak import WeakTensorKeyDictionary

_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# In inference mode these are not yet made of the operations that carry those tags.
_UNTAGGED = {"is_nonzero", "nonzero_numpy"}
_FROM_DATA = ("tensor", "as_tensor")
_FACTORIES = ("arange", "linspace", "zeros", "ones", "full", "empty")


def refusal(what: str) -> RuntimeError:
    return RuntimeError(f"{what} is not permitted: the device cannot be read or waited for while a graph is captured")


def _is_the_hosts(device: object) -> bool:
    return device is None or (type(device) is str and device == "cpu")


class Host:
    """Knows the host's tensors. While `paused`, calls are torch's own and not the captured code's."""

    def __init__(self) -> None:
        self._tensors, self.paused = WeakTensorKeyDictionary(), False

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._tensors

    def add(self, tensor: torch.Tensor) -> None:
        self._tensors[tensor] = True

    def _waits(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        name = operation.overloadpacket.__name__
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            indices = [index for index in args[1] if index is not None]
            masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
            # One number assigned under one mask becomes a masked fill.
            fills = name != "index" and len(masks) == len(indices) == 1 and args[2] in self and args[2].numel() == 1
            return not fills and (bool(masks) or any(index in self and index.ndim for index in indices))
        if name == "repeat_interleave":
            return kwargs.get("output_size") is None and isinstance(args[:2][-1], torch.Tensor)
        if name == "one_hot":
            return len(args) == 1 or args[1] < 0
        if name == "copy_":
            return (args[0] in self) != (args[1] in self) and args[1].ndim > 0
        return (name == "where" and len(args) == 1) or name in _UNTAGGED or not _TAGS.isdisjoint(operation.tags)

    def vet(self, operation: Any, args: Any, kwargs: dict[str, Any], given: list[torch.Tensor]) -> bool:
        """Whether the operation runs on the host. Raises for one that a capture refuses."""
        if operation.overloadpacket.__name__ in ("item", "_local_scalar_dense"):
            # Even from what seems the host's: a default device may have put it elsewhere.
            raise refusal("item")
        if operation is torch.ops.aten.lift_fresh.default or (given and all(each in self for each in given)):
            return True
        if self._waits(operation, args, kwargs):
            raise refusal(operation.overloadpacket.__name__)
        return False

    def _reading(self, name: str) -> Callable[..., Any]:
        real = getattr(torch.Tensor, name)

        def read(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
            if not (self.paused or tensor in self):
                raise refusal(f"{name}()")
            return real(tensor, *arguments, **options)

        return read

    def _moving(self) -> Callable[..., Any]:
        real = torch.Tensor.to

        def to(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
            place = options.get("device", arguments[0] if arguments else None)
            if isinstance(place, str | torch.device | torch.Tensor) and not self.paused and tensor.numel():
                to_host = place in self if isinstance(place, torch.Tensor) else _is_the_hosts(place)
                if to_host != (tensor in self):
                    raise refusal("a copy between the host and the device")
            return real(tensor, *arguments, **options)

        return to

    def _making(self, name: str) -> Callable[..., Any]:
        real = getattr(torch, name)

        def make(*arguments: Any, **options: Any) -> Any:
            made, on_host = real(*arguments, **options), _is_the_hosts(options.get("device"))
            if self.paused or (name in _FROM_DATA and arguments and isinstance(arguments[0], torch.Tensor)):
                return made
            if on_host:
                self.add(made)
            elif name in _FROM_DATA and made.numel():
                raise refusal(f"torch.{name}() with a device")
            return made

        return make

    @contextmanager
    def watching(self) -> Iterator[None]:
        """These calls run no operation on a CPU. They are replaced, since a function mode changes which kernels run."""
        methods: dict[str, Any] = {name: self._reading(name) for name in ("tolist", "numpy", "cpu")}
        functions: dict[str, Any] = {name: self._making(name) for name in (*_FROM_DATA, *_FACTORIES)}
        with patch.multiple(torch.Tensor, to=self._moving(), **methods), patch.multiple(torch, **functions):
            yield
