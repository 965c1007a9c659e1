"""The engines and their checks. A folder here is named for an engine's package, and its `checks.py` sets `ENGINE`."""

import importlib
from pathlib import Path

from ..checks import Check, Engine

_FOLDERS = sorted((file.parent.name for file in Path(__file__).parent.glob("*/checks.py")), reverse=True)

# By the engine's name on a package index.
PACKAGES = {folder.replace("_", "-"): folder for folder in _FOLDERS}
ENGINES: dict[str, Engine] = {
    name: importlib.import_module(f".{folder}.checks", __package__).ENGINE for name, folder in PACKAGES.items()
}
CHECKS: tuple[Check, ...] = tuple(check for engine in ENGINES.values() for check in engine.checks)
