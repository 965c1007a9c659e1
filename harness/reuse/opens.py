"""Asking the kernel which of the target's data files were opened, since native code tells Python nothing."""

import ctypes
import os
import re
import select
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...reports.store import RESULT
from .record import FOLDER

MAX_FOLDERS = 10_000

# From inotify(7).
_EVENT = struct.Struct("iIII")
_IN_OPEN, _IN_Q_OVERFLOW, _IN_ISDIR = 0x20, 0x4000, 0x40000000
# An event does not say who opened the file, and the other workers open these all the time. Python is what reads them.
_SOURCES = (".py", ".yaml")
_NOT_DATA = re.compile(r"\.git|__pycache__|node_modules|seamproof-runs|\.writing-.*")


class Opens:
    """Files under `root` that any process opens. `problem` says why some may have been missed."""

    def __init__(self, root: str, skip: Callable[[str], bool]) -> None:
        self.problem: str | None = None
        self._paths: dict[int, list[str]] = {}
        self._opened: set[str] = set()
        self._lock = threading.Lock()
        self._libc = ctypes.CDLL(None, use_errno=True)
        try:
            self._queue = self._call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._watch_tree(root, skip)
        except OSError as error:
            self.problem = f"the target's folder could not be watched ({error.strerror})"
            return
        threading.Thread(target=self._keep_up, daemon=True).start()

    def _call(self, function: str, *arguments: object) -> int:
        if not hasattr(self._libc, function):
            raise OSError(0, "there is no inotify")
        if (number := getattr(self._libc, function)(*arguments)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return int(number)

    def _watch(self, path: str) -> None:
        with suppress(FileNotFoundError, PermissionError):
            watch = self._call("inotify_add_watch", self._queue, os.fsencode(path), _IN_OPEN)
            self._paths.setdefault(watch, []).append(path)

    def _watch_tree(self, root: str, skip: Callable[[str], bool]) -> None:
        for count, (folder, inner, files) in enumerate(os.walk(root, followlinks=True)):
            if count == MAX_FOLDERS:
                raise OSError(0, f"it holds over {MAX_FOLDERS:,} folders")
            # The command reads an earlier run while the workers run.
            if count and RESULT in files and FOLDER in inner:
                inner.clear()
                continue
            self._watch(folder)
            # A folder does not hear of what is opened through a link in it.
            for link in filter(os.path.islink, (f"{folder}/{name}" for name in files if not name.endswith(_SOURCES))):
                self._watch(link)
            inner[:] = [
                name
                for name in inner
                if not (_NOT_DATA.fullmatch(name) or skip(path := f"{folder}/{name}") or _leads_back(path))
            ]

    def _keep_up(self) -> None:
        while select.select([self._queue], [], []):
            self._read()
            time.sleep(0.1)

    def _read(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while data := os.read(self._queue, 1 << 16):
                offset = 0
                while offset < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + size
                    name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                    if mask & _IN_Q_OVERFLOW:
                        self.problem = "more files were opened than could be followed"
                    elif mask & _IN_OPEN and not (mask & _IN_ISDIR or name.endswith(_SOURCES)):
                        self._opened.update(f"{path}/{name}" if name else path for path in self._paths[watch])

    def take(self) -> set[str]:
        """Those opened since the last call."""
        if not self.problem:
            self._read()
        with self._lock:
            opened, self._opened = self._opened, set()
        return opened


def _leads_back(folder: str) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return os.path.islink(folder) and f"{os.path.realpath(os.path.dirname(folder))}/".startswith(
        f"{os.path.realpath(folder).rstrip('/')}/"
    )
