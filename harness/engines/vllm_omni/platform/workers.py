"""vllm-omni's own GPU workers, started on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from triton.runtime.interpreter import InterpretedFunction
from vllm.v1.worker.worker_base import CompilationTimes
from vllm_omni.worker.gpu_ar_worker import GPUARWorker
from vllm_omni.worker.gpu_generation_worker import GPUGenerationWorker

# A tiny talker's cache holds far more than any schedule in this.
_CACHE_BYTES = 256 << 20
_RUN, _ZEROS = InterpretedFunction.run, torch.zeros


def _run_unless_for_slots(kernel: Any, *arguments: object, **options: object) -> None:
    """Only attention and the prefix cache read where a token's slot is, and finding that is up to half of a step."""
    if "slotmapping" not in kernel.fn.__qualname__.lower().replace("_", ""):
        _RUN(kernel, *arguments, **options)


def _zeros_on_demand(*size: Any, **options: Any) -> torch.Tensor:
    """A cache is asked for as bytes. torch would write each page of it, and numpy leaves them to the kernel."""
    if options.get("dtype") == torch.int8 and len(size) == 1:
        return torch.from_numpy(np.zeros(size[0], np.int8))
    return _ZEROS(*size, **options)


def _alone_in_the_world() -> None:
    """Every process group has one member. Real ones would open sockets, and keep dozens of threads polling them."""
    if not distributed.is_initialized():
        distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
        distributed.new_group = lambda *members, **options: distributed.group.WORLD


class OnCpu:
    """`loading` is entered, with the worker, while each stage loads its model."""

    loading: ClassVar[Callable[[Any], AbstractContextManager[None]]] = lambda worker: nullcontext()
    caches_prefixes: ClassVar[bool] = False

    def init_device(self: Any) -> None:
        _alone_in_the_world()
        OnCpu.caches_prefixes |= bool(self.cache_config.enable_prefix_caching)
        InterpretedFunction.run = _RUN if OnCpu.caches_prefixes else _run_unless_for_slots
        with patch.object(self.device_config, "device_type", "cuda"):
            super().init_device()  # type: ignore[misc]

    def load_model(self, *arguments: Any, **options: Any) -> None:
        with OnCpu.loading(self):
            super().load_model(*arguments, **options)  # type: ignore[misc]

    def determine_available_memory(self) -> int:
        return _CACHE_BYTES

    def initialize_from_config(self, *arguments: Any, **options: Any) -> None:
        with patch.object(torch, "zeros", _zeros_on_demand):
            super().initialize_from_config(*arguments, **options)  # type: ignore[misc]

    def compile_or_warm_up_model(self) -> Any:
        return CompilationTimes(language_model=0.0, encoder=0.0)


class TalkerWorker(OnCpu, GPUARWorker):
    pass


class DecoderWorker(OnCpu, GPUGenerationWorker):
    pass
