"""Why something could not be checked, in words that are safe to store."""

import errno
import os
import re
import traceback
from collections.abc import Mapping

INTERRUPTED = "the run was interrupted"

_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s'\"<>)]+", re.IGNORECASE)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.)\]<…/-])(?:[A-Za-z]:)?(?:[/\\][^\s/\\'\"<>:,()]+)+[/\\](?=[^\s/\\])")
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{16,}")


class SeamproofError(Exception):
    """Could not check. The message is one line, with the cause and the remedy."""


class Unsupported(SeamproofError):
    """The target does not have what the check is about. This is a skip, unless the check was asked for by name.

    `setup` is what was learnt about the target all the same, and goes in the result.
    """

    def __init__(self, reason: str, setup: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.setup = dict(setup or {})


def debugging() -> bool:
    return bool(os.environ.get("SEAMPROOF_DEBUG"))


def scrub(text: str) -> str:
    """`text` as one storable line: no absolute paths, addresses or tokens."""
    text = _ABSOLUTE_PATH.sub("…/", _URL.sub("(address removed)", _TOKEN.sub("(token removed)", text)))
    text = " ".join(text.encode(errors="backslashreplace").decode().split())
    return text if len(text) <= 600 else f"{text[:600]}…"


def full_disk(error: BaseException) -> SeamproofError | None:
    """It can stop any write, so it is recognised here and not at each one."""
    if isinstance(error, OSError) and (error.errno in (errno.ENOSPC, errno.EDQUOT) or "No usable temp" in str(error)):
        return SeamproofError("a disk is full; free some space, or move --out, SEAMPROOF_CACHE or TMPDIR to another")
    return None


def describe(error: BaseException) -> str:
    """An exception's type and message, and the line that raised it."""
    if isinstance(error := full_disk(error) or error, SeamproofError):
        return scrub(str(error))
    if isinstance(error, SyntaxError):
        return scrub(f"SyntaxError: {error.msg} ({os.path.basename(error.filename or '')}, line {error.lineno})")
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    return scrub("".join(traceback.format_exception_only(error)[:1])) + place
