"""The target's code as statements, with the names that each one reads and writes."""

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from ...reports.model import Place
from ..mutation.operators import only_talks, own_nodes
from ..targets.target import Target

_OURS = [Path(__file__).parents[2] / name for name in ("fixtures", "harness", "oracles", "reports", "sweeps")]
# The methods by which a container is changed. Those of a tensor end in an underscore.
_CHANGERS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft", "remove"}
_CHANGERS |= {"setdefault", "update"}
_EXITS = (ast.Return, ast.Continue, ast.Break)

Name = tuple["Function | None", str]
"""A function's variable. With no function it is an attribute or a key, which goes by its name whatever holds it."""


@dataclass(eq=False)
class Statement:
    """A simple statement, or the head of a compound one. `guards` are the heads that decide whether it runs."""

    function: "Function"
    node: ast.stmt
    guards: tuple["Statement", ...]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(own_nodes(self.node))

    @cached_property
    def reads(self) -> list[Name]:
        names = (self._name(node) for node in self.nodes if not isinstance(getattr(node, "ctx", None), ast.Store))
        updated = self.writes if isinstance(self.node, ast.AugAssign) else ()
        return list(dict.fromkeys([*filter(None, names), *updated]))

    @cached_property
    def writes(self) -> list[Name]:
        """What it gives a new value."""
        stored = (node for node in self.nodes if isinstance(getattr(node, "ctx", None), ast.Store))
        return list(filter(None, map(self._name, stored)))

    @cached_property
    def changes(self) -> list[Name]:
        """The containers and tensors that it changes in place."""
        stores = (n.value for n in self.nodes if isinstance(n, ast.Subscript) and not isinstance(n.ctx, ast.Load))
        calls = (n for n in self.nodes if isinstance(n, ast.Attribute) and (n.attr in _CHANGERS or n.attr[-1] == "_"))
        return list(filter(None, map(self._holder, [*stores, *(call.value for call in calls)])))

    @property
    def acts(self) -> bool:
        return not (only_talks(self.node) or isinstance(self.node, ast.Pass | ast.Try | ast.FunctionDef))

    def _name(self, node: ast.AST) -> Name | None:
        if isinstance(node, ast.Name):
            return self.function, node.id
        if isinstance(node, ast.Attribute):
            return None, node.attr
        key = node.slice if isinstance(node, ast.Subscript) else node
        return (None, key.value) if isinstance(key, ast.Constant) and isinstance(key.value, str) else None

    def _holder(self, node: ast.expr) -> Name | None:
        return self._name(node) or (self._holder(node.value) if isinstance(node, ast.Subscript) else None)

    def place(self, reason: str) -> Place:
        return Place(self.function.file, self.node.lineno, self.function.node.name, reason)


@dataclass(eq=False)
class Function:
    """A function or a method, with the functions inside it. `scope` holds its module's globals."""

    file: str
    name: str
    node: ast.FunctionDef | ast.AsyncFunctionDef
    scope: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def statements(self) -> dict[int, Statement]:
        """By each of their lines."""
        found: dict[int, Statement] = {}

        def enter(block: list[Any], guards: tuple[Statement, ...]) -> list[Statement]:
            """Returns the heads under which the block may be left early."""
            exits: list[Statement] = []
            for node in block:
                inner = (*guards, *exits)
                if isinstance(node, ast.stmt):
                    head = Statement(self, node, inner)
                    found.update(dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), head))
                    inner = (*inner, head) if isinstance(node, ast.If | ast.While | ast.For | ast.Match) else inner
                if isinstance(node, _EXITS):
                    exits += guards[-1:]
                for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                    early = enter(getattr(node, part, []), inner)
                    exits += [] if isinstance(node, ast.FunctionDef) else early
            return exits

        enter(self.node.body, ())
        return found

    def place(self, reason: str) -> Place:
        return Place(self.file, self.node.lineno, self.node.name, reason)


def _functions(parent: ast.AST, file: str, prefix: str = "") -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield Function(file, prefix + node.name, node)
        elif not isinstance(node, ast.expr):
            yield from _functions(node, file, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)


class TargetCode:
    """An engine's package, or an adapter file and the modules beside it. Files are named from the folder above."""

    def __init__(self, target: Target) -> None:
        self._location = Path(target.location)
        self._is_adapter = target.kind == "adapter"
        self._files: dict[str, list[Function]] = {}

    def _holds(self, file: Path) -> bool:
        if not self._is_adapter:
            return file.is_relative_to(self._location)
        # A virtual environment, or seamproof's own clone, may lie beside an adapter file.
        return file == self._location or (
            file.is_relative_to(folder := self._location.parent)
            and not {"site-packages", "dist-packages"} & set(file.relative_to(folder).parts)
            and not any(map(file.is_relative_to, [*_OURS, Path(ast.__file__).parent]))
        )

    def function_of(self, code: CodeType) -> Function | None:
        """The source is read as a traceback would read it, so it is that of the code that runs."""
        if (functions := self._files.get(code.co_filename)) is None:
            file, functions = Path(code.co_filename), []
            if self._holds(file):
                tree = ast.parse("".join(linecache.getlines(code.co_filename)))
                functions = list(_functions(tree, file.relative_to(self._location.parent).as_posix()))
            self._files[code.co_filename] = functions
        line = code.co_firstlineno
        for function in functions:
            node = function.node
            if min(each.lineno for each in (node, *node.decorator_list)) <= line <= (node.end_lineno or 0):
                return function
        return None

    def top(self, reason: str) -> Place:
        """The place to name when none of the target's functions is known to have run."""
        file = self._location if self._is_adapter else self._location / "__init__.py"
        return Place(file.relative_to(self._location.parent).as_posix(), 1, "<module>", reason)
