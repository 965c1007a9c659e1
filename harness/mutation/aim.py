"""How often the places that a finding names hold the line that a mutant changed."""

import ast
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...reports.model import Measurement, Place
from ..editing.operators import own_nodes, statements

NEAR_LINES = 3
DROPPED = "statement dropped"


class Aim(NamedTuple):
    """The rank of the first place that is right, and of the first that is within a few lines. 0 is none."""

    dropped: bool
    right: int
    near: int


def _names(statement: ast.stmt, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in own_nodes(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def right_lines(function: ast.FunctionDef, line: int, *, dropped: bool) -> set[int]:
    """The first line of the statement that was changed, which starts on `line`.

    A dropped statement has no line left to name. Right for it are the statement on each side of the gap, and those
    after it that use a variable which it set.
    """
    if not dropped:
        return {line}
    every = list(statements(function))
    index = max(index for index, statement in enumerate(every) if statement.lineno == line)
    given = _names(every[index], ast.Store)
    users = [later for later in every[index + 1 :] if given & _names(later, ast.Load)]
    return {statement.lineno for statement in (*every[max(0, index - 1) : index + 2], *users)}


def aim(places: Sequence[Place], file: str, lines: range, right: set[int], *, dropped: bool) -> Aim:
    """`lines` are all those of the statement that was changed."""
    own = [(rank, place.line) for rank, place in enumerate(places, 1) if place.file == file]
    near = range(lines.start - NEAR_LINES, lines.stop + NEAR_LINES)
    return Aim(dropped, *(next((rank for rank, line in own if line in good), 0) for good in (right, near)))


def counted(aims: Sequence[Aim]) -> dict[str, int]:
    """As a result's counters."""
    counts: Counter[str] = Counter()
    for each in aims:
        marks = {"located": True, "first": each.right == 1, "among_three": each.right > 0, "near": each.near > 0}
        counts.update({f"{'dropped' if each.dropped else 'changed'}_{name}": int(n) for name, n in marks.items()})
    return dict(counts)


def measured(aims: Sequence[Aim]) -> list[Measurement]:
    among = f"of {len(aims)} that gave a finding"
    return [
        Measurement("the right line is named first", sum(each.right == 1 for each in aims), among),
        Measurement("the right line is among the three", sum(each.right > 0 for each in aims), among),
    ]
