"""Reading parts of files from a model hub, with huggingface_hub's endpoint, token, proxy and offline settings."""

import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import SeamproofError

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 30
_COMMIT = re.compile(r"[0-9a-f]{40}")


class NotFound(SeamproofError):
    pass


class Unreachable(SeamproofError):
    pass


def is_commit(revision: str) -> bool:
    return bool(_COMMIT.fullmatch(revision))


def fetch_files(repository: str, revision: str, names: Sequence[str], note: Callable[[str], None]) -> Path:
    """The snapshot folder that holds these files, in huggingface_hub's standard cache. Its name is the commit."""
    from huggingface_hub import snapshot_download

    note(f"fetching {repository}")
    return Path(snapshot_download(repository, revision=revision, allow_patterns=list(names)))


class Repository:
    """One revision of a repository. `note` hears of progress, also while bytes are only being skipped."""

    def __init__(self, name: str, revision: str, note: Callable[[str], None]) -> None:
        self.name, self.revision, self._note = name, revision, note
        self.sizes: dict[str, int] = {}
        self.hashes: dict[str, str] = {}

    def _open(self, method: str, file: str, start: int = 0, stop: int | None = None) -> Any:
        from huggingface_hub import constants, get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        if constants.HF_HUB_OFFLINE:
            raise Unreachable(f"{self.name} is not cached and HF_HUB_OFFLINE is set; unset it, or pass --weights DIR")
        headers = {**build_hf_headers(library_name="seamproof"), "Accept-Encoding": "identity"}
        if start or stop is not None:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        url = f"{constants.ENDPOINT}/{self.name}/resolve/{quote(self.revision, safe='')}/{quote(file)}"
        return get_session().stream(method, url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS)

    def _accept(self, file: str, response: Any) -> int:
        """Check a response, and return the offset of its first byte."""
        status = response.status_code
        if status in (401, 403):
            raise SeamproofError(
                f"the hub refused {self.name} ({status}); check the name, accept its licence and set HF_TOKEN, "
                "or pass --weights DIR"
            )
        if status == 404:
            raise NotFound(f"the hub has no {file} in {self.name}@{self.revision} (404); check the name and revision")
        if status == 416:
            raise SeamproofError(f"{file} in {self.name} is shorter than its header says; try another revision")
        if status not in (200, 206):
            raise ConnectionError(f"status {status}")
        # Every later read is pinned to the commit of the first, so a push in between cannot mix two checkpoints.
        for step in (*response.history, response):
            if not is_commit(self.revision) and is_commit(commit := step.headers.get("x-repo-commit", "")):
                self.revision = commit
            if linked := re.fullmatch(r'"?([0-9a-f]{64})"?', step.headers.get("x-linked-etag", "")):
                self.hashes[file] = linked[1]
        if status == 200:
            if "content-length" in response.headers:
                self.sizes[file] = int(response.headers["content-length"])
            return 0
        if not (span := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("content-range", ""))):
            raise ConnectionError("a partial answer that does not say which part")
        if span[2] != "*":
            self.sizes[file] = int(span[2])
        return int(span[1])

    def _after_failure(self, file: str, error: Exception, failures: int) -> None:
        # huggingface_hub 1 and 2 use different HTTP libraries, whose errors have no base in common but Exception.
        if isinstance(error, SeamproofError):
            raise error
        if failures == _ATTEMPTS:
            cause = str(error) if isinstance(error, ConnectionError) else type(error).__name__
            message = f"cannot read {file} from {self.name} ({cause}); run again to go on from where this stopped"
            raise Unreachable(message) from None
        self._note(f"retrying {file}")
        time.sleep(0.1 * 3**failures if failures > 1 else 0)

    def look_up(self, file: str) -> None:
        """Learn the revision's commit, and the file's size and hash where the hub gives them."""
        for failures in itertools.count(1):
            try:
                with self._open("HEAD", file) as response:
                    self._accept(file, response)
                return
            except Exception as error:
                self._after_failure(file, error, failures)

    def read(self, file: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Bytes `start` to `stop`. Goes on after a cut connection, and skips ahead if the server ignores ranges."""
        failures = 0
        while stop is None or start < stop:
            try:
                with self._open("GET", file, start, stop) as response:
                    position = self._accept(file, response)
                    if position > start:
                        raise ConnectionError("an answer from the wrong offset")
                    for block in response.iter_bytes():
                        piece = block[max(0, start - position) : None if stop is None else stop - position]
                        position += len(block)
                        self._note("")
                        if piece:
                            start, failures = start + len(piece), 0
                            yield piece
                        if start == stop:
                            return
                if stop is None:
                    return
                if self.sizes.get(file, stop) < stop:
                    raise SeamproofError(f"{file} in {self.name} is cut short; try another revision")
                raise ConnectionError("the answer ended early")
            except Exception as error:
                failures += 1
                self._after_failure(file, error, failures)
