"""Inside a worker: seeing which lines the gate runs, and putting a mutated copy of a function in its place.

The copy is in memory. The target's files are never written.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial, reduce
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from ..loading.source import Source
from ..locating.following import Listener, following
from ..running.messages import Mutant
from .operators import functions


def _code_named(code: CodeType, name: str) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from [constant] if constant.co_qualname == name else _code_named(constant, name)


def _function(source: Source, mutant: Mutant) -> FunctionType:
    """The plain function, from under whatever decorates it."""
    found: Any = reduce(inspect.getattr_static, mutant.function.split("."), source.module(mutant.module))
    for holder in ("fget", "func", "__func__"):
        found = getattr(found, holder, found)
    function: FunctionType = inspect.unwrap(found)
    return function


@contextmanager
def planted(source: Source, mutant: Mutant | None) -> Iterator[None]:
    if mutant is None:
        yield
        return
    file = source.file(mutant.module)
    tree = ast.parse(file.read_bytes())
    (replacement,) = ast.parse(mutant.code).body
    assert isinstance(replacement, ast.FunctionDef)
    function = _function(source, mutant)
    # Compiling the whole module gives the function the same closure as the original. Its `__class__` must stay in it
    # even where the mutant has lost its call of `super()`.
    keep = [ast.parse(f"if False: {name}").body[0] for name in function.__code__.co_freevars]
    functions(tree)[mutant.function].body = replacement.body + keep
    *_, code = _code_named(compile(tree, str(file), "exec", dont_inherit=True), mutant.function)
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


@cache
def _lines_of(code: CodeType) -> set[int]:
    return {line for *_, line in code.co_lines() if line and line != code.co_firstlineno} or {code.co_firstlineno}


@contextmanager
def watching(source: Source, entry_points: dict[str, list[str]]) -> Iterator[dict[str, set[int]]]:
    """Collects the lines that run in these modules or packages, by module, inside a call of an entry point."""
    places = {source.file(name).with_suffix(""): name for name in entry_points}
    lines: dict[str, set[int]] = {}
    depth = 0
    # Code whose every line has been seen is followed no further, or a long request would outlast the time limit.
    exhausted: dict[int, CodeType] = {}

    @cache
    def locate(file: str) -> tuple[str, list[str]] | None:
        path = Path(file).with_suffix("")
        name = next((name for place, name in places.items() if path.is_relative_to(place)), None)
        if name is None or path.name == "__init__":
            return None
        return ".".join([source.place(name), *path.relative_to(source.file(name).with_suffix("")).parts]), entry_points[
            name
        ]

    def inside(module: str, frame: FrameType, event: str, argument: object) -> None:
        nonlocal depth
        if event == "line":
            lines.setdefault(module, set()).add(frame.f_lineno)
        depth -= event == "return"

    def listener_for(frame: FrameType) -> Listener | None:
        nonlocal depth
        code = frame.f_code
        if (depth and id(code) in exhausted) or (place := locate(code.co_filename)) is None:
            return None
        module, entries = place
        if entries and not depth and code.co_name not in entries:
            return None
        if lines.get(module, set()) >= _lines_of(code):
            exhausted[id(code)] = code
        depth += 1
        return partial(inside, module)

    with following(listener_for) if entry_points else nullcontext():
        yield lines
