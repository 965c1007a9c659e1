"""What torch is asked about a GPU, answered for a CPU."""

import importlib.metadata
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from ....core.blame import Incomplete
from ..engine.internals import named, swap

MEMORY_BYTES = 80 << 30


def import_vision_and_audio() -> None:
    """vLLM imports both. Their builds on the index are for CUDA's torch, and work without their compiled parts."""
    with patch.object(torch.library, "register_fake", lambda *arguments, **options: lambda function: function):
        importlib.import_module("torchvision")
    # torchaudio goes without its library if it finds no file of that name.
    with patch.object(Path, "glob", lambda folder, pattern: []):
        importlib.import_module("torchaudio")


class _Done(Incomplete):
    """A stream or an event. On a CPU everything runs in order, so there is never anything to wait for."""

    device = torch.device("cpu")

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def __enter__(self) -> "_Done":
        return self

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def query(self) -> bool:
        return True

    def _nothing(self, *arguments: object, **options: object) -> None:
        pass

    __exit__ = record = synchronize = wait = wait_event = wait_stream = record_event = _nothing


def _unpinned(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(make)
    def unpinned(*arguments: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
        return make(*arguments, **options)

    return unpinned


def answer_for_a_gpu() -> None:
    """For the rest of the process."""
    importlib.import_module("vllm.v1.worker.cpu.shm")
    nothing = _Done()._nothing
    vars(torch).update({name: _unpinned(getattr(torch, name)) for name in ("empty", "zeros")}, Event=_Done)
    vars(torch.cuda).update(
        dict.fromkeys(["Event", "Stream", "stream", "current_stream", "default_stream", "device"], _Done),
        set_device=nothing,
        graph_pool_handle=nothing,
    )
    torch.Tensor.record_stream = nothing  # type: ignore[method-assign]
    vars(torch.accelerator).update(
        **dict.fromkeys(["set_device_index", "reset_peak_memory_stats"], nothing),
        **dict.fromkeys(["memory_reserved", "memory_allocated", "max_memory_allocated"], lambda device=None: 0),
        device_count=lambda: 1,
        memory_stats=lambda device=None: {},
        get_memory_info=lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
    )


def hasten_interpreter() -> None:
    """For the rest of the process. Triton's interpreter would prepare its language anew for every call of a kernel."""
    from triton.runtime import interpreter

    prepare, kept, prepared = interpreter._patch_lang, SimpleNamespace(restore=lambda: None), set()

    def once(kernel: Any) -> object:
        if kernel.__module__ not in prepared:
            prepared.add(kernel.__module__)
            prepare(kernel)
        return kept

    interpreter._patch_lang = once
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    # The arguments are on the CPU already.
    interpreter.GridExecutor._init_args_hst = lambda executor, arguments, options: (arguments, options)
    interpreter.GridExecutor._restore_args_dev = lambda *given: None


def prepare_process(users_tree: Path | None, *, unix_sockets: bool = True) -> None:
    """Before vLLM is imported. Bytecode is kept for the environment's packages, and never in a user's tree."""
    write = SourceFileLoader.set_data

    def write_elsewhere(loader: SourceFileLoader, path: str, *arguments: Any, **options: Any) -> None:
        if not (users_tree and Path(path).is_relative_to(users_tree.parent)) or path.startswith(sys.prefix):
            write(loader, path, *arguments, **options)

    SourceFileLoader.set_data = write_elsewhere  # type: ignore[method-assign, assignment]
    # The path of a socket must be short, and the temporary folder's may not be.
    os.environ["VLLM_RPC_BASE_PATH"] = f"/proc/self/fd/{os.open(tempfile.gettempdir(), os.O_RDONLY)}"
    # Each stage asks several times as it starts, and each answer would read a file of every package.
    vars(importlib.metadata)["entry_points"] = importlib.metadata.entry_points().select
    # torch notes where each custom operation was defined, and searches all modules for that.
    vars(torch._library.utils)["get_source"] = lambda stacklevel: "vllm"
    import_vision_and_audio()
    answer_for_a_gpu()
    if not unix_sockets:
        ports = named("vllm.utils.network_utils:get_open_port")
        swap("vllm.utils.network_utils:get_open_zmq_ipc_path", lambda: f"tcp://127.0.0.1:{ports()}")
