"""What a result can depend on, named so that a tree at another path, or on another machine, can be held against it.

A worker notes each need's state when it is first met. The command asks for the same states again before it reuses.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import all_suffixes
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import msgspec

from ...reports.files import sha256_of
from ...reports.store import RESULT
from ..targets.archives import SEAL

# Past this size a file goes by its inode and its times, of which the time of change cannot be set back.
_MAX_HASHED_BYTES = 256 << 20
_MODULE_FORMS = ["", *all_suffixes(), *(f"/__init__{suffix}" for suffix in all_suffixes())]
# Python is what reads these, so it is known which were read.
_TEXT = (".py", ".pyi", ".yaml", ".yml", ".toml", ".md", ".rst")
_MAX_FILES = 50_000

Kind = Literal["file", "presence", "listing", "module", "data", "variable", "doubt"]
TARGET, CURRENT, WEIGHTS, ROOT = "target", "current", "weights", "root"


class Need(NamedTuple):
    """A `file` was read or looked for, and of a `presence` it was only asked what is there. A `listing` is a folder's
    names, and a `module` was looked for in a folder. `data` is every file under an anchor that is not source or text.

    Their `name` is a quoted path from the folder called `anchor`. A `variable` is one of the environment's, or with no
    name the list of them all. A `doubt` says what could not be watched, and is never met again.
    """

    kind: Kind
    anchor: str
    name: str

    @property
    def change(self) -> str:
        if self.kind == "doubt":
            return self.name
        if self.kind == "variable":
            return f"the variable {self.name} differs" if self.name else "the environment's variables differ"
        if self.kind == "data":
            return f"a data file of the {self.anchor.strip()} differs"
        name = os.fsdecode(unquote_to_bytes(self.name))
        return f"the names in {name}/ differ" if self.kind == "listing" else f"{name} differs"


Needs = list[tuple[Need, str]]
"""Each with the state in which it was found."""


class Places(msgspec.Struct, frozen=True):
    """`anchors` are the folders from which paths count. What lies in `libraries` is told by versions instead.

    `root` is the folder that is the target's own: its tree, or else just its `package`.
    """

    anchors: dict[str, str]
    libraries: tuple[str, ...]
    package: str
    root: str

    @property
    def elsewhere(self) -> str:
        """The anchor of a path that is under no other. Only a target at this very place has it."""
        return f"beside {digest([self.anchors[TARGET]])}"

    def need(self, kind: Kind, anchor: str, path: str) -> Need:
        return Need(kind, anchor, quote(os.fsencode(os.path.relpath(path, self._folder(anchor)))))

    def path(self, need: Need) -> str | None:
        if need.anchor not in (*self.anchors, self.elsewhere, ROOT):
            return None
        return os.path.normpath(os.path.join(self._folder(need.anchor), os.fsdecode(unquote_to_bytes(need.name))))

    def _folder(self, anchor: str) -> str:
        return "/" if anchor == ROOT else self.anchors[TARGET if anchor == self.elsewhere else anchor]


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:32]


def within(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def _files(folder: str, package: str) -> Iterator[str]:
    """Beside the package, tools' folders, environments, other work trees and runs are left out."""
    seen = set()
    for parent, inner, names in os.walk(folder, followlinks=True):
        marked = {".git", "pyvenv.cfg", "conda-meta", RESULT} & {*inner, *names} or "/." in parent[len(folder) :]
        aside = (marked or parent.endswith("-info")) and parent != folder and not within(parent, package)
        if aside or parent.endswith("/__pycache__") or (real := os.path.realpath(parent)) in seen:
            inner.clear()
        else:
            seen.add(real)
            inner.sort()
            yield from (f"{parent}/{name}" for name in sorted(names) if name not in (".git", SEAL))


class States:
    """The state of a need as it is now. Sizes and times only say when a file must be read again."""

    def __init__(self, places: Places, variables: Mapping[str, str]) -> None:
        self._places, self._variables = places, variables
        self._contents: dict[tuple[int, ...], str] = {}

    def of(self, need: Need) -> str | None:
        if need.kind == "variable":
            return digest([self._variables.get(need.name)] if need.name else sorted(self._variables))
        if need.kind == "doubt" or (path := self._places.path(need)) is None:
            return None
        try:
            if need.kind == "data":
                return self._whole(need, path)
            if need.kind == "file":
                return digest([self._content(path), os.path.islink(path) and os.readlink(path)])
            if need.kind == "presence":
                return digest([stat.S_IFMT(os.stat(path).st_mode), os.path.islink(path) and os.readlink(path)])
            if need.kind == "module":
                return digest(form for form in _MODULE_FORMS if os.path.exists(path + form))
            with os.scandir(path) as entries:
                return digest(sorted((each.name, each.is_dir()) for each in entries if each.name != "__pycache__"))
        except (OSError, ValueError) as error:
            return None if need.kind == "data" else type(error).__name__

    def _whole(self, need: Need, anchor: str) -> str | None:
        places, is_target = self._places, need.anchor == TARGET
        folder = places.root if is_target else anchor
        files = list(islice(_files(folder, places.package if is_target else anchor), _MAX_FILES))
        if len(files) == _MAX_FILES:
            return None
        data = (file for file in files if not (is_target and file.endswith(_TEXT)) and os.path.exists(file))
        return digest((file[len(anchor) :], self._content(file)) for file in data)

    def _content(self, path: str) -> object:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return stat.S_IFMT(status.st_mode)
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if status.st_size > _MAX_HASHED_BYTES:
            return identity
        if identity not in self._contents:
            self._contents[identity] = sha256_of(Path(path))
        return self._contents[identity]
