"""A model hub, through huggingface_hub: whole files into its standard cache, and ranges of files too large for that."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import SeamproofError, scrub
from ..patching import replaced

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
    if status == 416:
        return SeamproofError(f"{file} in {repository} is shorter than its header says; try another revision")
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return SeamproofError(f"cannot cache {file}: {error.strerror}; free some space or set HF_HUB_CACHE")
    cause = f"status {status}" if status else scrub(f"{type(error).__name__}: {error}")
    return SeamproofError(f"cannot read {file} from {repository} ({cause}); run again, or pass --weights DIR")


@contextmanager
def _asking(repository: str, revision: str, file: str, note: Callable[[str], None]) -> Iterator[threading.Event]:
    """Vouch for progress until the event is set, and turn a failure into one line.

    Before bytes arrive, huggingface_hub may wait out a Retry-After or another process's download, and its own time
    limits end that. Once they do, only they count as progress.
    """
    answered = threading.Event()

    def vouch() -> None:
        while not answered.wait(0.5):
            note(f"waiting for {repository}")

    thread = threading.Thread(target=vouch, daemon=True)
    thread.start()
    try:
        yield answered
    # huggingface_hub 1 and 2 use different HTTP libraries, whose errors have no base in common but Exception.
    except Exception as error:
        raise _explain(error, repository, revision, file) from None
    finally:
        answered.set()
        thread.join()


def progress(repository: str, done_bytes: float, total_bytes: float) -> str:
    return f"downloading {repository}: {done_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB"


def _download(repository: str, revision: str, file: str, note: Callable[[str], None]) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Notes(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]
            answered.set()

        def update(self, n: float | None = 1) -> None:
            if n:
                self.n += n
                note(progress(repository, self.n, self.total or self.n))

    with _asking(repository, revision, file, note) as answered, replaced(constants, DOWNLOAD_CHUNK_SIZE=_BLOCK_BYTES):
        return Path(hf_hub_download(repository, file, revision=revision, tqdm_class=Notes))


def fetch_files(repository: str, revision: str, names: Sequence[str], note: Callable[[str], None]) -> Path:
    """The snapshot folder that holds these files, in huggingface_hub's standard cache. Its name is the commit."""
    for name in names:
        folder = _download(repository, revision, name, note).parents[name.count("/")]
        # The rest come from the commit of the first, so a push in between cannot mix two checkpoints.
        revision = folder.name
    return folder


def cached_file(repository: str, commit: str, name: str) -> Path | None:
    """The whole file, if anything has put it in the standard cache."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name, revision=commit)
    return Path(found) if isinstance(found, str) else None


class Ranges:
    """Parts of the files of one commit. `note` hears of progress, also while bytes are only being skipped."""

    def __init__(self, repository: str, commit: str, note: Callable[[str], None]) -> None:
        self.repository, self._commit, self._note = repository, commit, note
        self.sizes: dict[str, int] = {}

    def _open(self, stack: ExitStack, file: str, start: int, stop: int) -> tuple[Any, int]:
        """A response, and the offset of its first byte."""
        from huggingface_hub import constants, hf_hub_url
        from huggingface_hub.utils import (  # type: ignore[attr-defined]
            build_hf_headers,
            hf_raise_for_status,
            http_stream_backoff,
        )

        with _asking(self.repository, self._commit, file, self._note):
            request = http_stream_backoff(
                "GET",
                hf_hub_url(self.repository, file, revision=self._commit),
                headers={**build_hf_headers(), "Accept-Encoding": "identity", "Range": f"bytes={start}-{stop - 1}"},
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            )
            response = stack.enter_context(request)
            hf_raise_for_status(response)
            first, size = 0, response.headers.get("content-length", "")
            if response.status_code == 206:
                span, _, size = response.headers["content-range"].removeprefix("bytes ").partition("/")
                first = int(span.partition("-")[0])
            if first > start:
                raise ConnectionError("an answer from the wrong offset")
        if size.isdecimal():
            self.sizes[file] = int(size)
        return response, first

    def read(self, file: str, start: int, stop: int) -> Iterator[bytes]:
        """Bytes `start` to `stop`. Goes on after a cut connection, and skips ahead if the server ignores ranges."""
        failures = 0
        while start < stop:
            with ExitStack() as stack:
                response, position = self._open(stack, file, start, stop)
                if self.sizes.get(file, stop) < stop:
                    raise SeamproofError(f"{file} in {self.repository} is cut short; try another revision")
                cause = "the answer ended early"
                try:
                    for block in response.iter_bytes():
                        piece = block[max(0, start - position) : stop - position]
                        position += len(block)
                        self._note("")
                        if piece:
                            start, failures = start + len(piece), 0
                            yield piece
                        if start == stop:
                            return
                except Exception as error:
                    cause = type(error).__name__
            if (failures := failures + 1) == _ATTEMPTS:
                raise SeamproofError(
                    f"cannot read {file} from {self.repository} ({cause}); run again to go on from where this stopped"
                )
