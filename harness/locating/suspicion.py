"""How likely each statement is to hold a fault, from the records of cases that show it and of cases that do not."""

import ast
import heapq
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...oracles.mismatch import Mismatch
from .effects import Effect
from .record import Event, Record
from .statements import Statement

# What is left of a suspicion after one step back, to a value that was used or to a condition that was met.
_THROUGH_DATA, _THROUGH_CONTROL = 0.85, 0.7
_MOVED = {"shifted", "lost", "repeated", "padding", "foreign", "wrong-context"}


class Suspicion(NamedTuple):
    score: float
    reason: str


def _share(records: Sequence[Record], statement: Statement, event: Event) -> float:
    return sum(event in record.events.get(statement, ()) for record in records) / len(records)


class Evidence:
    """`failing` starts with the finding's own case, in which `mismatch` is what went wrong."""

    def __init__(self, mismatch: Mismatch, failing: Sequence[Record], passing: Sequence[Record]) -> None:
        self._mismatch, self._record, self._failing, self._passing = mismatch, failing[0], failing, passing

    def _contrast(self, statement: Statement, event: Event) -> float:
        """1 for what happens in every failing case and in no passing one."""
        if not self._passing:
            return 0.0
        return _share(self._failing, statement, event) * (1 - _share(self._passing, statement, event))

    def _traceback(self) -> Iterator[tuple[Statement, Suspicion]]:
        for name, statements in reversed(self._record.errors):
            if name in self._mismatch.summary:
                yield statements[0], Suspicion(6.0, f"raises {name}")
                for depth, statement in enumerate(statements[1:]):
                    yield statement, Suspicion(2.5 * _THROUGH_CONTROL**depth, f"makes the call that raises {name}")
                return

    def _holders(self) -> Iterator[tuple[Statement, Suspicion]]:
        """A finding of state that was left behind names the attribute that holds it."""
        words = set(re.findall(r"\w+_\w+", " ".join([self._mismatch.summary, *self._mismatch.detail])))
        for statement in self._record.events:
            for function, name in (*statement.changes, *statement.writes, *statement.reads):
                if function is None and name in words:
                    stores = (None, name) in (*statement.changes, *statement.writes)
                    yield statement, Suspicion(4.0 if stores else 2.0, f"{'stores in' if stores else 'uses'} {name}")

    def _seeds(self) -> Iterator[tuple[Statement, Suspicion]]:
        kinds = set(self._mismatch.kinds)
        yield from self._traceback() if "raised" in kinds else self._holders() if "state-left" in kinds else ()
        for statement, events in self._record.events.items():
            for event in events:
                contrast = self._contrast(statement, event)
                only = ", and not in the nearest passing ones" if contrast > 0.5 else ""
                if isinstance(event, Effect):
                    fits = event.action.startswith(("cuts", "slices")) == bool(kinds & _MOVED)
                    fits |= event.action.startswith("replaces") and "invalid-frame" in kinds
                    score = event.weight * (1 if fits else 0.6) * (1 + 2 * contrast)
                    yield statement, Suspicion(score, f"{event} in the failing case{only}")
                elif contrast > 0.5 and event is None:
                    yield statement, Suspicion(1.2 * contrast, f"runs in the failing case{only}")
                elif contrast > 0.5 and isinstance(statement.node, ast.If | ast.While):
                    yield statement, Suspicion(1.3 * contrast, f"goes one way in the failing case{only}")
            if any(isinstance(node, ast.Slice) for node in statement.nodes):
                yield statement, Suspicion(0.7, "takes a slice in the failing case")

    def ranked(self) -> dict[Statement, Suspicion]:
        """The statements with evidence against them, likeliest first. Of equals, the one that ran last comes first."""
        record = self._record
        order = {statement: -number for number, statement in enumerate(record.events)}
        statements = {number: statement for statement, number in order.items()}
        waiting = [(-score, order[s], reason, order[s]) for s, (score, reason) in self._seeds()]
        heapq.heapify(waiting)
        found: dict[Statement, Suspicion] = {}
        while waiting:
            score, number, reason, origin = heapq.heappop(waiting)
            if (statement := statements[number]) in found:
                continue
            found[statement] = Suspicion(-score, reason)
            for causes, left, how in (
                (record.sources[statement], _THROUGH_DATA, "computes a value for"),
                (statement.guards, _THROUGH_CONTROL, "decides on the way to"),
            ):
                for cause in (each for each in causes if each in order and each not in found):
                    line = _line(statements[origin], cause)
                    words = f"{how} {line}, which {found[statements[origin]].reason}"
                    heapq.heappush(waiting, (score * left, order[cause], words, origin))
        return {statement: suspicion for statement, suspicion in found.items() if statement.acts}


def _line(statement: Statement, seen_from: Statement) -> str:
    file, line = statement.function.file, statement.node.lineno
    return f"line {line}" if file == seen_from.function.file else f"{file.rpartition('/')[2]}:{line}"
