"""Small changes to a function's syntax tree.

mutmut's and cosmic-ray's operators work on their own parsers' trees and assume their own runners, so these are ours.
"""

import ast
import copy
import difflib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

_SWAPS: dict[type[ast.AST], list[type[ast.AST]]] = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.FloorDiv, ast.Add],
    ast.FloorDiv: [ast.Mult, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
}
_COPIES = ("clone", "copy", "contiguous")

Change = tuple[str, ast.AST]


@dataclass(frozen=True)
class Mutation:
    """`id` depends on the whole function, so a reason given for a survivor lapses when the function changes.

    `statement` holds the lines of the statement that was changed.
    """

    id: str
    line: int
    statement: range
    change: str
    diff: list[str]
    code: str


def altered(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def off_by_one(node: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if not isinstance(node, ast.Constant | ast.UnaryOp):
        yield "+ 1", ast.BinOp(node, ast.Add(), ast.Constant(1))
        yield "- 1", ast.BinOp(node, ast.Sub(), ast.Constant(1))


def _operator_changes(node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign):
        for swap in _SWAPS.get(type(node.op), []):
            yield f"{type(node.op).__name__} to {swap.__name__}", altered(node, op=swap())
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        for swap in _SWAPS.get(type(node.ops[0]), []):
            yield f"{type(node.ops[0]).__name__} to {swap.__name__}", altered(node, ops=[swap()])
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield "term dropped", node.left
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.USub):
        yield f"{type(node.op).__name__} dropped", node.operand
    if isinstance(node, ast.If | ast.IfExp):
        yield "condition negated", altered(node, test=ast.UnaryOp(ast.Not(), node.test))


def _value_changes(node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield f"{node.value} to {not node.value}", ast.Constant(not node.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield from ((f"{node.value} to {value}", ast.Constant(value)) for value in (node.value + 1, node.value - 1))
    if isinstance(node, ast.Slice):
        for side in ("lower", "upper"):
            if bound := getattr(node, side):
                yield f"{side} bound dropped", altered(node, **{side: None})
                yield from ((f"{side} bound {how}", altered(node, **{side: new})) for how, new in off_by_one(bound))
    if isinstance(node, ast.Subscript):
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if isinstance(first := indices[0], ast.Name):
            for how, index in (("to 0", ast.Constant(0)), ("- 1", ast.BinOp(first, ast.Sub(), ast.Constant(1)))):
                yield (
                    f"index {how}",
                    altered(node, slice=ast.Tuple([index, *indices[1:]], ast.Load()) if indices[1:] else index),
                )


def _call_changes(node: ast.AST) -> Iterator[Change]:
    if not isinstance(node, ast.Call):
        return
    if isinstance(node.func, ast.Name) and node.func.id in ("min", "max"):
        other = "max" if node.func.id == "min" else "min"
        yield f"{node.func.id} to {other}", altered(node, func=ast.Name(other, ast.Load()))
        if len(node.args) == 2:
            yield from ((f"{node.func.id} to argument {index}", node.args[index]) for index in (0, 1))
    if isinstance(node.func, ast.Attribute) and node.func.attr in _COPIES and not node.args:
        yield f"{node.func.attr} dropped", node.func.value


def changes(node: ast.AST) -> Iterator[Change]:
    yield from _operator_changes(node)
    yield from _value_changes(node)
    yield from _call_changes(node)
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Break | ast.Continue):
        yield "statement dropped", ast.Pass()


def only_talks(node: ast.AST) -> bool:
    """Docstrings, log calls and branches that hold nothing else cannot change what is returned."""
    if isinstance(node, ast.If):
        return all(map(only_talks, node.body + node.orelse))
    return isinstance(node, ast.Expr) and (
        isinstance(node.value, ast.Constant) or ast.unparse(node).startswith("logger.")
    )


def statements(function: ast.FunctionDef) -> Iterator[ast.stmt]:
    """Every statement of the body, at any depth, that does more than talk."""
    pending: list[ast.AST] = list(reversed(function.body))
    while pending:
        if not only_talks(node := pending.pop()):
            if isinstance(node, ast.stmt):
                yield node
            pending += reversed([child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)])


def own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """A statement and its expressions, without its annotation or the statements inside it."""
    yield statement
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr) and child is not getattr(statement, "annotation", None):
            yield from ast.walk(child)


def lines_of(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


def ran(statement: ast.stmt, lines: Collection[int]) -> bool:
    return any(line in lines for line in lines_of(statement))


def swapped(node: ast.AST, replacement: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> ast.AST:
    """The whole tree with `replacement` in the place of `node`. Only the nodes above it are copied."""
    if node not in parents:
        return replacement
    fields = {
        name: [replacement if each is node else each for each in value] if isinstance(value, list) else replacement
        for name, value in ast.iter_fields(parents[node])
        if value is node or isinstance(value, list)
    }
    return swapped(parents[node], altered(parents[node], **fields), parents)


def mutations(function: ast.FunctionDef, lines: Collection[int]) -> Iterator[Mutation]:
    """Each distinct one-place change to the statements that ran."""
    original = ast.unparse(function)
    seen = {original}
    parents = {child: parent for parent in ast.walk(function) for child in ast.iter_child_nodes(parent)}
    for statement in statements(function):
        for node in own_nodes(statement) if ran(statement, lines) else ():
            for change, replacement in changes(node):
                if (text := ast.unparse(swapped(node, replacement, parents))) not in seen:
                    seen.add(text)
                    diff = difflib.unified_diff(original.splitlines(), text.splitlines(), n=0, lineterm="")
                    shown = [f"{line[0]} {line[1:].strip()}" for line in list(diff)[2:] if line[0] in "+-"]
                    # Python versions differ in the brackets and quotes with which they print a tree.
                    essence = f"{original}\n{text}".translate(dict.fromkeys(map(ord, "()'\"")))
                    digest = hashlib.sha256(essence.encode()).hexdigest()[:6]
                    line = getattr(node, "lineno", statement.lineno)
                    yield Mutation(digest, line, lines_of(statement), change, shown, text)


def functions(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    """A module's functions and methods, by qualified name."""
    found = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        found |= {f"{owner.name}.{node.name}": node for node in owner.body if isinstance(node, ast.FunctionDef)}
    return found
