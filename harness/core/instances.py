"""Instances of a target's decoder class with another decoder inside."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any, TypeVar

from torch import nn

from ..loading.deferred import Deferred
from ..patching import replaced

Module = TypeVar("Module", bound=nn.Module)


class _Nothing(nn.Module):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__()

    @classmethod
    def _from_config(cls, *arguments: object, **options: object) -> "_Nothing":
        return cls()


def without_layers(module: ModuleType) -> AbstractContextManager[None]:
    """While this lasts, the transformers layers that `module` builds are empty, and are not even imported.

    A class's own `__init__` can then run in full for a tracer, so whatever it prepares for the crop is there.
    """

    def origin(value: object) -> str:
        return value.origin if isinstance(value, Deferred) else value.__module__ if isinstance(value, type) else ""

    layers = [n for n, v in vars(module).items() if origin(v).startswith("transformers.") and ".modeling_" in origin(v)]
    return replaced(module, **dict.fromkeys(layers, _Nothing))


def fresh_copy(instance: Module) -> Module:
    """A copy that shares the weights and nothing that a call could leave state in."""
    fresh = object.__new__(type(instance))
    vars(fresh).update(
        {
            name: copy.copy(value) if isinstance(value, dict | list | set) else value
            for name, value in vars(instance).items()
        }
    )
    return fresh


def twin(instance: Module) -> Module:
    """Like `fresh_copy`, for an instance that keeps state in its layers too."""
    return copy.deepcopy(instance, {id(tensor): tensor for tensor in instance.state_dict(keep_vars=True).values()})


@contextmanager
def constructed_with(cls: type, **overrides: object) -> Iterator[list[Any]]:
    """Pass `overrides` to every `cls` that the block makes. Yields the list of those instances."""
    original: Callable[..., None] = cls.__init__  # type: ignore[misc]
    made: list[Any] = []

    def construct(instance: object, *arguments: object, **options: object) -> None:
        original(instance, *arguments, **{**options, **overrides})
        made.append(instance)

    cls.__init__ = construct  # type: ignore[misc]
    try:
        yield made
    finally:
        cls.__init__ = original  # type: ignore[misc]
