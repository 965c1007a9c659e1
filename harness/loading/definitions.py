"""Finding a class or a function that no registry names, by importing the modules that it may have moved to."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import SeamproofError
from .source import Source, member
from .standins import StandInUsed, forget_uses, raise_if_used
from .traits import only_with, parts, renamed_in


def _imported(source: Source, files: Iterable[Path]) -> Iterator[ModuleType]:
    """Those that load. A file that is only a guess must not end the check."""
    for file in sorted(files):
        raise_if_used()
        with suppress(SeamproofError, StandInUsed):
            yield source.module(".".join(file.relative_to(source.folder).with_suffix("").parts))
        forget_uses()


def _places(source: Source, usual: Path, user: ModuleType | None) -> Iterator[list[ModuleType]]:
    """Groups of modules, the likeliest first. A later group is imported only if it is asked for."""
    yield [user] if user else []
    yield list(_imported(source, source.folder.rglob(usual.name)))
    yield list(_imported(source, usual.parent.glob("[!_]*.py")))
    yield list(_imported(source, Path(str(user.__file__)).parent.rglob("[!_]*.py"))) if user else []


def definition(source: Source, module: str, name: str, *traits: str, user: object = None) -> Any:
    """`name` of `module`, or what has taken its place. `user` is a class or function of the model that needs it.

    One that has moved is known by its name, and one that was renamed by its `traits`.
    """
    usual = [source.module(module)] if source.has(module) else []
    if usual and hasattr(usual[0], name):
        return getattr(usual[0], name)
    if usual and (renamed := renamed_in(usual[0], traits)):
        return renamed[1]
    groups = []
    for modules in _places(source, source.file(module), inspect.getmodule(user) if user else None):
        groups.append([part for each in modules for part in parts(each)])
        if len(named := {value for called, value in groups[-1] if called == name}) == 1:
            return named.pop()
    if renamed := next(filter(None, (only_with(traits, group) for group in groups)), None):
        return renamed[1]
    # This raises, and says what is missing.
    return member(source.module(module), name)


def home(value: Any) -> ModuleType:
    """The module that defines a class or a function."""
    return sys.modules[value.__module__]
