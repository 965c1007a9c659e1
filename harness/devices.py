"""Choosing a device, and making its arithmetic repeatable."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ..reports.model import Scalar
from .errors import SeamproofError

# Bits depend on the thread count, so it is the same however many jobs run.
THREADS = 1


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SeamproofError("this run needs a CUDA GPU and torch finds none; pass --device cpu to run without one")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise SeamproofError(f"there is no {name}; the GPUs are cuda:0 to cuda:{torch.cuda.device_count() - 1}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def repeatable(device: torch.device) -> Iterator[dict[str, Scalar]]:
    """Deterministic kernels at full precision until the block ends. Yields the flags as torch then reports them."""
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(THREADS)
        # TorchScript fuses a scripted function after its first calls, and the fused kernel rounds in another way.
        restore.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        flags: dict[str, Scalar] = {"threads": torch.get_num_threads()}
        if device.type == "cuda":
            matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
            for owner, name in ((matmul, "allow_tf32"), (cudnn, "allow_tf32"), (cudnn, "benchmark")):
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
            restore.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
            flags |= {
                "deterministic": torch.are_deterministic_algorithms_enabled(),
                "bf16_reduced_precision_reduction": bool(matmul.allow_bf16_reduced_precision_reduction),
            }
        tf32 = device.type == "cuda" and (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
        yield {**flags, "tf32": bool(tf32)}
