"""The built-in checks: those in each engine's own `checks.py`, and those of two libraries that have one apiece."""

import importlib
from pathlib import Path

from ..checks import Check, Method, seams_of
from .vllm_omni.checks import OFFLINE

_FOLDERS = sorted((file.parent.name for file in Path(__file__).parent.glob("*/checks.py")), reverse=True)

CHECKS: tuple[Check, ...] = (
    *(check for folder in _FOLDERS for check in importlib.import_module(f".{folder}.checks", __package__).CHECKS),
    seams_of("moshi", "mimi", "engines.moshi:seams"),
    Check(
        "qwen3-omni/offline",
        OFFLINE,
        "engines.vllm_omni.models.qwen3_omni.crops:offline",
        (Method("trace", (50, 250, 2000), paths=("eager",)),),
        engines=("transformers",),
    ),
)
