"""Choosing a device, and making its arithmetic repeatable."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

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


def out_of_memory(error: BaseException) -> SeamproofError | None:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        return SeamproofError("the device ran out of memory; free some, or lower --jobs")
    return None


def _precisions() -> list[Any]:
    """Whatever has an `fp32_precision`, each after those that it inherits from."""
    return [torch.backends, torch.backends.cudnn, *_kernels("cuda"), *_kernels("cpu")]


def _kernels(device_type: str) -> list[Any]:
    backends: Any = torch.backends
    if device_type == "cuda":
        return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


def _set_precisions(values: Sequence[str]) -> None:
    """torch keeps `allow_tf32` apart, and raises when that is read while the two disagree. So both are set."""
    matmul, convolution, cpu_matmul = values[2], values[3], values[5]
    torch.set_float32_matmul_precision("medium" if cpu_matmul == "bf16" else "high" if matmul == "tf32" else "highest")
    torch.backends.cudnn.allow_tf32 = convolution == "tf32"
    for owner, value in zip(_precisions(), values, strict=True):
        owner.fp32_precision = value


def _flags(device: torch.device) -> dict[str, Scalar]:
    flags: dict[str, Scalar] = {"threads": torch.get_num_threads()}
    if device.type == "cuda":
        flags["deterministic"] = torch.are_deterministic_algorithms_enabled()
        reduced = torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
        flags["bf16_reduced_precision_reduction"] = bool(reduced)
    return {**flags, "tf32": any(owner.fp32_precision == "tf32" for owner in _kernels(device.type))}


class Flags(Mapping[str, Scalar]):
    """torch's flags as they are when they are read, since a stage may set them while it loads. Then as they ended."""

    def __init__(self, device: torch.device) -> None:
        self._read = partial(_flags, device)

    def freeze(self) -> None:
        self._read = partial(dict, self._read())

    def __getitem__(self, name: str) -> Scalar:
        return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())


@contextmanager
def repeatable(device: torch.device) -> Iterator[Flags]:
    """Deterministic kernels at full precision, unless the block asks for others. What it sets ends with it."""
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(THREADS)
        # TorchScript fuses a scripted function after its first calls, and the fused kernel rounds in another way.
        restore.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        restore.callback(_set_precisions, [owner.fp32_precision for owner in _precisions()])
        _set_precisions(["none"] * len(_precisions()))
        if device.type == "cuda":
            restore.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = False
            restore.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
        restore.callback((flags := Flags(device)).freeze)
        yield flags
