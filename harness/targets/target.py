"""A target whose files are on disk."""

import hashlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from ...reports import model
from ..errors import SeamproofError

Kind = Literal["release", "wheel", "tree", "revision", "installed", "reference", "adapter"]


class Target(msgspec.Struct, kw_only=True, frozen=True):
    """`location` is the package's folder, or an adapter's file. It is never stored; `spec` and `label` are.

    `declarations` are the files in which it declares models of its own. `root` is the top of an adapter file's project,
    and `work_tree` that of the repository which a revision of it was taken from.
    """

    label: str
    spec: str
    kind: Kind
    engine: str
    location: str
    sha256: str
    version: str | None = None
    fault: str | None = None
    declarations: tuple[str, ...] = ()
    folder: str = ""
    root: str = ""
    work_tree: str = ""

    def record(self) -> model.Target:
        return model.Target(
            label=self.label,
            spec=self.spec,
            kind=self.kind,
            version=self.version,
            sha256=self.sha256,
            folder=self.folder,
        )


def content_hash(package: Path) -> str:
    """A digest of the code and configuration under `package`. A release and a copy of it have the same one."""
    digest = hashlib.sha256()
    try:
        for folder, subfolders, names in os.walk(package):
            subfolders.sort()
            for path in (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".yaml"))):
                if path.is_file():
                    digest.update(os.fsencode(path.relative_to(package).as_posix()) + b"\0")
                    digest.update(hashlib.sha256(path.read_bytes()).digest())
    except OSError as error:
        raise SeamproofError(f"cannot read {error.filename}: {error.strerror}") from None
    return digest.hexdigest()
