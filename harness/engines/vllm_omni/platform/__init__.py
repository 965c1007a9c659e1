"""A CPU as out-of-tree hardware for vLLM and vllm-omni. A release's environment names these two as entry points."""


def vllm_platform() -> str:
    return f"{__name__}.cpu.Cpu"


def omni_platform() -> str:
    return f"{__name__}.omni.OmniCpu"


# What keeps the engine on this machine, off any GPU, and away from compilers.
VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TOKENIZERS_PARALLELISM": "false",
    "TORCHDYNAMO_DISABLE": "1",
    "TRITON_INTERPRET": "1",
    # Without it, vLLM opens a socket toward a public address to learn its own.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
}
