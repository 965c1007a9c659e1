"""A model hub, through huggingface_hub: whole files into its standard cache, and ranges of files too large for that."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...reports.model import Scalar
from ..errors import SeamproofError, scrub
from ..patching import replaced
from .choice import UNPINNED_EVENT

_ATTEMPTS = 4
# huggingface_hub tells of progress once a block, and its own 10 MiB can outlast a worker's time limit.
_BLOCK_BYTES = 64 << 10


class NotFound(SeamproofError):
    pass


def _explain(error: BaseException, repository: str, revision: str, file: str) -> SeamproofError:
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    if isinstance(error, LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, OfflineModeIsEnabled):
        return SeamproofError(
            f"{file} of {repository} is not cached and HF_HUB_OFFLINE is set; unset it, or pass --weights DIR"
        )
    if status in (401, 403):
        return SeamproofError(
            f"the hub refused {repository} ({status}); check the name, accept its licence and set HF_TOKEN, "
            "or pass --weights DIR"
        )
    if status == 404:
        return NotFound(f"the hub has no {file} in {repository}@{revision} (404); check the name and revision")
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return SeamproofError(f"cannot cache {file}: {error.strerror}; free some space or set HF_HUB_CACHE")
    cause = f"status {status}" if status else scrub(f"{type(error).__name__}: {error}")
    return SeamproofError(f"cannot read {file} from {repository} ({cause}); run again, or pass --weights DIR")


@dataclass
class Repository:
    """`revision` becomes a commit with the first file that is fetched, so a push cannot mix two checkpoints.

    `note` hears of progress.
    """

    name: str
    revision: str
    note: Callable[[str], None]

    def record(self) -> dict[str, Scalar]:
        return {"weights": "pretrained", "weights_source": self.name, "weights_revision": self.revision}

    def note_progress(self, done_bytes: float, total_bytes: float) -> None:
        self.note(f"downloading {self.name}: {done_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB")

    @contextmanager
    def waiting(self) -> Iterator[threading.Event]:
        """Vouch for progress until the event is set.

        A Retry-After, or another process's download, is a wait that has time limits of its own. Once bytes arrive,
        only they count as progress.
        """
        over = threading.Event()

        def vouch() -> None:
            while not over.wait(0.5):
                self.note(f"waiting for {self.name}")

        thread = threading.Thread(target=vouch, daemon=True)
        thread.start()
        try:
            yield over
        finally:
            over.set()
            thread.join()

    @contextmanager
    def _asking(self, file: str) -> Iterator[threading.Event]:
        try:
            with self.waiting() as answered:
                yield answered
        # huggingface_hub 1 and 2 use different HTTP libraries, whose errors have no base in common but Exception.
        except Exception as error:
            raise _explain(error, self.name, self.revision, file) from None

    def fetch(self, file: str) -> Path:
        """The whole file, in huggingface_hub's standard cache."""
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.utils.tqdm import tqdm

        note_progress = self.note_progress

        class Notes(tqdm):
            def __init__(self, **options: Any) -> None:
                super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]
                answered.set()

            def update(self, n: float | None = 1) -> None:
                if n:
                    self.n += n
                    note_progress(self.n, self.total or self.n)

        if not re.fullmatch("[0-9a-f]{40}", self.revision):
            sys.audit(UNPINNED_EVENT)
        with self._asking(file) as answered, replaced(constants, DOWNLOAD_CHUNK_SIZE=_BLOCK_BYTES):
            path = Path(hf_hub_download(self.name, file, revision=self.revision, tqdm_class=Notes))
        self.revision = path.parents[file.count("/")].name
        return path

    def is_cached(self, file: str) -> bool:
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(self.name, file, revision=self.revision), str)

    def size(self, file: str) -> int:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with self._asking(file):
            url = hf_hub_url(self.name, file, revision=self.revision)
            return get_hf_file_metadata(url, retry_on_errors=True).size or 0

    def _open(self, stack: ExitStack, file: str, start: int, stop: int) -> tuple[Any, int]:
        """A response, and the offset of its first byte."""
        from huggingface_hub import constants, hf_hub_url
        from huggingface_hub.utils import (  # type: ignore[attr-defined]
            build_hf_headers,
            hf_raise_for_status,
            http_stream_backoff,
        )

        with self._asking(file):
            request = http_stream_backoff(
                "GET",
                hf_hub_url(self.name, file, revision=self.revision),
                headers={**build_hf_headers(), "Accept-Encoding": "identity", "Range": f"bytes={start}-{stop - 1}"},
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            )
            response = stack.enter_context(request)
            hf_raise_for_status(response)
            span = response.headers["content-range"] if response.status_code == 206 else "0"
            if (first := int(span.removeprefix("bytes ").partition("-")[0])) > start:
                raise ConnectionError("an answer from the wrong offset")
        return response, first

    def read(self, file: str, start: int, stop: int) -> Iterator[bytes]:
        """Bytes `start` to `stop`. Goes on after a cut connection, and skips ahead if the server ignores ranges."""
        failures = 0
        while start < stop:
            with ExitStack() as stack:
                response, position = self._open(stack, file, start, stop)
                cause = "the answer ended early"
                try:
                    for block in response.iter_bytes():
                        piece = block[max(0, start - position) : stop - position]
                        position += len(block)
                        self.note("")
                        if piece:
                            start, failures = start + len(piece), 0
                            yield piece
                        if start == stop:
                            return
                except Exception as error:
                    cause = type(error).__name__
            if (failures := failures + 1) == _ATTEMPTS:
                raise SeamproofError(
                    f"cannot read {file} from {self.name} ({cause}); run again to go on from where this stopped"
                )
