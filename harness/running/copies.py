"""Inside a worker: a copy of the target's modules for each model, as each has a process of its own in the engine.

So what one model's code leaves in a shared module cannot decide another's verdict, and a result depends only on what
its own model loaded. Libraries are shared. So is all of a target that is imported natively, and an adapter file.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from ..cache import cache_root
from ..loading.source import Source
from ..reuse.needs import within
from ..targets.trees import Tree


class Copies:
    """`scope` names the copy that is in use. `libraries` are the folders of the modules that all copies share."""

    def __init__(self, first: Source, another: Callable[[], Source], libraries: Sequence[str], *, apart: bool) -> None:
        self.scope: str | None = None
        self._apart, self._another = apart and first.imports == "isolated", another
        self._source = first
        self._shelved: dict[str, tuple[Source, dict[str, ModuleType]]] = {}
        self._tree, self._neutral = Tree(first.target), (*libraries, str(cache_root()), str(first.folder))
        self._known = set(sys.modules)

    def _entangled(self) -> bool:
        """Whether a module has been imported that is no library's, and so may hold on to the present copy."""
        new = [sys.modules.get(name) for name in set(sys.modules) - self._known]
        self._known = set(sys.modules)
        files = (vars(module).get("__file__") for module in new if isinstance(module, ModuleType))
        return any(self._is_stray(file) for file in files if isinstance(file, str) and file[:1] == "/")

    def _is_stray(self, file: str) -> bool:
        """A declaration's helpers lie in the cache too, if the target is a revision."""
        helper = self._tree.target.declarations and self._tree.owns(Path(file))
        return not within(file, str(self._source.folder)) if helper else not within(file, *self._neutral)

    def enter(self, model: str) -> Source:
        self.scope = self.scope or model
        if model != self.scope and self._apart and self._entangled():
            self._apart = False
        if model != self.scope and self._apart:
            own = [name for name in list(sys.modules) if name.partition(".")[0] == self._source.package]
            self._shelved[self.scope] = self._source, {name: sys.modules.pop(name) for name in own}
            self._source, modules = self._shelved.pop(model) if model in self._shelved else (self._another(), {})
            sys.modules.update(modules)
            Source.current, self.scope = self._source, model
        return self._source
