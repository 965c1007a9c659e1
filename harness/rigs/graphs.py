"""The graph API that the target's wrappers see: real on CUDA, emulated elsewhere, and watched in both cases."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from .emulation import Recording

_RealGraph = torch.cuda.CUDAGraph
_real_capture = torch.cuda.graph
_really_capturing = torch.cuda.is_current_stream_capturing

_on_cuda = False
_pretending = False
_being_captured: "Graph | None" = None


class Graph:
    """Takes the place of `torch.cuda.CUDAGraph`. Each of `watchers` is entered around every replay."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.inner: Any = _RealGraph(*arguments, **options) if _on_cuda else Recording()
        self.watchers: list[Callable[[], AbstractContextManager[None]]] = []

    def replay(self) -> None:
        with ExitStack() as stack:
            for watcher in self.watchers:
                stack.enter_context(watcher())
            self.inner.replay()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


@contextmanager
def _capture(graph: Graph, *arguments: Any, **options: Any) -> Iterator[None]:
    global _being_captured
    emulated = isinstance(graph.inner, Recording)
    with graph.inner if emulated else _real_capture(graph.inner, *arguments, **options):
        _being_captured = graph
        try:
            yield
        finally:
            _being_captured = None


def being_captured() -> Graph | None:
    return _being_captured


def _is_capturing() -> bool:
    return _pretending or _being_captured is not None or (torch.cuda.is_initialized() and _really_capturing())


@contextmanager
def as_if_capturing(pretend: bool = True) -> Iterator[None]:
    """Run eagerly, down the branches that a capture takes.

    transformers builds an explicit attention mask while capturing, which selects another kernel. An eager decode that
    is to match a replay bit for bit has to do the same.
    """
    global _pretending
    before, _pretending = _pretending, pretend
    try:
        yield
    finally:
        _pretending = before


class _CpuAsCuda(str):
    """Tensors made on it are on the CPU, but a wrapper that asks for its type hears "cuda"."""

    type = "cuda"


@contextmanager
def capturing_on(device: torch.device) -> Iterator[Any]:
    """Graphs made in this block are real if `device` is a GPU. Yields the device to give to the target's wrapper."""
    global _on_cuda
    before, _on_cuda = _on_cuda, device.type == "cuda"
    try:
        yield device if _on_cuda else _CpuAsCuda("cpu")
    finally:
        _on_cuda = before


def graph_kind(device: torch.device) -> str:
    return "real" if device.type == "cuda" else "emulated"


def _only_on_cuda(real: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any, **options: Any) -> None:
        if torch.cuda.is_initialized() and not any(isinstance(a, _CpuAsCuda) for a in (*arguments, *options.values())):
            real(*arguments, **options)

    return call


def install() -> None:
    """Call once in a worker, before the target is imported: wrappers import `CUDAGraph` by name."""
    vars(torch.cuda).update(
        CUDAGraph=Graph,
        graph=_capture,
        is_current_stream_capturing=_is_capturing,
        synchronize=_only_on_cuda(torch.cuda.synchronize),
    )
    vars(torch.accelerator).update(synchronize=_only_on_cuda(torch.accelerator.synchronize))
