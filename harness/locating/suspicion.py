"""How likely each statement is to hold a fault, from the records of cases that show it and of cases that do not."""

import ast
import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .effects import Effect
from .record import Event, Record
from .statements import Statement
from .trials import Mend

# What is left of a suspicion after one step back, to a value that was used or to a condition that was met.
_THROUGH_DATA, _THROUGH_CONTROL = 0.85, 0.7
# What is left of it outside the files that the check is about.
_ASIDE = 0.4
_COMPUTES, _DECIDES = "computes a value for", "decides on the way to"
# An edit elsewhere can steer a case past a variable that is not set, but the line that uses it says more.
_UNSET = ("NameError", "UnboundLocalError")
_ONLY = ", and not in the nearest passing ones"
# An operation that fits the symptom, and that only failing cases do, says more than an edit which steers round it.
_TELLING, _ABOVE_A_BYPASS = 2.5, 9.0
_MOVED = {"shifted", "lost", "repeated", "padding", "foreign", "wrong-context"}


class Suspicion(NamedTuple):
    score: float
    reason: str


def _share(records: Sequence[Record], statement: Statement, event: Event) -> float:
    return sum(event in record.events.get(statement, ()) for record in records) / len(records)


def _is_partial_slice(node: ast.AST) -> bool:
    return isinstance(node, ast.Slice) and any((node.lower, node.upper, node.step))


class Evidence:
    """Of the case that fails in the way `kinds`, and of its neighbours. A fault is less likely in the files `aside`.

    Where the case ran to its end and did not fail so, all that counts is what the finding's `words` name.
    """

    def __init__(
        self, kinds: Sequence[str], own: Record, others: Sequence[Record], aside: set[str], words: str = ""
    ) -> None:
        self._kinds, self._record, self._aside = set(kinds), own, aside
        self._failing = [own, *(other for other in others if other.shows(kinds))]
        self._passing = [other for other in others if not other.shows(kinds)]
        self._shown = bool(own.shows(kinds)) or not own.whole
        self._words = " ".join([mismatch.summary, *mismatch.detail]) if (mismatch := own.shows(kinds)) else words

    def _contrast(self, statement: Statement, event: Event) -> float:
        """1 for what happens in every failing case and in no passing one."""
        if not self._passing:
            return 0.0
        return _share(self._failing, statement, event) * (1 - _share(self._passing, statement, event))

    def _traceback(self) -> Iterator[tuple[Statement, Suspicion]]:
        for name, statements in reversed(self._record.errors):
            if name in self._words:
                yield statements[0], Suspicion(12.0 if name in _UNSET else 6.0, f"raises {name}")
                for depth, statement in enumerate(statements[1:]):
                    yield statement, Suspicion(2.5 * _THROUGH_CONTROL**depth, f"makes the call that raises {name}")
                return

    def _holders(self) -> Iterator[tuple[Statement, Suspicion]]:
        """A finding of state that was left behind names the attribute that holds it."""
        words = set(re.findall(r"\w+_\w+", self._words))
        for statement in self._record.events:
            for function, name in (*statement.changes, *statement.writes, *statement.reads):
                if function is None and name in words:
                    stores = (None, name) in (*statement.changes, *statement.writes)
                    yield statement, Suspicion(4.0 if stores else 2.0, f"{'stores in' if stores else 'uses'} {name}")

    def _seeds(self) -> Iterator[tuple[Statement, Suspicion]]:
        kinds = self._kinds
        yield from self._traceback() if "raised" in kinds else self._holders() if "state-left" in kinds else ()
        for statement, (score, reason) in self._actions() if self._shown else ():
            yield statement, Suspicion(score * (_ASIDE if statement.function.file in self._aside else 1), reason)

    def _actions(self) -> Iterator[tuple[Statement, Suspicion]]:
        kinds = self._kinds
        for statement, events in self._record.events.items():
            for event in events:
                contrast = self._contrast(statement, event)
                only = _ONLY if contrast > 0.5 else ""
                if isinstance(event, Effect):
                    fits = event.action.startswith(("cuts", "slices")) == bool(kinds & _MOVED)
                    invents = event.action.startswith("replaces") and "invalid-frame" in kinds
                    score = event.weight * (2 if invents else 1 if fits else 0.6) * (1 + 2 * contrast)
                    yield statement, Suspicion(score, f"{event} in the failing case{only}")
                elif contrast > 0.5 and event is None:
                    yield statement, Suspicion(1.2 * contrast, f"runs in the failing case{only}")
                elif contrast > 0.5 and isinstance(statement.node, ast.If | ast.While):
                    yield statement, Suspicion(1.3 * contrast, f"goes one way in the failing case{only}")
            if any(map(_is_partial_slice, statement.nodes)):
                yield statement, Suspicion(0.7, "takes a slice in the failing case")
            if isinstance(statement.node, ast.If):
                yield from ((statement, each) for each in self._turning(statement.node, statement))

    def _turning(self, node: ast.If, statement: Statement) -> Iterator[Suspicion]:
        """A fault can be in what a condition keeps from happening."""
        entered = statement.function.statements[node.body[0].lineno] in self._record.events
        if entered and "lost" in self._kinds and isinstance(node.body[-1], ast.Return | ast.Continue):
            yield Suspicion(0.65, "leaves early in the failing case")
        if not entered and any(_is_partial_slice(each) for part in node.body for each in ast.walk(part)):
            yield Suspicion(0.65 if self._kinds & _MOVED else 0.4, "skips a slice in the failing case")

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
                (record.sources[statement], _THROUGH_DATA, _COMPUTES),
                (statement.guards[-1:], 0.99 if isinstance(statement.node, ast.Raise) else _THROUGH_CONTROL, _DECIDES),
                (statement.guards, _THROUGH_CONTROL**2, _DECIDES),
            ):
                for cause in (each for each in causes if each in order and each not in found):
                    line = _line(statements[origin], cause)
                    words = f"{how} {line}, which {found[statements[origin]].reason}"
                    heapq.heappush(waiting, (score * left, order[cause], words, origin))
        for statement, (score, reason) in found.items():
            if statement.only_passes_on and reason.startswith(_COMPUTES):
                found[statement] = Suspicion(score * _THROUGH_CONTROL, reason)
        return {each: found[each] for each in sorted(found, key=lambda each: -found[each].score) if each.acts}


def _line(statement: Statement, seen_from: Statement) -> str:
    file, line = statement.function.file, statement.node.lineno
    return f"line {line}" if file == seen_from.function.file else f"{file.rpartition('/')[2]}:{line}"


def _weight(mend: Mend) -> float:
    """Many edits mend one case by luck. An edit counts for as many others as it holds on."""
    if mend.perfect:
        return 8.0 if mend.edit.bypasses else 10.0
    if mend.diverts:
        return 0.1
    held = 0.03 * min(mend.agreeing, 12) ** 2 + (0.2 if mend.breaks else 1.0 if mend.whole else 0.4)
    return held * (0.5 if mend.edit.bypasses else 1)


def _words(mend: Mend) -> str:
    if mend.perfect:
        return f"the failing case {'and its neighbours pass' if mend.agreeing else 'passes'} {mend.edit}"
    if mend.diverts:
        return f"the failing case passes {mend.edit}, by running other code"
    if not mend.whole:
        return f"the failing case is less wrong {mend.edit}"
    return f"the failing case passes {mend.edit}, though others {'break' if mend.breaks else 'still fail'}"


def with_mends(suspects: Mapping[Statement, Suspicion], mends: Iterable[Mend]) -> dict[Statement, Suspicion]:
    """The suspects, likeliest first, once edits have been tried."""
    ranked = dict(suspects)
    for statement, (score, reason) in list(suspects.items())[:1]:
        if score >= _TELLING and reason.endswith(_ONLY):
            ranked[statement] = Suspicion(_ABOVE_A_BYPASS, reason)
    for mend in mends:
        statement, weight = mend.edit.statement, _weight(mend)
        seen = suspects.get(statement, Suspicion(0, ""))
        score = weight + seen.score * (0.2 if mend.perfect else 1)
        if score > ranked.get(statement, seen).score:
            ranked[statement] = Suspicion(score, _words(mend) if mend.perfect or weight > seen.score else seen.reason)
    return dict(sorted(ranked.items(), key=lambda item: -item[1].score))
