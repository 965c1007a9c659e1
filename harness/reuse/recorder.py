"""Inside a worker: noting what its tasks depend on."""

import fcntl
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import msgspec

from ..cache import cache_root
from ..targets.declarations import PROJECT_FILE
from ..targets.target import Target
from . import hooks
from .needs import CURRENT, TARGET, WEIGHTS, Kind, Need, Needs, Places, States, within
from .opens import Opens

_SYSTEM = ("/proc", "/sys", "/dev")
_CHANGED = Need("doubt", "", "a file changed while it ran")
_read_line = msgspec.json.Decoder(tuple[str | None, Need, str]).decode


def _home_of(target: Target) -> str:
    """The folder in which the target's data files may lie. An adapter file's are anywhere in its project."""
    location = Path(target.location)
    if target.kind != "adapter":
        return str(location.parent if target.kind == "tree" else location)
    projects = (each for each in location.parents if (each / ".git").exists() or (each / PROJECT_FILE).exists())
    return str(next(projects, location.parent))


class Recorder:
    """Whatever a task loads may be kept for a later one, so a task needs all that was met before it in its `scope`.

    A scope is one copy of the target's modules. What was met in the scope None counts for every task.
    """

    def __init__(self, target: Target, places: Places, scratch: str) -> None:
        self.scope: str | None = None
        self._target, self._places, self._scratch = target.location, places, scratch
        self._states = States(places, dict(os.environ))
        self._cache = str(cache_root())
        self._busy = threading.local()
        self._written: set[tuple[str | None, Need, str]] = set()
        self._settled: set[tuple[str | None, Kind, str]] = set()
        self._made: set[str] = set()
        self._met: defaultdict[str | None, dict[Need, str]] = defaultdict(dict)
        # A fork, such as the one that locates a finding, adds to the same file.
        self._journal, self._read_bytes = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self._since_ns = time.time_ns()
        self._opens = Opens(_home_of(target), self._ignored)
        hooks.install(self)

    def _ignored(self, path: str) -> bool:
        if within(path, self._target):
            return "/__pycache__" in path
        return within(path, self._scratch, *self._places.libraries, *_SYSTEM) or "/__pycache__" in path

    def _is_foreign(self, frame: FrameType) -> bool:
        """Whether the code is the target's, or any other that no package's version stands for."""
        file = frame.f_code.co_filename
        return within(file, self._target) or not (file[:1] == "<" or within(file, *self._places.libraries))

    def _for_target(self) -> bool:
        """Whether the target's code asked. What a library does while it is imported is its own affair."""
        frame: FrameType | None = sys._getframe()
        while frame and not self._is_foreign(frame):
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename[:1] != "<":
                return False
            frame = frame.f_back
        return frame is not None

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        self._busy.now = True
        try:
            yield
        finally:
            self._busy.now = False

    def _note(self, need: Need, scope: str | None) -> None:
        line = (scope, need, self._states.of(need) or "")
        if line not in self._written:
            self._written.add(line)
            self._journal.write(msgspec.json.encode(line) + b"\n")

    def _anchors(self, path: str, *, relative: bool, importing: bool) -> list[str]:
        """Which folder the code counted from is not known, so the path is held against each that it lies in."""
        places = self._places
        if relative and os.getcwd() == places.anchors[CURRENT]:
            return [CURRENT] if importing or within(path, places.anchors[TARGET]) or self._for_target() else []
        if within(path, self._target):
            return [TARGET]
        if inside := [name for name, folder in places.anchors.items() if name != CURRENT and within(path, folder)]:
            return inside
        # Resolving a path looks at each folder above it.
        above = any(within(folder, path) for folder in (*places.anchors.values(), *places.libraries))
        return [places.elsewhere] if not within(path, self._cache) and not above and self._for_target() else []

    def path(self, kind: Kind, path: object, *, importing: bool = False, reading: bool = False) -> None:
        if getattr(self._busy, "now", False) or not isinstance(path, str | bytes | os.PathLike):
            return
        given = os.fsdecode(path)
        # The same few files are looked for in every case of a sweep.
        if (question := (self.scope, kind, given)) in self._settled and not (reading or importing):
            return
        with self._unheard():
            full = os.path.realpath(given) if ".." in given.split("/") else os.path.abspath(given)
            # What the worker made for itself holds nothing new, unless it is a link.
            full = os.path.realpath(full) if self._is_made(full) else full
            relative, ignored = not os.path.isabs(given), self._ignored(full) or self._is_made(full)
            # Native code may read any other file that was looked for.
            kind = "presence" if kind == "file" and full.endswith(".py") and not (reading or importing) else kind
            anchors = [] if ignored else self._anchors(full, relative=relative, importing=importing)
            for anchor in anchors:
                # Weights, and a module from outside the target, may be loaded once for all the scopes that use them.
                shared = anchor.startswith(WEIGHTS) or (importing and not within(full, self._target))
                self._note(self._places.need(kind, anchor, full), None if shared else self.scope)
            if (anchors or ignored) and not relative and not importing:
                self._settled.add(question)

    def made(self, path: str) -> None:
        with self._unheard():
            self._made.update([path, os.path.realpath(path)])

    def _is_made(self, path: str) -> bool:
        return path in self._made or (path != (folder := os.path.dirname(path)) and self._is_made(folder))

    def variable(self, name: str) -> None:
        if not getattr(self._busy, "now", False) and self._for_target():
            self._note(Need("variable", "", name.encode(errors="replace").decode()), self.scope)

    def doubt(self, why: str, doer: hooks.Doer) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_globals.get("__name__", "").startswith("ctypes"):
            frame = frame.f_back
        if doer == "anyone" or (frame and self._is_foreign(frame)) or (doer == "for the target" and self._for_target()):
            self._note(Need("doubt", "", why), self.scope)

    def _note_opens(self) -> None:
        """The kernel tells of these afterwards, so their state is that of the time only if they have not changed."""
        noted: set[str] = set()
        # Taking a file's state opens it again, which must not count for the next scope.
        while opened := self._opens.take() - noted:
            noted |= opened
            for path in opened:
                anchor = TARGET if within(path, self._places.anchors[TARGET]) else self._places.elsewhere
                self._note(self._places.need("file", anchor, path), self.scope)
                if not os.path.exists(path) or os.stat(path).st_ctime_ns >= self._since_ns:
                    self._note(_CHANGED, self.scope)
        if self._opens.problem:
            self._note(Need("doubt", "", self._opens.problem), None)

    def needs(self) -> Needs:
        """All that the present scope has depended on so far."""
        with self._unheard():
            self._note_opens()
        size = os.fstat(self._journal.fileno()).st_size
        new, _, _ = os.pread(self._journal.fileno(), size - self._read_bytes, self._read_bytes).rpartition(b"\n")
        self._read_bytes += len(new) + bool(new)
        for scope, need, state in map(_read_line, new.splitlines()):
            if self._met[scope].setdefault(need, state) != state:
                self._met[scope][_CHANGED] = ""
        return sorted({*self._met[None].items(), *self._met[self.scope].items()})
