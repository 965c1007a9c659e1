"""Turning on what the engine runs only on CUDA."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from .internals import named, swap, swapped


def answer_as_on_cuda(name: str) -> None:
    """`name` is a function that says whether a stage's config allows something. It is asked as if on a GPU.

    A release without the function's module has no such path.
    """
    if importlib.util.find_spec(name.partition(":")[0]) is None:
        return
    ask: Callable[..., Any] = named(name)
    platform = named("vllm_omni.platforms:current_omni_platform")

    def on_cuda(vllm_config: Any, *arguments: object, **options: object) -> Any:
        with (
            swapped(platform, "is_cuda", lambda: True),
            swapped(vllm_config.device_config, "device", torch.device("cuda")),
        ):
            return ask(vllm_config, *arguments, **options)

    swap(name, on_cuda)
