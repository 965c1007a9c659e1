"""The cache of downloaded weights: one folder for each commit, filled so that an interruption loses nothing."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ...reports.files import sha256_of, write_atomically
from ..cache import cache_folder, writing_cache
from ..errors import SeamproofError
from .hub import Repository, Unreachable, is_commit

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


class Download:
    """The cached part of one repository at one revision."""

    def __init__(self, name: str, revision: str, note: Callable[[str], None]) -> None:
        self.repository, self._note = Repository(name, revision, note), note
        self._root = cache_folder("weights", name.replace("/", "--"))
        self._pointer = self._root / f"ref-{hashlib.sha256(revision.encode()).hexdigest()[:16]}"

    def pin(self, any_file: str) -> Path:
        """Find the revision's commit, and return its folder. With no hub in reach, the last known one serves."""
        if not is_commit(self.repository.revision):
            try:
                self.repository.look_up(any_file)
                write_atomically(self._pointer, self.repository.revision)
            except Unreachable:
                if not self._pointer.is_file():
                    raise
                self.repository.revision = self._pointer.read_text()
        if not is_commit(self.repository.revision):
            raise SeamproofError(f"the hub does not say which commit {self.repository.name} is at; name one after @")
        return cache_folder(str(self._root / self.repository.revision))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """One process downloads. The others wait, and then find the files."""
        lock = FileLock(self._root / "lock")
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

    def small_file(self, name: str, limit_bytes: int = 64 << 20) -> bytes:
        data = bytearray()
        for block in self.repository.read(name):
            data += block
            if len(data) > limit_bytes:
                raise SeamproofError(f"{name} in {self.repository.name} is past the limit of {limit_bytes >> 20} MiB")
        return bytes(data)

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
                self._note(f"downloading {self.repository.name}: {out.tell() / 1e6:,.0f} of {total / 1e6:,.0f} MB")
        write_atomically(_seal(file), sha256_of(partial))
        partial.replace(file)

    def _remaining(self, ranges: Iterable[Range], done: int) -> Iterator[bytes]:
        for name, start, stop in ranges:
            yield from self.repository.read(name, start + done, stop)
            done = max(0, done - (stop - start))

    def whole_file(self, name: str, file: Path) -> Path:
        if not is_whole(file):
            self.repository.look_up(name)
            if name not in self.repository.sizes:
                raise SeamproofError(f"the hub does not give the size of {name}; pass --weights DIR")
            self.assemble(file, b"", [(name, 0, self.repository.sizes[name])])
            if self.repository.hashes.get(name) not in (None, _seal(file).read_text()):
                discard(file)
                raise SeamproofError(f"{name} arrived with another hash than the hub's; run again to fetch it afresh")
        return file
