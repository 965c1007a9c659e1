"""The file in a run folder from which its results can be reused.

It is a zip archive of an index and of contents, each named by its SHA-256. No name in it is ever used as a path.
Evidence that the run folder holds already is not stored again.
"""

import hashlib
import secrets
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from ...reports.files import MAX_DOCUMENT_BYTES
from ...reports.model import ReportError
from ...reports.store import RESULT, load_run

FOLDER, _INDEX = "reuse", "index.json"
_DAMAGE = (OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, msgspec.DecodeError)


class Entry(msgspec.Struct, frozen=True):
    """A worker's answer to the task `task`, on a target of that `identity`, in the run that `origin` describes.

    `answer`, `needs` and `ledger` name contents. `against` names the ledger that the answer was held against.
    """

    task: str
    identity: str
    origin: str
    answer: str
    needs: str
    ledger: str | None = None
    against: str | None = None


class _Index(msgspec.Struct):
    setting: dict[str, str]
    entries: list[Entry]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(MAX_DOCUMENT_BYTES)


class Contents:
    """Bytes by their SHA-256, from this run or from an earlier one. This run's own wait in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._earlier: dict[str, Path | zipfile.ZipFile] = {}

    def add(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        if not (self._folder / name).exists():
            (self._folder / name).write_bytes(data)
        return name

    def offer(self, sources: Mapping[str, Path | zipfile.ZipFile]) -> None:
        self._earlier |= sources

    def get(self, name: str) -> bytes:
        """Raises KeyError for what is missing or damaged. What it gives stays, even if its run folder is replaced."""
        source = self._folder / name if name.isalnum() and (self._folder / name).exists() else self._earlier[name]
        try:
            data = source.read_bytes() if isinstance(source, Path) else _member(source, name)
        except _DAMAGE:
            raise KeyError(name) from None
        if self.add(data) != name:
            raise KeyError(name)
        return data


def _difference(theirs: Mapping[str, str], ours: Mapping[str, str]) -> str:
    names = [name for name in {**ours, **theirs} if theirs.get(name) != ours.get(name)]
    return ", ".join(names[:4]) + (" and more" if names[4:] else "")


def read_record(path: Path, setting: Mapping[str, str], contents: Contents) -> list[Entry]:
    """The entries of a run folder that is whole and was made in the same `setting`. A merged run has each shard's."""
    if not (path / RESULT).exists() and not path.is_file():
        raise ReportError("there is no finished run there")
    folder, run = path if path.is_dir() else path.parent, load_run(path)
    names = [name for name in run.files if name.startswith(f"{FOLDER}/")]
    if not names:
        raise ReportError(
            "it does not record what its results depended on, so an earlier seamproof or another command made it"
        )
    entries: list[Entry] = []
    for name in names:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ReportError(f"its {name} lies outside its own folder; it is not as seamproof wrote it")
        try:
            archive = zipfile.ZipFile(folder / name)
            index = msgspec.json.decode(_member(archive, _INDEX), type=_Index)
        except _DAMAGE as error:
            raise ReportError(f"its {name} is damaged, or was written by another seamproof ({error})") from None
        if index.setting != setting:
            raise ReportError(f"it differs from this run in its {_difference(index.setting, setting)}")
        contents.offer(dict.fromkeys(archive.namelist(), archive))
        entries += index.entries
    for _, finding in (pair for each in run.targets for pair in each.findings()):
        contents.offer({digest: Path(finding.folder or "", name) for name, digest in finding.files.items()})
    return entries


def write_record(
    root: Path, setting: dict[str, str], entries: Iterable[Entry], names: Iterable[str], contents: Contents
) -> str:
    """Returns the file's path from `root`."""
    name = f"{FOLDER}/{secrets.token_hex(4)}.zip"
    (root / FOLDER).mkdir()
    with zipfile.ZipFile(root / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_INDEX, msgspec.json.encode(_Index(setting, list(entries))))
        for each in sorted(names):
            archive.writestr(each, contents.get(each))
    return name
