"""The same CPU for vllm-omni, which runs its own GPU workers on it."""

import torch
from vllm_omni.platforms.interface import OmniPlatform, OmniPlatformEnum

from .cpu import Cpu
from .devices import MEMORY_BYTES


class OmniCpu(OmniPlatform, Cpu):
    _omni_enum = OmniPlatformEnum.OOT
    # It picks the section of a deploy file's `platforms` that applies, and users run CUDA's.
    device_name = "cuda"

    @classmethod
    def get_omni_ar_worker_cls(cls) -> str:
        return f"{__package__}.workers.TalkerWorker"

    @classmethod
    def get_omni_generation_worker_cls(cls) -> str:
        return f"{__package__}.workers.DecoderWorker"

    @classmethod
    def get_default_stage_config_path(cls) -> str:
        return "vllm_omni/deploy"

    @classmethod
    def get_diffusion_attn_backend_cls(cls, *arguments: object, **options: object) -> str:
        """Flow-matching decoders ask. It is torch's own attention, which the engine lets only a GPU reach."""
        from vllm_omni.diffusion.attention.backends import sdpa

        sdpa.SDPAImpl.forward = sdpa.SDPAImpl.forward_cuda
        return f"{sdpa.__name__}.{sdpa.SDPABackend.__name__}"

    @classmethod
    def supports_torch_inductor(cls) -> bool:
        return False

    @classmethod
    def get_torch_device(cls, local_rank: int | None = None) -> torch.device:
        return torch.device("cpu")

    @classmethod
    def get_device_count(cls) -> int:
        return 1

    @classmethod
    def get_device_version(cls) -> None:
        return None

    @classmethod
    def synchronize(cls) -> None:
        pass

    @classmethod
    def get_free_memory(cls, device: object = None) -> int:
        return MEMORY_BYTES

    @classmethod
    def get_device_memory(cls, device: object = None) -> tuple[int, int]:
        return MEMORY_BYTES, MEMORY_BYTES

    @classmethod
    def set_device_control_env_var(cls, devices: object) -> None:
        pass
