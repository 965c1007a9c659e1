"""Unpacking an engine's package from a wheel or a git revision, into the cache and nowhere else."""

import atexit
import io
import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from stat import S_ISLNK
from zipfile import BadZipFile, ZipFile, ZipInfo

from filelock import FileLock

from ..cache import cache_folder, writing_cache
from ..errors import SeamproofError
from ..registry import PACKAGES
from .target import content_hash

MAX_UNPACKED_BYTES = 1 << 30
SEAL = "sha256"

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


def cached(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` makes, made once. One that was not finished, or has changed since, is made again."""
    folder = cache_folder(kind) / name
    seal = folder / SEAL

    def intact() -> bool:
        return seal.is_file() and seal.read_text(errors="replace") == content_hash(folder)

    if not intact():
        with writing_cache(), FileLock(f"{folder}.lock"):
            if not intact():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                seal.write_text(content_hash(folder))
    return folder


def _unpack(archive: ZipFile, files: Sequence[ZipInfo], into: Path, source: str, packages: Collection[str]) -> None:
    if not any(info.filename.partition("/")[0] in packages for info in files):
        raise SeamproofError(f"{source} holds no vllm_omni package, nor another engine's; is it the engine's?")
    if sum(info.file_size for info in files) > MAX_UNPACKED_BYTES:
        raise SeamproofError(f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    for name in (info.filename for info in files):
        if ".." in PurePosixPath(name).parts or "\\" in name:
            raise SeamproofError(f"{source} holds a path that leaves its folder: {name!r}")
    archive.extractall(into, files)


def unpack_wheel(wheel: Path, into: Path, packages: Collection[str] = (), *, suffix: str = "") -> None:
    """The files of `packages` whose names end in `suffix`, and the metadata that says what they require."""
    packages = packages or PACKAGES.values()
    try:
        with ZipFile(wheel) as archive:
            files = [info for info in archive.infolist() if not info.is_dir() and info.filename.endswith(suffix)]
            files = [info for info in files if info.filename.partition("/")[0] in packages]
            files += [info for info in archive.infolist() if _METADATA.fullmatch(info.filename)]
            _unpack(archive, files, into, wheel.name, packages)
    except (BadZipFile, zlib.error, EOFError) as error:
        raise SeamproofError(f"{wheel.name} is not a readable wheel ({error}); download it again") from None


def _git(repository: Path, *arguments: str, **variables: str) -> bytes:
    command = ["git", "-C", str(repository), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, check=False, env={**os.environ, **variables})
    except FileNotFoundError:
        raise SeamproofError("PATH@REV needs git; install it, or check a source tree") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise SeamproofError(f"git cannot read that revision of {repository} ({cause}); check the path and revision")
    return done.stdout


def _entries(repository: Path, *arguments: str) -> list[str]:
    return os.fsdecode(_git(repository, *arguments)).split("\0")[:-1]


def _commit(repository: Path, revision: str) -> str:
    return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()


def unpack_revision(repository: Path, revision: str) -> tuple[Path, str]:
    """The cached files of a revision, and its commit. The work tree and the index are left alone."""
    commit = _commit(repository, revision)
    tree = _git(repository, "rev-parse", f"{commit}:./").decode().strip()

    def fill(into: Path) -> None:
        with ZipFile(io.BytesIO(_git(repository, "archive", "--format=zip", "-0", commit))) as archive:
            files = [info for info in archive.infolist() if not (info.is_dir() or S_ISLNK(info.external_attr >> 16))]
            _unpack(archive, files, into, f"revision {revision}", PACKAGES.values())

    return cached("trees", tree, fill), commit


def _check_out(repository: Path, commit: str, into: Path) -> None:
    """With its links, its large files, and the submodules that the work tree has."""
    with tempfile.TemporaryDirectory() as folder:
        _git(repository, "read-tree", commit, GIT_INDEX_FILE=f"{folder}/index")
        _git(repository, "checkout-index", "--all", f"--prefix={into}/", GIT_INDEX_FILE=f"{folder}/index")
    for entry in _entries(repository, "ls-tree", "-rz", commit):
        _, kind, name, path = entry.split(None, 3)
        if kind == "commit" and (repository / path / ".git").exists():
            _check_out(repository / path, name, into / path)


def check_out_project(work_tree: Path, revision: str) -> tuple[Path, str]:
    """A copy of a revision that lasts as long as this process, and its commit. An engine may write in its own folder.

    What git ignores, such as weights, is in no revision, so the copy has links to the work tree's, but for code.
    """
    commit, folder = _commit(work_tree, revision), Path(tempfile.mkdtemp(prefix="seamproof-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    _check_out(work_tree, commit, root := folder / work_tree.name)
    for name in _entries(work_tree, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"):
        link = root / name
        is_code = link.suffix in (".py", ".pyc", ".so") or link.name == "__pycache__"
        if not (is_code or os.path.lexists(link) or link.parent.resolve() != link.parent):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(work_tree / name)
    return root, commit
