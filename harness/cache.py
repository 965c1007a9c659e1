"""The cache of releases and weights."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import SeamproofError


def cache_root() -> Path:
    """`SEAMPROOF_CACHE`, or `seamproof` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seamproof")
    return Path(os.environ.get("SEAMPROOF_CACHE") or default).absolute()


def cache_folder(*names: str) -> Path:
    folder = cache_root().joinpath(*names)
    with writing_cache():
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def writing_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise SeamproofError(f"cannot write to the cache: {cause}; free some space or set SEAMPROOF_CACHE") from None
