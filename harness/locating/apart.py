"""Locating in a copy of the worker, so that nothing it does can reach a verdict or a later task."""

import gc
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..confinement import confine

Item = TypeVar("Item")
Work = Callable[[Callable[[], None]], Iterator[Item]]

_SILENT_SECONDS = 20
_SPARE_BYTES = 2 << 30


def _serve(work: Work[object], pipe: Connection, folder: str | None) -> None:
    # The worker's own objects stay as they are: collecting them would copy their pages, and may call into CUDA.
    gc.freeze()
    if folder:
        # Edited code may ask for all the memory.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (used + _SPARE_BYTES, hard))
        confine(folder, keep=[pipe.fileno()])
    for item in work(lambda: pipe.send_bytes(b"")):
        pipe.send_bytes(msgspec.json.encode(item))


def apart(work: Work[Item], kind: Any, alive: Callable[[], None], *, confined_to: str | None = None) -> list[Item]:
    """The items of `work`, which runs in a forked process and is given a way to show that it is getting on.

    If that cannot start or be confined, dies or hangs, they just end.
    """
    items: list[Item] = []
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(work, writer, confined_to))
    with reader, writer, suppress(EOFError, OSError):
        child.start()
        writer.close()
        try:
            deadline = time.monotonic() + _SILENT_SECONDS
            while time.monotonic() < deadline:
                alive()
                if reader.poll(0.25):
                    deadline = time.monotonic() + _SILENT_SECONDS
                    items += [msgspec.json.decode(data, type=kind)] if (data := reader.recv_bytes()) else []
        finally:
            child.kill()
            child.join()
    return items
