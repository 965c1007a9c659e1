"""Locating in a copy of the worker, so that nothing it does can reach a verdict or a later task."""

import multiprocessing
import os
import re
import resource
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

Item = TypeVar("Item")

_SILENT_SECONDS = 120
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


def _send_all(items: Iterator[object], pipe: Connection) -> None:
    for item in items:
        pipe.send_bytes(msgspec.json.encode(item))


def apart(items: Iterator[Item], kind: Any, alive: Callable[[str], None]) -> Iterator[Item]:
    """The items, worked out in a forked process. If that dies or hangs, they just end."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_send_all, args=(items, writer))
    child.start()
    writer.close()
    silent = 0.0
    try:
        while silent < _SILENT_SECONDS:
            alive("")
            silent += 0.25
            if reader.poll(0.25):
                silent = 0
                yield msgspec.json.decode(reader.recv_bytes(), type=kind)
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
        reader.close()
