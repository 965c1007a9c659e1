"""Unpacking an engine's package from a wheel or a git revision, into the cache and nowhere else."""

import io
import re
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from filelock import FileLock

from ..cache import cache_folder, drafting, writing_cache
from ..engines.checks import PACKAGES
from ..errors import SeamproofError
from .declarations import PROJECT_FILE, declared_names
from .target import content_hash

MAX_UNPACKED_BYTES = 1 << 30

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
# What a repository says of the packages that it needs.
_REQUIREMENTS = ("requirements", "docker")

_Member = tuple[str, int, Callable[[], bytes]]


def cached(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` makes, made once. One that has changed since is made again."""
    folder = cache_folder(kind) / name
    seal = folder / "sha256"

    def intact() -> bool:
        return seal.is_file() and seal.read_text(errors="replace") == content_hash(folder)

    if not intact():
        with writing_cache(), FileLock(f"{folder}.lock"):
            if not intact():
                with drafting(folder) as draft:
                    fill(draft)
                    (draft / seal.name).write_text(content_hash(draft))
    return folder


def _unpack(members: Iterable[_Member], into: Path, source: str) -> None:
    wanted = list(members)
    if not wanted:
        raise SeamproofError(f"{source} holds no vllm_omni package, nor another engine's; is it the engine's?")
    if sum(size for _, size, _ in wanted) > MAX_UNPACKED_BYTES:
        raise SeamproofError(f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    for name, _, read in wanted:
        if ".." in PurePosixPath(name).parts or "\\" in name:
            raise SeamproofError(f"{source} holds a path that leaves its folder: {name!r}")
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_bytes(read())


def unpack_wheel(wheel: Path, into: Path, packages: Collection[str] = (), *, suffix: str = "") -> None:
    """The files of `packages` whose names end in `suffix`, and the metadata that says what they require."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            files = [info for info in archive.infolist() if not info.is_dir() and info.filename.endswith(suffix)]
            files = [info for info in files if info.filename.partition("/")[0] in (packages or PACKAGES.values())]
            files += [info for info in archive.infolist() if files and _METADATA.fullmatch(info.filename)]
            _unpack(((info.filename, info.file_size, partial(archive.read, info)) for info in files), into, wheel.name)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SeamproofError(f"{wheel.name} is not a readable wheel ({error}); download it again") from None


def _git(repository: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", "-C", str(repository), *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise SeamproofError("PATH@REV needs git; install it, or check a source tree") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise SeamproofError(f"git cannot read that revision of {repository} ({cause}); check the path and revision")
    return done.stdout


def unpack_revision(repository: Path, revision: str) -> tuple[Path, str]:
    """The cached files of a revision, and its commit. The work tree and the index are left alone."""
    commit = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    tree = _git(repository, "rev-parse", f"{commit}:./").decode().strip()

    def present(*names: str) -> list[str]:
        return _git(repository, "ls-tree", "-z", "--name-only", commit, "--", *names).decode().split("\0")[:-1]

    def extract(names: list[str], into: Path) -> None:
        with tarfile.open(fileobj=io.BytesIO(_git(repository, "archive", commit, "--", *names))) as archive:
            files = [(info, archive.extractfile(info)) for info in archive if info.isfile()]
            _unpack(((info.name, info.size, file.read) for info, file in files if file), into, f"revision {revision}")

    def fill(into: Path) -> None:
        if not (packages := present(*PACKAGES.values())):
            _unpack([], into, f"revision {revision}")
        extract([*packages, *present(PROJECT_FILE, *_REQUIREMENTS)], into)
        if (declared := declared_names(into)) and (found := present(*declared)):
            extract(found, into)

    return cached("revisions", tree, fill), commit
