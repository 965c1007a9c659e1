"""Changing what a library or the target does, for a while."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, **values: object) -> Iterator[None]:
    """Those of `values` that a module or an instance has, for as long as the block lasts."""
    scope, present = vars(owner), {name: value for name, value in values.items() if hasattr(owner, name)}
    before = {name: scope[name] for name in present if name in scope}
    scope.update(present)
    try:
        yield
    finally:
        for name in present:
            del scope[name]
        scope.update(before)
