"""vLLM's CPU platform, less all that needs compiled code, and less all that would change the path under test."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import Platform, PlatformEnum

_BLOCK_TOKENS = 128


class Cpu(CpuPlatform):
    # `is_cpu()` leads to compiled operations.
    _enum = PlatformEnum.OOT

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        """The stock hook turns async scheduling off, and moves the worker to a process of its own."""
        from vllm.config import CompilationMode, CUDAGraphMode

        compilation, cache = vllm_config.compilation_config, vllm_config.cache_config
        compilation.mode, compilation.cudagraph_mode = CompilationMode.NONE, CUDAGraphMode.NONE
        compilation.custom_ops, compilation.cudagraph_capture_sizes = ["none"], []
        compilation.max_cudagraph_capture_size = 0
        cache.block_size = cache.block_size if cache.user_specified_block_size else _BLOCK_TOKENS
        vllm_config.kernel_config.enable_jit_warmup = False

    @classmethod
    def get_attn_backend_cls(cls, *arguments: object, **options: object) -> str:
        return f"{__package__}.attention.Backend"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return str(Platform.get_device_communicator_cls())

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def opaque_attention_op(cls) -> bool:
        return False

    @classmethod
    def inference_mode(cls) -> Any:
        return Platform.inference_mode()

    @classmethod
    def get_current_memory_usage(cls, device: object = None) -> float:
        return 0

    @classmethod
    def get_global_graph_pool(cls) -> None:
        return None

    @classmethod
    def check_if_supports_dtype(cls, dtype: object) -> None:
        pass
