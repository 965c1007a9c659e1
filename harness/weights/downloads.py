"""The cache of ranged reads: one folder for each commit, filled so that an interruption loses nothing."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ...reports.files import sha256_of, write_atomically
from ..cache import cache_folder, writing_cache
from ..errors import SeamproofError
from .choice import UNPINNED_EVENT
from .hub import Ranges, fetch_files, progress

MAX_DOWNLOAD_BYTES = 8 << 30

Range = tuple[str, int, int]


def _seal(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def is_whole(file: Path) -> bool:
    """Whether `file` was finished, and is still as it was then."""
    return file.is_file() and _seal(file).is_file() and _seal(file).read_text(errors="replace") == sha256_of(file)


def discard(file: Path) -> None:
    _seal(file).unlink(missing_ok=True)
    file.unlink(missing_ok=True)


def fetch_file(repository: str, revision: str, name: str, note: Callable[[str], None]) -> tuple[Path, str]:
    """A whole file, and its commit."""
    if not re.fullmatch("[0-9a-f]{40}", revision):
        sys.audit(UNPINNED_EVENT)
    folder = fetch_files(repository, revision, [name], note)
    return folder / name, folder.name


class Download:
    """The cached ranges of one commit."""

    def __init__(self, repository: str, commit: str, note: Callable[[str], None]) -> None:
        self.ranges, self._note = Ranges(repository, commit, note), note
        self.folder = cache_folder("weights", repository.replace("/", "--"), commit)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """One process downloads. The others wait, and then find the files."""
        lock = FileLock(self.folder.parent / "lock")
        with writing_cache():
            while not lock.is_locked:
                try:
                    lock.acquire(timeout=1)
                except Timeout:
                    self._note("")
            try:
                yield
            finally:
                lock.release()

    def assemble(self, file: Path, head: bytes, ranges: Sequence[Range]) -> None:
        """Write `head` and then each range to `file`, going on from whatever an earlier attempt left."""
        total = len(head) + sum(stop - start for _, start, stop in ranges)
        if total > MAX_DOWNLOAD_BYTES:
            raise SeamproofError(f"{total >> 20:,} MiB of weights are past the limit of {MAX_DOWNLOAD_BYTES >> 30} GiB")
        plan = hashlib.sha256(head + repr(list(ranges)).encode()).hexdigest()[:16]
        partial = file.with_name(f"{file.name}.{plan}.part")
        with partial.open("ab") as out:
            done = out.tell()
            out.write(head[done:])
            for block in self._remaining(ranges, max(0, done - len(head))):
                out.write(block)
                self._note(progress(self.ranges.repository, out.tell(), total))
        write_atomically(_seal(file), sha256_of(partial))
        partial.replace(file)

    def _remaining(self, ranges: Iterable[Range], done: int) -> Iterator[bytes]:
        for name, start, stop in ranges:
            yield from self.ranges.read(name, start + done, stop)
            done = max(0, done - (stop - start))
