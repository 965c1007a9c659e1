"""Knowing a class, a function or a layer again after it was renamed.

A *trait* is the name of one of its attributes or parameters. One candidate with all the traits is it; two are not.
A class does not compete with one that it is derived from.
"""

import inspect
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import ModuleType

from torch import nn


def _traits(value: object) -> set[str]:
    names = set(dir(value))
    with suppress(TypeError, ValueError):
        if callable(value):
            names.update(inspect.signature(value).parameters)
    return names


def _top(module: str | None) -> str:
    return (module or "").partition(".")[0]


def parts(owner: object) -> Iterator[tuple[str, object]]:
    """An object's methods and layers, or the classes and functions that a module has from its own package."""
    for name, value in inspect.getmembers_static(owner):
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        is_code = inspect.isclass(value) or inspect.isfunction(value) or hasattr(type(value), "cache_info")
        if is_code and (not isinstance(owner, ModuleType) or _top(value.__module__) == _top(owner.__name__)):
            yield name, value
    if isinstance(owner, nn.Module):
        yield from owner.named_children()


def _bases(value: object) -> tuple[type, ...]:
    return value.__mro__[1:] if isinstance(value, type) else ()


def only_with(traits: Collection[str], candidates: Iterable[tuple[str, object]]) -> tuple[str, object] | None:
    fitting = {id(value): (name, value) for name, value in candidates if traits and _traits(value).issuperset(traits)}
    derived = {key for key, (_, value) in fitting.items() for base in _bases(value) if id(base) in fitting}
    return fitting[plain.pop()] if len(plain := fitting.keys() - derived) == 1 else None


def renamed_in(owner: object, traits: Collection[str]) -> tuple[str, object] | None:
    """What a module defines itself comes before what it imports."""
    found = list(parts(owner))
    own = (part for part in found if isinstance(owner, ModuleType) and part[1].__module__ == owner.__name__)
    return only_with(traits, own) or only_with(traits, found)
