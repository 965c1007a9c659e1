"""Leaving out the edits that are not worth a trial, from one run of the failing case.

Just before a statement runs, the part of it that each edit changes is worked out as it is and as it would be. Most
edits give the same value, or raise, or give what another edit gives.
"""

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import torch

from ..editing.operators import swapped
from .edits import Edit
from .statements import Statement

_MOST_RUNS = 40
# The functions and methods that may be called ahead of time.
_HARMLESS = {"abs", "bool", "float", "getattr", "hasattr", "int", "isinstance", "len", "max", "min", "range", "round"}
_HARMLESS |= {"dim", "get", "is_finished", "is_tensor", "item", "numel", "size", "str"}
_HARMLESS |= {"permute", "squeeze", "transpose", "unsqueeze", "view"}
_RAISES = "raises"


def _harmless(node: ast.AST) -> bool:
    for each in ast.walk(node):
        called = each.func if isinstance(each, ast.Call) else None
        if called and getattr(called, "id", getattr(called, "attr", "")) not in _HARMLESS:
            return False
        if isinstance(each, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom | ast.Store | ast.Del | ast.Lambda):
            return False
    return True


def _binds_names(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> bool:
    """Whether it lies in a comprehension or a lambda, whose variables the frame does not have."""
    while not isinstance(node, ast.stmt | ast.Lambda) and not hasattr(node, "generators"):
        node = parents[node]
    return not isinstance(node, ast.stmt)


def _mark(value: Any) -> Hashable:
    """Equal for two values that are sure to be the same."""
    if type(value) in (int, float, bool, str, range, type(None)):
        return repr(value)
    if type(value) in (list, tuple, torch.Size) and len(value) <= 8:
        return type(value), *map(_mark, value)
    if type(value) is torch.Tensor and value._is_view():
        return _Same(value._base), value.storage_offset(), value.shape, value.stride()
    return _Same(value)


class _Same:
    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._value is other._value

    def __hash__(self) -> int:
        return id(self._value)


class _Part:
    """An expression of a statement, and the value that it had each time."""

    def __init__(self, tree: Any, *, condition: bool) -> None:
        self._code: CodeType = compile(ast.Expression(tree), "<edit>", "eval")
        self._condition = condition
        self.marks: list[Hashable] = []

    def evaluate(self, scope: dict[str, Any], variables: Mapping[str, Any]) -> None:
        try:
            value = eval(self._code, scope, variables)
            self.marks.append(bool(value) if self._condition else _mark(value))
        except BaseException:
            self.marks.append(_RAISES)


class Screen:
    """`look` is to be called before each statement of one run. `work` is what all that has cost."""

    def __init__(self, edits_of: Callable[[Statement], Sequence[Edit]]) -> None:
        self._edits_of = edits_of
        self._parts: dict[Statement, list[_Part]] = {}
        self._pairs: dict[Edit, tuple[_Part, _Part]] = {}
        self._runs: Counter[Statement] = Counter()
        self._first_values: set[Statement] = set()
        self.work = 0

    def _prepare(self, statement: Statement, variables: Mapping[str, Any]) -> list[_Part]:
        node, parents = statement.node, statement.function.parents
        if isinstance(node, ast.Assign | ast.AnnAssign) and all(
            owner and name not in variables for owner, name in statement.writes or [(None, "")]
        ):
            self._first_values.add(statement)
        before: dict[ast.AST, _Part] = {}
        after = []
        for edit in self._edits_of(statement):
            chain: dict[ast.AST, ast.AST] = {}
            root, depth = None, 0
            each = edit.old
            while not isinstance(each, ast.stmt) and _harmless(each):
                if isinstance(each, ast.expr) and not isinstance(each, ast.Slice | ast.Starred | ast.Tuple):
                    root, depth = each, len(chain)
                chain[each] = parents[each]
                each = parents[each]
            if root is not None and not _binds_names(root, parents):
                condition = root is getattr(node, "test", None)
                if root not in before:
                    before[root] = _Part(root, condition=condition)
                tree = swapped(edit.old, edit.new, dict(list(chain.items())[:depth]))
                after.append(_Part(tree, condition=condition))
                self._pairs[edit] = before[root], after[-1]
        self.work += 120 * len(self._edits_of(statement))
        return [*before.values(), *after]

    def look(self, statement: Statement, frame: FrameType) -> None:
        self._runs[statement] += 1
        if self._runs[statement] <= _MOST_RUNS:
            variables = frame.f_locals
            if statement not in self._parts:
                self._parts[statement] = self._prepare(statement, variables)
            for part in self._parts[statement]:
                part.evaluate(frame.f_globals, variables)
            self.work += 3 * len(self._parts[statement])

    def groups(self, statement: Statement) -> list[list[Edit]]:
        """The edits that change something, with those that did the same in this run together."""
        found: dict[Hashable, list[Edit]] = {}
        for edit in self._edits_of(statement):
            key: Hashable = edit
            if isinstance(edit.new, ast.Pass) and statement in self._first_values:
                continue
            if edit in self._pairs:
                before, after = self._pairs[edit]
                first = next((new for old, new in zip(before.marks, after.marks, strict=True) if old != new), None)
                if first is _RAISES or (first is None and self._runs[statement] <= _MOST_RUNS):
                    continue
                key = edit if first is None else (before, *after.marks)
            found.setdefault(key, []).append(edit)
        return list(found.values())
