"""Locating in a copy of the worker, so that nothing it does can reach a verdict or a later task."""

import gc
import multiprocessing
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

Item = TypeVar("Item")

_SILENT_SECONDS = 20
_SPARE_BYTES = 2 << 30
_OUTWARD = re.compile(
    r"(socket|subprocess|shutil)\.|os\.(ch|exec|fork|kill|link|mkdir|posix_spawn|"
    r"remove|rename|rmdir|symlink|system|truncate)"
)


def _refuse_side_effects(event: str, arguments: tuple[Any, ...]) -> None:
    if _OUTWARD.match(event) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError(f"{event} is refused while a change to the code is tried")


def confine() -> None:
    """For the rest of the process. Changed code may take a branch that deletes a file, or ask for all the memory."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (used + _SPARE_BYTES, hard))
    sys.addaudithook(_refuse_side_effects)


def _serve(work: Callable[[Callable[[], None]], Iterator[object]], pipe: Connection) -> None:
    # The worker's own objects stay as they are: collecting them would copy their pages, and may call into CUDA.
    gc.freeze()
    for item in work(lambda: pipe.send_bytes(b"")):
        pipe.send_bytes(msgspec.json.encode(item))


def apart(work: Callable[[Callable[[], None]], Iterator[Item]], kind: Any, alive: Callable[[str], None]) -> list[Item]:
    """The items of `work`, which runs in a forked process and is given a way to show that it is getting on.

    If that cannot start, dies or hangs, they just end.
    """
    items: list[Item] = []
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(work, writer))
    with reader, writer, suppress(EOFError, OSError):
        child.start()
        writer.close()
        try:
            deadline = time.monotonic() + _SILENT_SECONDS
            while time.monotonic() < deadline:
                alive("")
                if reader.poll(0.25):
                    deadline = time.monotonic() + _SILENT_SECONDS
                    items += [msgspec.json.decode(data, type=kind)] if (data := reader.recv_bytes()) else []
        finally:
            child.kill()
            child.join()
    return items
