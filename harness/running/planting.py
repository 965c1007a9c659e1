"""Inside a worker: seeing which lines the gate runs, and putting a mutated copy of a function in its place.

The copy is in memory. The target's files are never written.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial, reduce
from pathlib import Path
from types import CodeType, FrameType

from ..editing.following import Listener, following
from ..editing.operators import functions
from ..editing.rewriting import compiled, plain_function, rewritten, syntax
from ..loading.source import Source
from .messages import Mutant


def _blocks(node: ast.AST) -> Iterator[ast.stmt]:
    """Every statement under `node`, in the order of the text."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from [child] if isinstance(child, ast.stmt) else []
            yield from _blocks(child)


@contextmanager
def planted(source: Source, mutant: Mutant | None) -> Iterator[None]:
    """Locating sees the mutant as if it were the file's text, with each statement on the line that it had."""
    if mutant is None:
        yield
        return
    function = plain_function(reduce(inspect.getattr_static, mutant.function.split("."), source.module(mutant.module)))
    node = functions(syntax(str(source.file(mutant.module))))[mutant.function]
    (replacement,) = ast.parse(mutant.code).body
    assert isinstance(replacement, ast.FunctionDef)
    for old, new in zip(_blocks(node), _blocks(replacement), strict=False):
        for each in ast.walk(new):
            vars(each).update(lineno=old.lineno, end_lineno=old.lineno, col_offset=0, end_col_offset=0)
        ast.copy_location(new, old)
    original, node.body = node.body, replacement.body
    try:
        with rewritten(function, compiled(node, function.__code__)):
            yield
    finally:
        node.body = original


@cache
def _lines_of(code: CodeType) -> set[int]:
    return {line for *_, line in code.co_lines() if line and line != code.co_firstlineno} or {code.co_firstlineno}


@contextmanager
def watching(source: Source, entry_points: dict[str, list[str]]) -> Iterator[dict[str, set[int]]]:
    """Collects the lines that run in these modules or packages, by module, inside a call of an entry point."""
    places = {source.file(name).with_suffix(""): name for name in entry_points}
    lines: dict[str, set[int]] = {}
    # Not a count: a generator that is followed no further still tells its old listener of each yield.
    running: set[FrameType] = set()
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
        if event == "line":
            lines.setdefault(module, set()).add(frame.f_lineno)
        elif event == "return":
            running.discard(frame)

    def listener_for(frame: FrameType) -> Listener | None:
        code = frame.f_code
        if (running and id(code) in exhausted) or (place := locate(code.co_filename)) is None:
            return None
        module, entries = place
        if entries and not running and code.co_name not in entries:
            return None
        if lines.get(module, set()) >= _lines_of(code):
            exhausted[id(code)] = code
        running.add(frame)
        return partial(inside, module)

    with following(listener_for) if entry_points else nullcontext():
        yield lines
