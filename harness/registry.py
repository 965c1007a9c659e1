"""The engines and their checks. A folder in `engines/` is named for a package, and its `checks.py` sets `ENGINE`.

Those files are declarations, and import nothing else of the harness. So any layer may read this one.
"""

import importlib
from pathlib import Path

from .checks import Check, Engine

_FOLDERS = sorted((file.parent.name for file in Path(__file__).parent.glob("engines/*/checks.py")), reverse=True)

# By the engine's name on a package index.
PACKAGES = {folder.replace("_", "-"): folder for folder in _FOLDERS}
ENGINES: dict[str, Engine] = {
    name: importlib.import_module(f".engines.{folder}.checks", __package__).ENGINE for name, folder in PACKAGES.items()
}
CHECKS: tuple[Check, ...] = tuple(check for engine in ENGINES.values() for check in engine.checks)
# An engine's name is also the owner that its server gives for its models.
DIALECTS = {name: engine.server for name, engine in ENGINES.items() if engine.server}
DEFAULT_ENGINE = "vllm-omni"
