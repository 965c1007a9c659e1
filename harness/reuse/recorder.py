"""Inside a worker: noting what its tasks depend on."""

import os
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ..cache import cache_root
from ..reads import is_accounted
from . import hooks
from .needs import CURRENT, ROOT, TARGET, WEIGHTS, Kind, Need, Needs, Places, States, within

_CHANGED = Need("doubt", "", "a file changed while it ran")


class Recorder:
    """Whatever a task loads may be kept for a later one, so a task needs all that was met before it in its `scope`.

    A scope is one copy of the target's modules. What was met in the scope None counts for every task. A worker in
    a release's environment is given the `variables` that it would have outside. It has one copy, so only what it adopts
    from its forks is scoped.
    """

    def __init__(self, places: Places, scratch: str, variables: dict[str, str] | None = None) -> None:
        self.scope: str | None = None
        self._places, self._states = places, States(places, variables or dict(os.environ))
        self._shared, self._new = variables is not None, Needs()
        self._neutral = (scratch, *places.libraries, "/proc", "/sys", "/dev")
        self._cache, self._package = str(cache_root()), places.package
        self._libraries = tuple(f"{each}/" for each in places.libraries if not within(tempfile.gettempdir(), each))
        self._busy = threading.local()
        self._made: set[str] = set()
        self._met: defaultdict[str | None, dict[Need, str]] = defaultdict(dict)
        # Native code tells nobody what it reads, so all that it could read in these folders counts from the start.
        for anchor in (each for each in places.anchors if each == TARGET or each.startswith(WEIGHTS)):
            self._note(Need("data", anchor, ""), None)
        hooks.install(self)

    def _counts(self) -> bool:
        """All does, on any thread, but what a library does while it is imported. Its files stand for that."""
        frame: FrameType | None = sys._getframe()
        while frame and ((file := frame.f_code.co_filename)[:1] == "<" or within(file, *self._places.libraries)):
            if frame.f_code.co_name == "<module>" and file[:1] != "<" and frame.f_globals["__name__"] != "__main__":
                return False
            frame = frame.f_back
        return True

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        self._busy.now = True
        try:
            yield
        finally:
            self._busy.now = False

    def _note(self, need: Need, scope: str | None) -> None:
        with self._unheard():
            state = self._states.of(need) or ""
        self._meet(need, state, None if self._shared else scope)

    def _meet(self, need: Need, state: str, scope: str | None) -> None:
        if (known := self._met[scope].get(need)) is None:
            self._met[scope][need] = state
            self._new.append((need, state))
        elif known != state:
            self._meet(_CHANGED, "", scope)

    def _anchors(self, path: str, *, relative: bool, importing: bool) -> list[str]:
        """Which folder the code counted from is not known, so the path is held against each that it lies in."""
        places = self._places
        if within(path, places.package) and not relative:
            return [TARGET]
        if within(path, *self._neutral) or (within(path, self._cache) and not within(path, places.root)):
            return []
        if relative and os.getcwd() == places.anchors[CURRENT]:
            return [CURRENT] if importing or self._counts() else []
        if inside := [name for name, folder in places.anchors.items() if name != CURRENT and within(path, folder)]:
            return inside
        # Resolving a path looks at each folder above it.
        above = any(within(folder, path) for folder in (*places.anchors.values(), *self._neutral, self._cache))
        if above or not self._counts():
            return []
        # Libraries look for settings in every folder above them. What is absent must stay so, counted from either.
        with self._unheard():
            return [places.elsewhere] if os.path.lexists(path) else [TARGET, ROOT]

    def path(self, kind: Kind, path: object, *, importing: bool = False, reading: bool = False) -> None:
        if getattr(self._busy, "now", False) or not isinstance(path, str | bytes | os.PathLike):
            return
        # Imports look at the libraries' folders a hundred thousand times.
        if (given := os.fsdecode(path)).startswith(self._libraries) and not ("/.." in given or self._package in given):
            return
        with self._unheard():
            full = os.path.realpath(given) if ".." in given.split("/") else os.path.abspath(given)
            # What the worker made for itself holds nothing new, unless it is a link.
            full = os.path.realpath(full) if self._is_made(full) else full
        if self._is_made(full) or "/__pycache__" in full:
            return
        # Native code may read any other file that was looked for.
        kind = "presence" if kind == "file" and full.endswith(".py") and not (reading or importing) else kind
        for anchor in self._anchors(full, relative=not os.path.isabs(given), importing=importing):
            # A module from outside the target may be loaded once for all the scopes that use it.
            shared = anchor.startswith(WEIGHTS) or (importing and not within(full, self._places.package))
            self._note(self._places.need(kind, anchor, full), None if shared else self.scope)

    def take(self) -> Needs:
        """A fork's own sockets and helpers are accounted for, so of its doubts only a changed file counts."""
        new, self._new = self._new, []
        return [(need, state) for need, state in new if need.kind != "doubt" or need == _CHANGED]

    def adopt(self, needs: Needs) -> None:
        for need, state in needs:
            self._meet(need, state, self.scope)

    def made(self, path: str) -> None:
        with self._unheard():
            self._made.update([path, os.path.realpath(path)])

    def _is_made(self, path: str) -> bool:
        return path in self._made or (path != (folder := os.path.dirname(path)) and self._is_made(folder))

    def variable(self, name: str) -> None:
        if not getattr(self._busy, "now", False) and self._counts():
            self._note(Need("variable", "", name.encode(errors="replace").decode()), self.scope)

    def doubt(self, why: str) -> None:
        if not is_accounted.get() and self._counts():
            self._note(Need("doubt", "", why), self.scope)

    def needs(self) -> Needs:
        """All that the present scope has depended on so far."""
        return sorted({*self._met[None].items(), *self._met[self.scope].items()})
