"""Which files are a target's own, and which belong to another copy of its project."""

import os
from dataclasses import dataclass
from pathlib import Path

from .target import Target

OWN_CODE = [Path(__file__).parents[2] / name for name in ("fixtures", "harness", "oracles", "reports", "sweeps")]
# Where, below a project's top, its packages usually lie.
SOURCE_FOLDERS = ("src", "python", "lib")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def _holds_any(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def project_of(adapter: Path) -> Path:
    """The top of its git work tree, or else of its project. A bare folder is known by its layout."""
    for names in ([".git"], _PROJECT_FILES):
        if top := next((each for each in adapter.parents if _holds_any(each, *names)), None):
            return top
    entries = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    copies = [entry.parent if entry.name in SOURCE_FOLDERS else entry for entry in entries]
    for top in adapter.parents[1:]:
        if any(_holds_any(copy, str(adapter.relative_to(top))) for copy in copies):
            return top
    return adapter.parents[adapter.parent.name in ("test", "tests")]


@dataclass(frozen=True)
class Tree:
    target: Target

    @property
    def root(self) -> Path:
        return Path(self.target.root or os.path.dirname(self.target.location))

    def _is_copy(self, folder: Path) -> bool:
        """A copy has the target's adapter file or package in the same place."""
        place = Path(self.target.location).relative_to(self.root)
        telling = len(place.parts) > 1 or _holds_any(folder, ".git", *_PROJECT_FILES)
        alike = telling and _holds_any(folder, str(place)) and not _holds_any(folder, "__init__.py")
        return alike or str(folder) == self.target.work_tree

    def copy_holding(self, path: Path) -> Path | None:
        """The top of the nearest copy of the project around `path`. An environment is no part of a copy."""
        for folder in (path, *path.parents):
            if folder == self.root or self._is_copy(folder):
                return folder
            if folder.name in ("site-packages", "dist-packages"):
                break
        return None

    def owns(self, path: Path) -> bool:
        return path.is_relative_to(self.root) and self.copy_holding(path) == self.root

    def other_copy(self, path: Path) -> Path | None:
        return None if (copy := self.copy_holding(path)) == self.root else copy
