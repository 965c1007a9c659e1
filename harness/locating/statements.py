"""The target's code as statements, with the names that each one reads and writes."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ...reports.model import Place
from ..editing.operators import only_talks, own_nodes
from ..editing.rewriting import plain_function, syntax
from ..targets.target import Target
from ..targets.trees import OWN_CODE, Tree

_NEVER = [*OWN_CODE, Path(ast.__file__).parent]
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

    @property
    def only_passes_on(self) -> bool:
        """Whether it has nothing to get wrong, as `rows = []` or a plain loop."""
        workings = (ast.BinOp, ast.Compare, ast.Subscript, ast.Constant, ast.UnaryOp, ast.IfExp, ast.If, ast.AugAssign)
        calls = () if isinstance(self.node, ast.For) else (ast.Call,)
        return not any(isinstance(node, (*workings, *calls)) for node in self.nodes)

    @property
    def leaves(self) -> bool:
        return any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom | ast.Await) for node in self.nodes)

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
    def runnable(self) -> FunctionType | None:
        """The function itself, under whatever name its module or one of its classes keeps it."""
        values = list(self.scope.values())
        owner = self.name.rpartition(".")[0]
        classes = [each for each in values if issubclass(type(each), type) and each.__qualname__ == owner]
        for value in [member for each in classes for member in vars(each).values()] if owner else values:
            if type(function := plain_function(value)) is FunctionType:
                code = function.__code__
                if code.co_qualname == self.name and function.__globals__ is self.scope and self.holds(code):
                    return function
        return None

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: parent for parent in ast.walk(self.node) for child in ast.iter_child_nodes(parent)}

    @cached_property
    def unused(self) -> list[str]:
        """The last few variables and parameters that are given a value and never read."""
        read = {node.id for node in self.parents if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        given = [*(arg.arg for arg in self.node.args.args), *(n.id for n in self.parents if isinstance(n, ast.Name))]
        return [name for name in dict.fromkeys(given) if name not in read | {"self", "cls"} and name[0] != "_"][-3:]

    @cached_property
    def indices(self) -> list[str]:
        """The variables that most often pick an item."""
        slices = (node.slice for node in self.parents if isinstance(node, ast.Subscript))
        firsts = (each.elts[0] if isinstance(each, ast.Tuple) and each.elts else each for each in slices)
        names = Counter(each.id for each in firsts if isinstance(each, ast.Name))
        return [*(name for name, _ in names.most_common(3)), *(name for name in self.unused if name not in names)]

    @cached_property
    def promises_a_value(self) -> bool:
        """By its annotation. What a `with` block or a function inside it returns is not told apart from its own."""
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in self.parents):
            return False
        hidden = (ast.With, ast.AsyncWith, ast.Try, ast.FunctionDef)
        promised = self.node.returns and not re.fullmatch(r".*(None|Any|Optional.*)", ast.unparse(self.node.returns))
        return bool(promised) and not isinstance(self.node.body[-1], (*hidden, ast.Return, ast.Raise))

    def holds(self, code: CodeType) -> bool:
        first = min(each.lineno for each in (self.node, *self.node.decorator_list))
        return first <= code.co_firstlineno <= (self.node.end_lineno or 0)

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
    """An engine's package, or an adapter file's project. Files are named from the folder of the package or the file."""

    def __init__(self, target: Target) -> None:
        self._location, self._project = Path(target.location), Tree(target) if target.kind == "adapter" else None
        self._files: dict[str, list[Function]] = {}
        self._functions: dict[CodeType, Function | None] = {}

    def _holds(self, file: Path) -> bool:
        """Python itself, or seamproof's own clone, may lie in a project."""
        own = self._project and self._project.owns(file) and not any(map(file.is_relative_to, _NEVER))
        return bool(own) or file.is_relative_to(self._location)

    def function_of(self, code: CodeType) -> Function | None:
        if code not in self._functions:
            # A comprehension or a lambda is a part of the statement that holds it.
            self._functions[code] = None if code.co_name.startswith("<") else self._find(code)
        return self._functions[code]

    def _find(self, code: CodeType) -> Function | None:
        if (functions := self._files.get(code.co_filename)) is None:
            file = Path(os.path.normpath(code.co_filename))
            name = os.path.relpath(file, self._location.parent)
            functions = list(_functions(syntax(code.co_filename), name)) if self._holds(file) else []
            self._files[code.co_filename] = functions
        return next((function for function in functions if function.holds(code)), None)

    def top(self, reason: str) -> Place:
        """The place to name when none of the target's functions is known to have run."""
        file = self._location if self._project else self._location / "__init__.py"
        return Place(file.relative_to(self._location.parent).as_posix(), 1, "<module>", reason)
