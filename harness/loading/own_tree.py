"""A target is its own tree: a module of its project comes from there, or is not imported.

The environment may lead anywhere else. The head of a comparison is often installed, or is on `PYTHONPATH`, and the base
would then run the head's code.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from urllib.parse import unquote, urlsplit

from ..targets.trees import SOURCE_FOLDERS, Tree


def _file_of(spec: ModuleSpec | None) -> Path | None:
    """A namespace package has none."""
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


def _put_first(folder: Path) -> None:
    """For the programs that the target starts, which search as Python does."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


class _OwnFirst:
    """Looks for each module in the folders from `scripts` up to the tree's top, the nearest first."""

    def __init__(self, tree: Tree, scripts: Sequence[Path]) -> None:
        self._tree, self._given = tree, set(sys.path)
        self._levels = list(dict.fromkeys(up for each in scripts for up in each.parents if tree.owns(up)))
        self._homes = cache(lambda usual: list(dict.fromkeys(self._homes_like(usual))))

    @cached_property
    def _installed_from(self) -> list[Path]:
        """The folders from which pip has installed a package, by its record of direct URLs."""
        records = (record for entry in self._given for record in Path(entry).glob("*.dist-info/direct_url.json"))
        folders = [Path(unquote(urlsplit(json.loads(each.read_bytes())["url"]).path)) for each in records]
        return [folder / inner for folder in folders if self._tree.copy_holding(folder) for inner in ("", "src")]

    def _homes_like(self, usual: Path | None) -> Iterator[Path]:
        """The tree's folders that may hold a module which the environment has in the folder `usual`."""
        for level in self._levels:
            likes = filter(None, [usual, *self._installed_from])
            ways = [os.path.join(*like.parts[start:]) for like in likes for start in range(1, len(like.parts))]
            for home in (level / way for way in (*ways, "", *SOURCE_FOLDERS)):
                if os.path.isdir(home) and not (home / "__init__.py").exists() and self._tree.owns(home.resolve()):
                    yield home

    def _own(self, name: str, usual: Path | None) -> ModuleSpec | None:
        parts = name.split(".")
        added = [Path(each) for each in sys.path if each not in self._given and self._tree.owns(Path(each).resolve())]
        depth = len(parts) - (usual is None or usual.stem != "__init__")
        homes = [*added, *self._homes(usual.parents[depth] if usual and depth < len(usual.parents) else None)]
        spec = PathFinder.find_spec(name, [str(home.joinpath(*parts[:-1])) for home in homes])
        if (file := _file_of(spec)) and self._tree.other_copy(file):
            return None
        if usual and file and file != usual:
            _put_first(file.parents[len(parts) - (file.stem != "__init__")])
        return spec

    def _asked_by_the_tree(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("importlib", "_frozen_importlib"):
            frame = frame.f_back
        return frame is not None and self._tree.owns(Path(frame.f_code.co_filename))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        package = vars(sys.modules[top]).get("__file__") if top in sys.modules else None
        if top in (*sys.stdlib_module_names, "seamproof") or (package and not self._tree.owns(Path(package))):
            return None
        others = (each for each in sys.meta_path if not isinstance(each, _OwnFirst) and hasattr(each, "find_spec"))
        usual = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        file = _file_of(usual)
        # A library that tries an optional import must not get a folder of the project that happens to have the name.
        if (package and file and self._tree.owns(file)) or not (usual or self._asked_by_the_tree()):
            return usual
        own = self._own(name, file)
        if file and self._tree.other_copy(file):
            if own is None:
                where = f"it is only in another copy of the project, and {self._tree.target.label} runs its own"
                raise ModuleNotFoundError(f"No module named {name!r}: {where}", name=name)
            return own
        return own if _file_of(own) else usual or own


def keep_to(tree: Tree, scripts: Sequence[Path]) -> None:
    """For the rest of the process. `scripts` are the files of the tree that are run, and may import its other files."""
    sys.dont_write_bytecode |= bool(scripts)
    finder = _OwnFirst(tree, scripts)
    for entry in [Path(each).resolve() for each in reversed(sys.path)] if scripts else ():
        if (other := tree.other_copy(entry)) and (own := tree.root / entry.relative_to(other)).is_dir():
            _put_first(own)
    sys.path[:0] = dict.fromkeys(str(script.parent) for script in scripts)
    sys.meta_path.insert(0, finder)
