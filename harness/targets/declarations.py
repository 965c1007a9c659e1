"""The files in which a target declares models of its own, as `models` in its `[tool.seamproof]` names them."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from ...reports.files import read_toml
from ..errors import SeamproofError

PROJECT_FILE = "pyproject.toml"


def model_of(file: str) -> str:
    return Path(file).stem.replace("_", "-")


def project_table(file: Path) -> dict[str, Any]:
    """Its `[tool.seamproof]`, which is empty if there is none."""
    match read_toml(file) if file.is_file() else {}:
        case {"tool": {"seamproof": dict(table)}}:
            return table
        case {"tool": {"seamproof": _}}:
            raise SeamproofError(f"`tool.seamproof` in {file.name} must be a table")
    return {}


def declared_files(root: Path) -> tuple[str, ...]:
    """`root` holds the engine's package."""
    names = project_table(root / PROJECT_FILE).get("models", [])
    names = [names] if isinstance(names, str) else names
    where = f"`models` in the target's {PROJECT_FILE}"
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise SeamproofError(f"{where} must be a list of file names")
    paths = list(dict.fromkeys(map(PurePosixPath, names)))
    for path in paths:
        if path.is_absolute() or ".." in path.parts or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*\.py", path.name):
            raise SeamproofError(f"{where} has {str(path)!r}; name a file in the tree, as in tests/my_tts.py")
    if len({model_of(path.name) for path in paths}) < len(paths):
        raise SeamproofError(f"{where} has two files of one name, which is their check's; rename one")
    if missing := [path for path in paths if not (root / path).is_file()]:
        raise SeamproofError(f"the target has no {missing[0]}, which `models` in its {PROJECT_FILE} names")
    return tuple(str((root / path).resolve()) for path in paths)
