"""The ways in which Python code can learn about files and the environment, each reported to the recorder."""

import importlib.machinery
import importlib.util
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import TYPE_CHECKING, Any

import safetensors

from ..reads import ADOPT_EVENT, TAKE_EVENT
from ..weights.choice import UNPINNED_EVENT

if TYPE_CHECKING:
    from .recorder import Recorder

_PROGRAM = "the target started a program"
_DOUBTS = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"], _PROGRAM),
    **dict.fromkeys(["socket.connect", "socket.getaddrinfo"], "the target used the network"),
    **dict.fromkeys(["ctypes.dlopen", "ctypes.dlsym"], "the target called native code through ctypes"),
    UNPINNED_EVENT: "the weights are those of a branch, and not of one commit",
}
# These list a folder to find one module, which is reported instead, or the installed packages, which always count.
_SEARCHES = ("FileFinder._fill_cache", "FastPath.children")
_TEMPORARY = ("tempfile.mkdtemp", "tempfile.mkstemp")
_OF_FORKS = (TAKE_EVENT, ADOPT_EVENT)
_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "sqlite3.connect", *_TEMPORARY, *_DOUBTS, *_OF_FORKS])


def _opened_as(descriptor: int, readlink: Callable[[str], str] = os.readlink) -> str:
    with suppress(OSError):
        return readlink(f"/proc/self/fd/{descriptor}")
    return "/proc"


class _Reported:
    """A function whose first argument is a path. Like the built-in that it stands for, it never becomes a method.

    Unless `always`, only a path that counts from an open folder is reported, since the audit event leaves that out.
    """

    def __init__(self, function: Callable[..., Any], recorder: "Recorder", *, always: bool) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._recorder, self._always = function, recorder, always

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        path = arguments[0] if arguments else options.get("path")
        if isinstance(folder := options.get("dir_fd"), int) and isinstance(path, str | bytes | os.PathLike):
            self._recorder.path("file", os.path.join(_opened_as(folder), os.fsdecode(path)), reading=True)
        elif self._always:
            self._recorder.path("file", path)
        return self._function(*arguments, **options)


def _on_open(recorder: "Recorder", path: object, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return
    if isinstance(path, str) and path.endswith(".pyc"):
        with suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    recorder.path("file", path, reading=True)


def _hook_audit_events(recorder: "Recorder") -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            _on_open(recorder, arguments[0], arguments[2])
        elif event in _TEMPORARY:
            recorder.made(os.path.abspath(os.fsdecode(arguments[0])))
        elif event in _DOUBTS:
            recorder.doubt(_DOUBTS[event])
        elif event in _OF_FORKS:
            arguments[0].extend(recorder.take()) if event == TAKE_EVENT else recorder.adopt(arguments[0])
        elif event == "sqlite3.connect":
            recorder.path("file", arguments[0])
        elif sys._getframe(1).f_code.co_qualname not in _SEARCHES:
            folder = "." if arguments[0] is None else arguments[0]
            recorder.path("listing", _opened_as(folder) if isinstance(folder, int) else folder)

    sys.addaudithook(hook)


def _hook_lookups(recorder: "Recorder") -> None:
    """These raise no audit event. Most native readers are reached only after one of them."""
    for name in ("stat", "lstat", "access", "readlink", "open"):
        real = getattr(os, name)
        setattr(os, name, reported := _Reported(real, recorder, always=name != "open"))
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            able.update([reported] if real in able else [])


def _hook_native_calls(recorder: "Recorder") -> None:
    """Weights are read, and a fresh interpreter is started, with no event and no lookup."""
    safe_open, spawn = safetensors.safe_open, multiprocessing.util.spawnv_passfds

    def opening(cls: type, filename: Any, *arguments: Any, **options: Any) -> Any:
        recorder.path("file", filename, reading=True)
        return safe_open(filename, *arguments, **options)

    def spawning(*arguments: Any) -> Any:
        recorder.doubt(_PROGRAM)
        return spawn(*arguments)

    # It stays a class, for the annotations that name it.
    vars(safetensors)["safe_open"] = type("safe_open", (), {"__new__": opening})
    vars(multiprocessing.util)["spawnv_passfds"] = spawning


def _hook_imports(recorder: "Recorder") -> None:
    finder: Any = importlib.machinery.FileFinder
    real = finder.find_spec

    def find_spec(self: Any, name: str, target: Any = None) -> Any:
        recorder.path("module", os.path.join(self.path, name.rpartition(".")[2]), importing=True)
        if (spec := real(self, name, target)) and spec.origin:
            recorder.path("file", spec.origin, importing=True)
        return spec

    def new_entry(entry: str) -> Any:
        """A folder that is put on the import path and is not there gets no finder."""
        recorder.path("presence", entry, importing=True)
        raise ImportError

    finder.find_spec = find_spec
    sys.path_hooks.insert(0, new_entry)


def _hook_variables(recorder: "Recorder") -> None:
    environment: Any = type(os.environ)
    get, names = environment.__getitem__, environment.__iter__

    def getitem(self: Any, name: Any) -> Any:
        if isinstance(name, str | bytes):
            recorder.variable(os.fsdecode(name))
        return get(self, name)

    def iterate(self: Any) -> Any:
        recorder.variable("")
        return names(self)

    environment.__getitem__, environment.__iter__ = getitem, iterate


def install(recorder: "Recorder") -> None:
    """For the rest of the process."""
    for hook in (_hook_lookups, _hook_native_calls, _hook_imports, _hook_variables, _hook_audit_events):
        hook(recorder)
