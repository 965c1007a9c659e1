"""The files in which a target declares models of its own, as `models` in its `[tool.seamproof]` names them."""

import re
from pathlib import Path, PurePosixPath

from ...reports.files import read_toml
from ..errors import SeamproofError

PROJECT_FILE = "pyproject.toml"


def model_of(file: str) -> str:
    return Path(file).stem.replace("_", "-")


def declared_names(root: Path) -> list[str]:
    """As paths from `root`, which holds the engine's package."""
    tools = read_toml(root / PROJECT_FILE).get("tool") if (root / PROJECT_FILE).is_file() else None
    table = tools.get("seamproof") if isinstance(tools, dict) else None
    names = table.get("models", []) if isinstance(table, dict) else []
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
    return list(map(str, paths))


def declared_files(root: Path) -> tuple[str, ...]:
    names = declared_names(root)
    if missing := [name for name in names if not (root / name).is_file()]:
        raise SeamproofError(f"the target has no {missing[0]}, which `models` in its {PROJECT_FILE} names")
    return tuple(str((root / name).resolve()) for name in names)
