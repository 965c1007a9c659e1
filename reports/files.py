"""Reading and writing single files, with errors that name the file and the remedy."""

import codecs
import hashlib
import os
import secrets
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .model import FORMAT, ReportError

MAX_DOCUMENT_BYTES = 256 << 20

Document = TypeVar("Document")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """The text of a file as an editor on any system may have saved it."""
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ReportError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise ReportError(f"cannot read {path}: {error.strerror}; check the path") from None
    try:
        return data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReportError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ReportError(f"{path} is not valid TOML: {error}") from None


def require_format(path: Path, document: object) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ReportError(f"{path} has no whole number for `format`, so it is not a file that seamproof wrote")
    if version > FORMAT:
        raise ReportError(f"{path} has format {version} and this seamproof reads up to {FORMAT}; upgrade seamproof")


def read_json(path: Path, kind: type[Document], what: str) -> Document:
    try:
        document = msgspec.json.decode(read_text(path))
        require_format(path, document)
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise ReportError(f"{path} is not {what}: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ReportError(f"{path} is cut short or damaged ({error}); copy it again, or run again") from None


def to_json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, and a failed write leaves the old one."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(text.encode())
        os.replace(draft, path)
    except OSError as error:
        raise ReportError(f"cannot write {path}: {error.strerror}; it is unchanged") from None
    finally:
        if draft.exists():
            draft.unlink()
