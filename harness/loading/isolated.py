"""Importing an engine's real files without the runtime that it is built on.

The files run unchanged. Two things differ: a package's `__init__` runs only when a name is wanted from it, and the
files get their own `__import__`, which stands in for what is missing. No other library ever sees a stand-in.
"""

import ast
import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from . import probes
from .deferred import defer
from .runtime import NEVER_REPLACED, REPLACED, WORKING
from .standins import StandInModule, importing

_executed: set[Path] = set()
# Files that ran once and then failed in another copy of the target, as one does that registers a name with a library.
unrepeatable: set[Path] = set()


@cache
def _guarded_lines(file: str) -> list[range]:
    """The lines in `try` blocks. An import there is optional, so its absence must show."""
    tries = (node for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.Try))
    return [range(node.lineno, node.handlers[0].lineno) for node in tries if node.handlers]


def _import(
    name: str, scope: dict[str, Any] | None = None, _: object = None, fromlist: Sequence[str] = (), level: int = 0
) -> Any:
    scope = scope or {}
    full_name = importlib.util.resolve_name("." * level + name, scope["__package__"]) if level else name
    top = full_name.partition(".")[0]
    if any(f"{full_name}.".startswith(f"{replaced}.") for replaced in REPLACED):
        return StandInModule(full_name if fromlist else top, WORKING)
    if deferred := defer(full_name, fromlist or (), scope):
        return deferred
    try:
        return builtins.__import__(name, scope, None, fromlist, level)
    except ModuleNotFoundError as error:
        caller = sys._getframe(1)
        if error.name != top or top in NEVER_REPLACED:
            raise
        if any(caller.f_lineno in lines for lines in _guarded_lines(caller.f_code.co_filename)):
            raise
        return StandInModule(full_name if fromlist else top, WORKING)


@cache
def _compiled(source: bytes, file: Path) -> CodeType:
    """Bytecode on disk could be stale, and a target's folder is not ours to fill."""
    return probes.compiled(source, str(file))


def _execute(file: Path, module: ModuleType) -> None:
    code = _compiled(file.read_bytes(), file)
    try:
        with importing():
            exec(code, vars(module))
    except BaseException:
        if file in _executed:
            unrepeatable.add(file)
        raise
    _executed.add(file)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves `package` from `folder`, ahead of any copy that is installed."""

    def __init__(self, package: str, folder: Path) -> None:
        self._package, self._folder = package, folder
        self._builtins = {**vars(builtins), "__import__": _import}

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        top, *rest = name.split(".")
        if top != self._package:
            return None
        place = self._folder.joinpath(*rest)
        if rest and place.with_suffix(".py").is_file() and not (place / "__init__.py").is_file():
            return importlib.util.spec_from_file_location(name, place.with_suffix(".py"), loader=self)
        if place.is_dir():
            return importlib.util.spec_from_file_location(
                name, place / "__init__.py", loader=self, submodule_search_locations=[str(place)]
            )
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = Path(module.__file__ or "")
        vars(module)["__builtins__"] = self._builtins
        if file.name != "__init__.py":
            _execute(file, module)
            return

        def run_init_for(name: str) -> Any:
            is_submodule = (file.parent / name).is_dir() or (file.parent / f"{name}.py").is_file()
            # Libraries probe every loaded module for private names; that must not run the package's __init__.
            if name.startswith("_") or is_submodule or not file.is_file():
                raise AttributeError(name)
            del vars(module)["__getattr__"]
            _execute(file, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = run_init_for
