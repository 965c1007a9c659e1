"""A package that a decoder is built from, taken from its wheel without its dependencies and without installing it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..targets.releases import fetch_release
from .isolated import Finder


@contextmanager
def borrowed(package: str, distribution: str, version: str) -> Iterator[None]:
    """`package` can be imported while this lasts, as a target's is. Other checks in the worker never see it."""
    if package in sys.modules:
        yield
        return
    finder = Finder(package, fetch_release(distribution, version, package) / package)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
