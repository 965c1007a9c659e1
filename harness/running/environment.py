"""The machine and the library versions that a run used."""

import importlib.metadata
import os
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

_PACKAGES = ("seamproof", "torch", "transformers", "hypothesis", "numpy", "vllm")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _processor() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def describe_environment(**more: object) -> dict[str, Any]:
    packages = {}
    for name in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{_processor()}, {usable_cores()} cores",
        "packages": packages,
        **{name: value for name, value in more.items() if value is not None},
    }
