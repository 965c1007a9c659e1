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
from ...reports.model import Finding, ReportError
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
    """Bytes by their SHA-256, from this run or from an earlier one. They lie in `folder`, under that name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Path] = {}

    def add(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        if name not in self._files:
            (self._folder / name).write_bytes(data)
            self._files[name] = self._folder / name
        return name

    def add_evidence(self, finding: Finding) -> None:
        for name in finding.files:
            self.add(Path(finding.folder or "", name).read_bytes())

    def get(self, name: str) -> bytes:
        """Raises KeyError for what is missing. So it does for what was damaged, since that has another name."""
        return self._files[name].read_bytes()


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
            with zipfile.ZipFile(folder / name) as archive:
                index = msgspec.json.decode(_member(archive, _INDEX), type=_Index)
                if index.setting != setting:
                    raise ReportError(f"it differs from this run in its {_difference(index.setting, setting)}")
                for member in archive.namelist():
                    contents.add(_member(archive, member))
        except _DAMAGE as error:
            raise ReportError(f"its {name} is damaged, or was written by another seamproof ({error})") from None
        entries += index.entries
    for _, finding in (pair for each in run.targets for pair in each.findings()):
        contents.add_evidence(finding)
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
