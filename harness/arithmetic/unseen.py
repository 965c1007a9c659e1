"""Work that a dispatch mode would not see: other threads, and on a GPU, graphs and Triton. It is avoided or refused."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from ..graphs import capture as graphs
from .mode import is_shape_free, is_watched, refuse


@contextmanager
def _without_triton() -> Iterator[None]:
    from triton.runtime.jit import JITFunction

    def run(kernel: object, *arguments: object, launch: object = JITFunction.run, **options: object) -> object:
        if is_shape_free():
            refuse(f"the Triton kernel {getattr(kernel, '__name__', '')}")
        assert callable(launch)
        return launch(kernel, *arguments, **options)

    with patch.object(JITFunction, "run", run):
        yield


@contextmanager
def nothing_unseen(device: torch.device) -> Iterator[None]:
    """Graphs are emulated, since settling a rounding reads values back, which a real capture forbids."""

    def require_this_thread(layer: torch.nn.Module, inputs: object) -> None:
        if is_shape_free() and not is_watched():
            refuse(f"{type(layer).__name__}, which runs on another thread,")

    with ExitStack() as stack:
        stack.enter_context(register_module_forward_pre_hook(require_this_thread))
        stack.enter_context(graphs.emulating())

        def take_the_torch_path(layer: torch.nn.Module, inputs: object) -> None:
            # This is how vllm-omni's Snake activations note that there is no Triton.
            for owner in type(layer).__mro__:
                if vars(owner).get("_triton_kernel", False) is not False:
                    stack.enter_context(patch.object(owner, "_triton_kernel", False))

        if device.type == "cuda":
            stack.enter_context(register_module_forward_pre_hook(take_the_torch_path))
            if find_spec("triton"):
                stack.enter_context(_without_triton())
        yield
