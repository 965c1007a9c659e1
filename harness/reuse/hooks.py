"""The ways in which Python code can learn about files and the environment, each reported to a listener."""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any, Protocol

import safetensors

from .needs import Kind

_DOUBTS = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"], "the target started a program"),
    "socket.connect": "the target used the network",
}
_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen", "ctypes.dlsym", *_DOUBTS])


class Listener(Protocol):
    def path(self, kind: Kind, path: object, *, importing: bool = False) -> None: ...

    def variable(self, name: str) -> None: ...

    def doubt(self, why: str, *, directly: bool = False) -> None: ...


class _Reported:
    """A function whose first argument is a path. Like the built-in that it stands for, it never becomes a method."""

    def __init__(self, function: Callable[..., Any], listener: Listener) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._listener = function, listener

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            self._listener.path("file", arguments[0] if arguments else options.get("path", options.get("filename")))
        return self._function(*arguments, **options)


def _on_open(listener: Listener, path: object, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return
    if isinstance(path, str) and path.endswith(".pyc"):
        with suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    listener.path("file", path)


def _hook_audit_events(listener: Listener) -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            _on_open(listener, arguments[0], arguments[2])
        elif event in _DOUBTS:
            listener.doubt(_DOUBTS[event])
        elif event.startswith("ctypes."):
            listener.doubt("the target called native code through ctypes", directly=True)
        elif event == "sqlite3.connect":
            listener.path("file", arguments[0])
        # The import system lists a folder to look for one name, and that name is reported instead.
        elif sys._getframe(1).f_code.co_name != "_fill_cache":
            listener.path("listing", "." if arguments[0] is None else arguments[0])

    sys.addaudithook(hook)


def _hook_lookups(listener: Listener) -> None:
    """These raise no audit event. Most native readers are reached only after one of them."""
    for name in ("stat", "lstat", "access", "readlink"):
        real = getattr(os, name)
        setattr(os, name, reported := _Reported(real, listener))
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            able.update([reported] if real in able else [])
    vars(safetensors)["safe_open"] = _Reported(safetensors.safe_open, listener)


def _hook_imports(listener: Listener) -> None:
    finder: Any = importlib.machinery.FileFinder
    real = finder.find_spec

    def find_spec(self: Any, name: str, target: Any = None) -> Any:
        listener.path("module", os.path.join(self.path, name.rpartition(".")[2]), importing=True)
        if (spec := real(self, name, target)) and spec.origin:
            listener.path("file", spec.origin, importing=True)
        return spec

    finder.find_spec = find_spec


def _hook_variables(listener: Listener) -> None:
    environment: Any = type(os.environ)
    get, names = environment.__getitem__, environment.__iter__

    def getitem(self: Any, name: Any) -> Any:
        if isinstance(name, str | bytes):
            listener.variable(os.fsdecode(name))
        return get(self, name)

    def iterate(self: Any) -> Any:
        listener.variable("")
        return names(self)

    environment.__getitem__, environment.__iter__ = getitem, iterate


def install(listener: Listener) -> None:
    """For the rest of the process, and in its forks."""
    for hook in (_hook_lookups, _hook_imports, _hook_variables, _hook_audit_events):
        hook(listener)
