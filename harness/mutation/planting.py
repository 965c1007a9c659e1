"""Inside a worker: seeing which lines the gate runs, and putting a mutated copy of a function in its place.

The copy is in memory. The target's files are never written.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from types import CodeType, FrameType
from typing import Any

from ..loading.source import Source
from ..running.messages import Mutant
from .operators import functions


def _code_named(code: CodeType, name: str) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from [constant] if constant.co_qualname == name else _code_named(constant, name)


@contextmanager
def planted(source: Source, mutant: Mutant | None) -> Iterator[None]:
    if mutant is None:
        yield
        return
    file = source.file(mutant.module)
    tree = ast.parse(file.read_bytes())
    (replacement,) = ast.parse(mutant.code).body
    assert isinstance(replacement, ast.FunctionDef)
    functions(tree)[mutant.function].body = replacement.body
    # Compiling the whole module gives the function the same closure as the original, `__class__` included.
    *_, code = _code_named(compile(tree, str(file), "exec", dont_inherit=True), mutant.function)
    function = inspect.unwrap(reduce(getattr, mutant.function.split("."), source.module(mutant.module)))  # type: ignore[arg-type]
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


@contextmanager
def watching(source: Source, entry_points: dict[str, list[str]]) -> Iterator[dict[str, set[int]]]:
    """Collects the lines that run in these modules, inside a call of one of their entry points."""
    modules = {str(source.file(module)): module for module in entry_points}
    lines: dict[str, set[int]] = {module: set() for module in entry_points}
    depth = 0

    def inside(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal depth
        if event == "line":
            lines[modules[frame.f_code.co_filename]].add(frame.f_lineno)
        depth -= event == "return"
        return inside

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal depth
        module = modules.get(frame.f_code.co_filename)
        if module is None or not (depth or frame.f_code.co_name in entry_points[module]):
            return None
        depth += 1
        return inside

    sys.settrace(on_call if entry_points else None)
    try:
        yield lines
    finally:
        sys.settrace(None)
