"""The few pieces of vLLM and of what comes with it that must really work when they are absent."""

import logging
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypedDict

import torch
import yaml

from .standins import Partial


def init_logger(name: str) -> logging.Logger:
    """An ordinary logger with vLLM's `*_once` methods."""
    logger = logging.getLogger(name)
    for level in ("debug", "info", "warning"):

        def once(message: str, *arguments: object, _level: str = level, **options: object) -> None:
            if (name, message) not in _logged:
                _logged.add((name, message))
                getattr(logger, _level)(message, *arguments)

        setattr(logger, f"{level}_once", once)
    return logger


_logged: set[tuple[str, str]] = set()


class Prompt(TypedDict, total=False):
    """vLLM's prompt types are dictionaries, and the engine's subclass them."""

    prompt_token_ids: list[int]


@cache
def _graph_pool() -> Any:
    return torch.cuda.graph_pool_handle() if torch.cuda.is_initialized() else None


def _no() -> bool:
    return False


def _load_yaml(path: str | Path) -> Any:
    document = yaml.safe_load(Path(path).read_bytes()) or {}
    if "${" in repr(document):
        raise ValueError("it interpolates a value; install omegaconf")
    return document


class _Config(SimpleNamespace):
    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(**values)


_OTHER_HARDWARE = dict.fromkeys(["is_npu", "is_rocm", "is_xpu", "is_musa", "is_tpu"], _no)
_REGISTRY = "vllm.model_executor.models.registry"
_PROMPT_MODULES = ("vllm.inputs", "vllm.inputs.data", "vllm.inputs.engine", "vllm.inputs.llm")
_PROMPT_TYPES = ("TextPrompt", "TokensPrompt", "EmbedsPrompt", "TokenInputs", "TokensInput")

WORKING: dict[str, object] = {
    # The engine warns when its version and vLLM's differ, unless one of them is unknown.
    "vllm.__version_tuple__": (0, 0),
    "vllm.envs.VLLM_USE_MODELSCOPE": False,
    "vllm.logger.init_logger": init_logger,
    "vllm.platforms.current_platform": Partial(
        "vllm.platforms.current_platform", get_global_graph_pool=_graph_pool, **_OTHER_HARDWARE
    ),
    "vllm_omni.platforms.current_omni_platform": Partial("vllm.platforms.current_platform", **_OTHER_HARDWARE),
    **{f"{module}.{name}": Prompt for module in _PROMPT_MODULES for name in _PROMPT_TYPES},
    f"{_REGISTRY}._VLLM_MODELS": {},
    f"{_REGISTRY}._LazyRegisteredModel": SimpleNamespace,
    f"{_REGISTRY}._ModelRegistry": lambda models: SimpleNamespace(models=models),
    "omegaconf.OmegaConf": Partial("omegaconf.OmegaConf", load=_load_yaml, to_container=lambda plain, resolve: plain),
    "omegaconf.DictConfig": _Config,
    # No model runner is there to set a forward context.
    "vllm.forward_context.is_forward_context_available": lambda: False,
}

# Stood in for even when they are there. The engine's platform layer only detects hardware through vLLM, and the
# module that starts its stages cannot load without vLLM's list of quantisations.
REPLACED = {"vllm", "vllm_omni.platforms", "vllm_omni.engine.stage_init_utils"}

# Code that finds these importable takes hardware branches, so they must be really there or really absent.
NEVER_REPLACED = ("triton", "flash_attn", "torch_npu")
