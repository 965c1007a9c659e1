"""Seeing whether some statements of the target run, on any thread and at no cost to the others.

A file that holds one is compiled with a call in front of it. The files on disk are left as they are.
"""

import ast
import builtins
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

# In place of a line: some function of the file has run.
ANY_FUNCTION = 0
_CALL = "__seamproof_ran__"

# Each file and line that has run.
ran: set[tuple[str, int]] = set()
_watched: dict[str, Collection[int]] = {}


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _blocks(node: ast.AST, *, in_function: bool = False) -> Iterator[list[ast.stmt]]:
    """Each list of statements that lies in a function. What lies outside runs when the file is imported."""
    in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for _, value in ast.iter_fields(node):
        if isinstance(value, list) and value and isinstance(value[0], ast.stmt | ast.excepthandler | ast.match_case):
            yield from [value] * (in_function and isinstance(value[0], ast.stmt))
            for child in list(value):
                yield from _blocks(child, in_function=in_function)


def statements(tree: ast.AST) -> list[ast.stmt]:
    """Those that can be probed, in the order of the text."""
    found = (each for block in _blocks(tree) for each in block if not _is_docstring(each))
    return sorted(found, key=lambda each: (each.lineno, each.col_offset))


def compiled(source: bytes, file: str) -> CodeType:
    if (lines := _watched.get(file)) is None:
        return compile(source, file, "exec", dont_inherit=True)

    def probe(line: int, before: ast.stmt) -> ast.stmt:
        call = ast.Call(ast.Name(_CALL, ast.Load()), [ast.Constant((file, line))], [])  # type: ignore[arg-type]
        return ast.fix_missing_locations(ast.copy_location(ast.Expr(call), before))

    tree = ast.parse(source, file)
    bodies = {id(each.body) for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
    for block in list(_blocks(tree)):
        first = next((each for each in block if not _is_docstring(each)), None) if id(block) in bodies else None
        for index, each in reversed(list(enumerate(block))):
            own = [ANY_FUNCTION] * (each is first) + [each.lineno] * (each.lineno in lines and not _is_docstring(each))
            block[index:index] = [probe(line, each) for line in own]
    return compile(tree, file, "exec", dont_inherit=True)


def watch(root: Path, lines: Mapping[str, Collection[int]]) -> None:
    """Before the target is imported. `lines` are the first lines of statements, by each file's path from `root`."""
    _watched.update({str(root / name): own for name, own in lines.items()})
    vars(builtins)[_CALL] = ran.add
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return compiled(loader.get_data(loader.path), loader.path) if loader.path in _watched else usual(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def watches() -> bool:
    return bool(_watched)


def is_watched(name: str, line: int) -> bool:
    """`name` is a path from the root."""
    return any(line in lines and file.endswith(f"/{name}") for file, lines in _watched.items())


def taken(root: Path) -> list[tuple[str, int]]:
    """What has run since this was last asked."""
    found = sorted((Path(file).relative_to(root).as_posix(), line) for file, line in ran.copy())
    ran.clear()
    return found
