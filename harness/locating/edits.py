"""Small edits to a statement. One that mends a failing case shows that the statement decides it."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from ..editing.operators import altered, changes, off_by_one, swapped
from ..editing.rewriting import compiled, rewritten
from .statements import Function, Statement

_LONGEST_QUOTE = 48


@dataclass(frozen=True, eq=False)
class Edit:
    statement: Statement
    old: ast.AST
    new: ast.AST

    @property
    def bypasses(self) -> bool:
        """Whether it only turns code, or a limit, off or on. That can hide a fault which lies elsewhere."""
        drops_a_limit = isinstance(self.old, ast.Call) and (self.new in self.old.args or isinstance(self.new, ast.Call))
        return drops_a_limit or isinstance(self.new, ast.Pass) or isinstance(self.statement.node, ast.If | ast.While)

    @cached_property
    def _code(self) -> CodeType:
        function = self.statement.function
        assert function.runnable
        tree: Any = swapped(self.old, self.new, function.parents)
        return compiled(tree, function.runnable.__code__)

    def applied(self) -> AbstractContextManager[None]:
        function: Any = self.statement.function.runnable
        return rewritten(function, self._code)

    def __str__(self) -> str:
        """Text in the target's code may be a path or a key, so it is never quoted."""
        if isinstance(self.new, ast.Pass):
            return "without this statement"
        if isinstance(self.new, ast.UnaryOp) and self.new.operand is self.old:
            return "with a condition here reversed"
        old, new = ast.unparse(self.old), ast.unparse(self.new)
        if {"'", '"', "\n"} & set(old) or max(len(old), len(new)) > _LONGEST_QUOTE:
            return "with a small edit here"
        return f"with `{new}` for `{old}`"


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _additions(node: ast.AST, function: Function, names: Sequence[str]) -> Iterator[ast.AST]:
    """The mutation operators mostly take away, and a fault may be something that is missing."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.FloorDiv):
        yield altered(node, op=ast.Mult())
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        yield altered(node, op=ast.FloorDiv())
    if isinstance(node, ast.Constant) and node.value is None:
        yield from map(_name, function.unused)
    if isinstance(node, ast.Slice):
        for side, step in (("lower", 1), ("upper", -1)):
            bounds = [] if getattr(node, side) else [ast.Constant(step), *map(_name, names)]
            yield from (altered(node, **{side: bound}) for bound in bounds)
    if isinstance(node, ast.Subscript):
        first, *rest = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        for index in map(_name, function.indices if getattr(first, "value", None) == 0 else ()):
            yield altered(node, slice=ast.Tuple([index, *rest], ast.Load()) if rest else index)


def _other_numbers(value: ast.expr, names: Sequence[str]) -> Iterator[tuple[ast.AST, ast.AST]]:
    inner = value.args if isinstance(value, ast.Call) and getattr(value.func, "id", "") in ("min", "max") else []
    yield from ((value, new) for _, new in off_by_one(value))
    for term in (each for each in inner or [value] if not isinstance(each, ast.Constant)):
        for name in names:
            yield from ((term, ast.BinOp(term, sign, _name(name))) for sign in (ast.Add(), ast.Sub()))


def _pairs(statement: Statement, names: Sequence[str], whole_number: bool) -> Iterator[tuple[ast.AST, ast.AST]]:
    for node in statement.nodes:
        for new in (*(new for _, new in changes(node)), *_additions(node, statement.function, names)):
            if isinstance(node, ast.If | ast.IfExp) and isinstance(new, ast.If | ast.IfExp):
                # `not` is taken off a condition that has one, by another edit.
                yield from [] if isinstance(node.test, ast.UnaryOp) else [(node.test, new.test)]
            else:
                yield node, new
        if isinstance(node, ast.BoolOp):
            plain = (each for each in node.values if not isinstance(each, ast.UnaryOp | ast.Compare))
            yield from ((each, ast.UnaryOp(ast.Not(), each)) for each in plain)
    if whole_number and isinstance(value := getattr(statement.node, "value", None), ast.expr):
        yield from _other_numbers(value, names)


def edits(statement: Statement, names: Sequence[str], *, whole_number: bool) -> list[Edit]:
    """`names` are variables that it may lack. `whole_number` says that it was seen to compute an integer."""
    if not (statement.acts and statement.function.runnable):
        return []
    found = [Edit(statement, old, new) for old, new in _pairs(statement, names, whole_number)]
    for edit in found:
        if not hasattr(edit.new, "lineno"):
            ast.copy_location(edit.new, edit.old)
        ast.fix_missing_locations(edit.new)
    return sorted(found, key=lambda edit: isinstance(edit.new, ast.Pass))
