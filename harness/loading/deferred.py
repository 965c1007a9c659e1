"""Importing transformers' model classes only when they are first used.

They take longer to import than the whole grid takes to run, and a tracer never needs them.
"""

import importlib
import sys
import types
from collections.abc import Sequence
from typing import Any


class Deferred:
    """Forwards everything to the real class, and gives its place in the importing module up to it."""

    def __init__(self, module: str, name: str, scope: dict[str, Any]) -> None:
        self.origin = module
        self._name, self._scope = name, scope

    def _real(self) -> Any:
        try:
            real = getattr(importlib.import_module(self.origin), self._name)
        except AttributeError:
            raise ImportError(f"cannot import {self._name} from {self.origin}") from None
        self._scope.update({name: real for name, value in self._scope.items() if value is self})
        return real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._real()(*arguments, **options)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._real(),)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._real())

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self._real())

    def __or__(self, other: Any) -> Any:
        return self._real() | (other._real() if isinstance(other, Deferred) else other)

    __ror__ = __or__


def defer(module: str, names: Sequence[str], scope: dict[str, Any]) -> types.SimpleNamespace | None:
    """What `from module import names` should see, if that import can wait."""
    all_classes = names and all(name[0].isupper() and not name.isupper() for name in names)
    if not (module.startswith("transformers.models.") and all_classes) or module in sys.modules:
        return None
    return types.SimpleNamespace(**{name: Deferred(module, name, scope) for name in names})
