"""The graph API that the target's wrappers see: real on CUDA, emulated elsewhere, and watched in both cases."""

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._pytree import tree_map_only

from ..errors import SeamproofError
from ..patching import replaced
from .emulation import Recording
from .waiting import refusal

_RealGraph = torch.cuda.CUDAGraph
_real_capture = torch.cuda.graph
_really_capturing = torch.cuda.is_current_stream_capturing

_on_cuda = False
_emulating = False
_pretending = False
_replays = 0
_being_captured: "Graph | None" = None
# For each memory pool that was asked for: the one that was given, and the graphs in it.
_pools: dict[Any, tuple[Any, "WeakSet[Graph]"]] = {}


class Graph:
    """Takes the place of `torch.cuda.CUDAGraph`. Each of `watchers` is entered around every replay."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.inner: Any = _RealGraph(*arguments, **options) if _on_cuda else Recording()
        self.watchers: list[Callable[[], AbstractContextManager[None]]] = []

    def replay(self) -> None:
        global _replays
        _replays += 1
        with ExitStack() as stack:
            for watcher in self.watchers:
                stack.enter_context(watcher())
            self.inner.replay()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def _live_pool(asked: Any, graph: Graph) -> Any:
    """A pool dies with its last graph. A server's graphs never die, but here each sweep's do, so it gets another."""
    given, graphs = _pools.get(asked, (asked, None))
    if not graphs:
        given, graphs = _pools[asked] = (asked if graphs is None else torch.cuda.graph_pool_handle(), WeakSet())
    graphs.add(graph)
    return given


@contextmanager
def _capture_on_cuda(graph: Graph, pool: Any = None, *arguments: Any, **options: Any) -> Iterator[None]:
    """Destroying a graph invalidates a capture that is under way, so garbage waits until this one has ended."""
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        stack.enter_context(_real_capture(graph.inner, pool and _live_pool(pool, graph), *arguments, **options))
        yield


@contextmanager
def _capture(graph: Graph, *arguments: Any, **options: Any) -> Iterator[None]:
    global _being_captured
    recorded = isinstance(graph.inner, Recording)
    with (
        torch.inference_mode() if _emulating else nullcontext(),
        graph.inner.capturing() if recorded else _capture_on_cuda(graph, *arguments, **options),
    ):
        _being_captured = graph
        try:
            yield
        finally:
            _being_captured = None


@contextmanager
def expecting_replay(shape: str | None, counters: Counter[str]) -> Iterator[None]:
    """Count the block's replays. `shape` describes a call that a captured graph fits, so that there must be one."""
    before = _replays
    yield
    counters["graph_replays"] += _replays - before
    if shape and _replays == before:
        raise SeamproofError(
            f"no graph was replayed for {shape}, although a bucket fits; the target went eager in silence, so look "
            "for a capture that failed"
        )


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


class _Stream:
    """On a CPU everything runs in order, so there is nothing to wait for."""

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def wait_stream(self, other: object) -> None:
        pass

    def synchronize(self) -> None:
        torch.cuda.synchronize()


@contextmanager
def _without_a_gpu() -> Iterator[None]:
    with ExitStack() as stack:
        streams = replaced(torch.cuda, Stream=_Stream, current_stream=_Stream, stream=nullcontext, device=nullcontext)
        stack.enter_context(streams)
        if platforms := sys.modules.get("vllm.platforms"):
            # The real vLLM raises when it is asked for a memory pool that it has no device for.
            stack.enter_context(replaced(platforms.current_platform, get_global_graph_pool=lambda: None))
        yield


@contextmanager
def emulating() -> Iterator[None]:
    """In this block graphs are emulated, on a GPU too, and record operations before torch picks their kernels."""
    global _emulating
    before, _emulating = _emulating, True
    try:
        yield
    finally:
        _emulating = before


@contextmanager
def capturing_on(device: torch.device) -> Iterator[Any]:
    """Graphs made in this block are real if `device` is a GPU. Yields the device to give to the target's wrapper."""
    global _on_cuda
    before, _on_cuda = _on_cuda, graph_kind(device) == "real"
    try:
        with nullcontext() if device.type == "cuda" else _without_a_gpu():
            yield device if device.type == "cuda" else _CpuAsCuda("cpu")
    finally:
        _on_cuda = before


class _SeemsOnCuda(torch.Tensor):
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


def across_the_bus(decode: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """For a wrapper that takes only codes that are on a GPU, and whose caller copies its static outputs off it."""

    def emulated(codes: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        outputs = decode(codes.as_subclass(_SeemsOnCuda), *arguments, **options)
        return tree_map_only(torch.Tensor, torch.clone, outputs)

    return decode if device.type == "cuda" else emulated


def graph_kind(device: torch.device) -> str:
    return "real" if device.type == "cuda" and not _emulating else "emulated"


def _only_on_cuda(real: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any, **options: Any) -> None:
        if _being_captured:
            raise refusal("synchronize()")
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
