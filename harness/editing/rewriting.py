"""Running one of the target's functions from a changed syntax tree. The target's files are never written."""

import __future__

import ast
import inspect
import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from types import CodeType, FunctionType
from typing import Any

from .operators import altered

_HOLDERS = {property: "fget", cached_property: "func", classmethod: "__func__", staticmethod: "__func__"}


@cache
def syntax(file: str) -> ast.Module:
    """The tree of the code that runs. Whoever changes a function for longer than a trial changes it here too."""
    return ast.parse("".join(linecache.getlines(file)))


def plain_function(value: Any) -> Any:
    """From under whatever decorates it."""
    for kind, holder in _HOLDERS.items():
        value = getattr(value, holder) if issubclass(type(value), kind) else value
    while (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
        value = wrapped
    return value


def compiled(node: ast.stmt, like: CodeType) -> CodeType:
    """The definition `node` of a module's or a class's function, with the closure of its present code, `like`.

    That must keep its `__class__` even if the change took out a call of `super()`.
    """
    *owners, name = like.co_qualname.split(".")
    keep = [ast.parse(f"if False: {free}").body[0] for free in like.co_freevars]
    tree: Any = altered(node, body=[*node.body, *keep], decorator_list=[])  # type: ignore[attr-defined]
    for owner in reversed(owners):
        (tree, inner) = ast.parse(f"class {owner}: pass").body[0], tree
        tree.body = [inner]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(ast.Module([tree], []), like.co_filename, "exec", flags, dont_inherit=True)
    for each in (*owners, name):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == each)
    return code


@contextmanager
def rewritten(function: FunctionType, code: CodeType) -> Iterator[None]:
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original
