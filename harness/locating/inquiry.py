"""Gathering the evidence for one sweep's findings, within a budget."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from ...reports.model import NO_EVIDENCE, Place
from ..core.sweep import Sweep
from ..errors import SeamproofError
from .edits import Edit, edits
from .neighbours import Neighbourhood
from .record import Record, record
from .screening import Screen
from .statements import Statement, TargetCode
from .suspicion import Evidence, Suspicion, with_mends
from .trials import Mend, Trials

Kinds = tuple[str, ...]

# Following a case makes it this many times as slow.
_FOLLOWING = 3
# The most cases that are followed beside a failing one: its nearest neighbours, and others that are ever less like it.
_NEIGHBOURS, _STRANGERS = 5, 4
# The share of the budget that one failing case may take, and that each of those two groups may take, unfollowed.
_OWN_SHARE, _GROUP_SHARE = 1 / 8, 1 / 50
# No more neighbours are followed once only this share is left.
_FOR_TRIALS = 0.6
# A search that can afford fewer trials than this is not begun.
_LEAST_TRIALS = 8
# A case that takes more work than this is searched through a shorter one, and only the mends are tried on it.
_COSTLY = 5_000
# When several statements have a perfect mend, up to this many more cases are run to tell them apart.
_TIE_BREAKERS = 12
# An edit diverts a case if it no longer calls functions in which it ran this many statements.
_DIVERTED = 8
# When none has, this many of the most suspect are edited again, with this many of the integers above each.
_WIDE, _WIDE_NAMES = 12, 8


class Failure(NamedTuple):
    """One way of failing, and the case that a report shows. `shortest` fails in the same way, and is the quickest to
    run. In a comparison, the budget goes first to what is `urgent`."""

    kinds: Kinds
    case: Any
    shortest: Any = None
    urgent: bool = True


@dataclass
class _Lead:
    """What is known of one failing case. `company` are the other cases on which a mend is tried."""

    kinds: Kinds
    case: Any
    urgent: bool
    shown: bool
    company: list[Any] = field(default_factory=list)
    strangers: list[Any] = field(default_factory=list)
    suspects: dict[Statement, Suspicion] = field(default_factory=dict)
    mends: dict[Edit, Mend] = field(default_factory=dict)

    @property
    def perfect(self) -> dict[Statement, Mend]:
        return {mend.edit.statement: mend for mend in self.mends.values() if mend.perfect}


class Inquiry:
    """`budget` is in a record's units of work. With none, only the failing cases are run, once each.

    A failing case is stopped when it has had its share of the budget, unless there is `patience` left.
    """

    def __init__(
        self, sweep: Sweep[Any], code: TargetCode, alive: Callable[[], None], *, budget: float, patience: float
    ) -> None:
        self._sweep, self._code, self._budget, self._alive = sweep, code, budget, alive
        self._patience = patience
        self._records: dict[object, Record] = {}
        self._edits: dict[tuple[Statement, bool], list[Edit]] = {}
        self._whole_numbers: set[Statement] = set()
        self._trials = Trials(sweep.judge, self._records)
        self._leads: list[_Lead] = []

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self._sweep)

    @property
    def _left(self) -> float:
        return self._budget - self._trials.spent

    def _record(self, case: Any, limit: float) -> Record:
        if case not in self._records or not (self._records[case].whole or self._records[case].work >= limit):
            self._records[case] = record(self._code, partial(self._sweep.judge, case), limit, self._alive)
            self._trials.spent += _FOLLOWING * self._records[case].cost
            self._whole_numbers |= self._records[case].whole_numbers
        return self._records[case]

    def _affordable(self, cases: list[Any], own: Record) -> Iterator[Any]:
        """Those that can be run, until they have cost their share. A costly failing case is allowed one like it."""
        allowance = min(max(self._budget * _GROUP_SHARE, 1.5 * own.cost), self._left / _FOLLOWING)
        for case in cases:
            with suppress(SeamproofError):
                if allowance > own.cost / 2:
                    seen = self._record(case, 2 * allowance)
                    allowance -= seen.cost
                    yield from [case] if seen.whole else []

    def _focus(self, seen: Record) -> str | None:
        """The file of the producer that a check is about. The code around it is shared by every model."""
        producer = self._sweep.setup.get("producer")
        return next((each.function.file for each in seen.events if each.function.name == producer), None)

    def _places(self, lead: _Lead) -> list[Place]:
        ranked = with_mends(lead.suspects, lead.mends.values())
        places = [statement.place(suspicion.reason) for statement, suspicion in list(ranked.items())[:3]]
        entries = self._records[lead.case].entries
        return places or [each.place(NO_EVIDENCE) for each in sorted(entries, key=lambda each: -entries[each])[:1]]

    def observe(self, failure: Failure) -> list[Place]:
        """From what the case and its neighbours do as they are."""
        lead = self._follow(failure, failure.case)
        if failure.shortest and self._left > 0 and self._records[lead.case].cost > _COSTLY:
            self._follow(failure, failure.shortest)
        return self._places(lead)

    def _follow(self, failure: Failure, case: Any) -> _Lead:
        limit = max(max(self._left, self._budget / 4) * _OWN_SHARE, self._patience - self._trials.spent / _FOLLOWING)
        kinds, own = failure.kinds, self._record(case, limit)
        lead = _Lead(kinds, case, failure.urgent, shown=case is failure.case)
        if self._left > self._budget * _FOR_TRIALS and own.whole:
            around = self._neighbourhood.around(case)
            lead.company, rest = list(self._affordable(around[:_NEIGHBOURS], own)), around[_NEIGHBOURS:]
            spread = rest[:: -max(1, len(rest) // _STRANGERS)][:_STRANGERS]
            lead.strangers = [*self._neighbourhood.doubled(case), *spread]
        if own.shows(kinds) or not own.whole:
            others = [self._records[each] for each in lead.company]
            lead.suspects = Evidence(kinds, own, others, self._focus(own)).ranked()
        if own.shows(kinds):
            self._leads.append(lead)
        return lead

    def _edits_of(self, statement: Statement, *, widely: bool) -> list[Edit]:
        """An unused variable may be what a statement lacks. Looking `widely`, so may any integer of its function."""
        if (statement, widely) not in self._edits:
            function, names = statement.function, statement.function.unused
            whole = self._whole_numbers
            if widely:
                lines = range(function.node.lineno, statement.node.lineno)
                before = filter(whole.__contains__, map(function.statements.get, lines))
                names = list(dict.fromkeys(name for each in before if each for owner, name in each.writes if owner))[
                    -_WIDE_NAMES:
                ]
            self._edits[statement, widely] = edits(statement, names, whole_number=statement in whole)
        return self._edits[statement, widely]

    def _company(self, lead: _Lead) -> Iterator[Any]:
        """An edit that only hides the fault often gets past the neighbours, and breaks a stranger."""
        yield from list(lead.company)
        strangers, lead.strangers = list(self._affordable(lead.strangers, self._records[lead.case])), []
        lead.company += strangers
        yield from strangers

    def _diverts(self, lead: _Lead, edit: Edit) -> bool:
        """A switch to another implementation mends every fault of this one, and shows none of them."""
        passing = (case for case in lead.company if not self._records[case].mismatches)
        if (case := next((case for case in passing if edit.statement in self._records[case].events), None)) is None:
            return False
        before = self._records[case]
        with edit.applied():
            after = record(self._code, partial(self._sweep.judge, case), 4 * before.cost, self._alive)
        self._trials.spent += _FOLLOWING * after.cost
        still = {statement.function for statement in after.events}
        return sum(statement.function not in still for statement in before.events) >= _DIVERTED

    def _try(self, lead: _Lead, edit: Edit) -> bool:
        self._alive()
        if edit not in lead.mends and (mend := self._trials.mend(edit, lead.kinds, lead.case, self._company(lead))):
            lead.mends[edit] = mend._replace(diverts=mend.perfect and edit.bypasses and self._diverts(lead, edit))
        return edit in lead.mends

    def _borrow(self, lead: _Lead) -> None:
        """One fault often shows in several ways, so what mended another is tried, even a little over the budget."""
        mends = [mend for other in self._leads for mend in other.perfect.values()]
        for mend in sorted(mends, key=lambda mend: (mend.edit.bypasses, -mend.agreeing)):
            known = mend.edit.statement in lead.perfect
            if not known and self._left + self._budget / 4 > self._records[lead.case].cost:
                self._try(lead, mend.edit)

    def _search(self, lead: _Lead, reserve: float, *, widely: bool) -> None:
        """Edit the statements that the case ran, the most suspect first, until only `reserve` is left."""
        seen = self._records[lead.case]
        if lead.perfect or self._left - reserve < _LEAST_TRIALS * seen.cost:
            return
        focus, suspects = self._focus(seen), {**lead.suspects, **dict.fromkeys(reversed(seen.events))}
        waiting = deque(sorted(suspects, key=lambda each: each.function.file != focus)[: _WIDE if widely else None])
        chosen = set(waiting)
        screen = Screen(lambda statement: self._edits_of(statement, widely=widely) if statement in chosen else [])
        record(self._code, partial(self._sweep.judge, lead.case), math.inf, self._alive, screen.look)
        self._trials.spent += screen.work + _FOLLOWING * seen.cost
        for_ties, causes, done = reserve + (self._left - reserve) / 4, set[Statement](), set[Statement]()
        while waiting and self._left - seen.cost > reserve:
            if (statement := waiting.popleft()) in done:
                continue
            aside = focus not in (None, statement.function.file)
            if lead.perfect and statement not in causes and (aside or self._left < for_ties):
                break
            done.add(statement)
            if self._mends(lead, screen.groups(statement), reserve + seen.cost):
                # An edit here may only make up for a fault in a value that this statement is given.
                waiting.extendleft(reversed(upstream := _causes(statement, seen)))
                causes.update(upstream)

    def _mends(self, lead: _Lead, groups: list[list[Edit]], reserve: float) -> bool:
        """Whether one of a statement's edits mends the case and breaks no other. It stops at a perfect one."""
        found = False
        for alike in groups:
            for edit in alike:
                if self._left <= reserve or not self._try(lead, edit):
                    break
                if (mend := lead.mends[edit]).perfect:
                    return True
                found |= mend.whole and not (mend.breaks or mend.diverts)
        return found

    def _break_ties(self, lead: _Lead, reserve: float) -> None:
        for case in self._neighbourhood.spread(lead.case, _TIE_BREAKERS):
            limit = (self._left - reserve) / (_FOLLOWING + len(tied := lead.perfect))
            if len(tied) < 2 or limit < self._records[lead.case].cost:
                return
            with suppress(SeamproofError):
                if case not in lead.company and self._record(case, limit).whole:
                    lead.company.append(case)
                    for mend in tied.values():
                        del lead.mends[mend.edit]
                        self._try(lead, mend.edit)

    def experiment(self) -> Iterator[tuple[Kinds, list[Place]]]:
        """The places again, for the findings that were observed, once edits have been tried."""
        leads = sorted(self._leads, key=lambda lead: (not lead.urgent, self._records[lead.case].cost))
        for lead in leads:
            self._borrow(lead)
            reserve = 0 if lead is leads[-1] else self._left / 6
            if not lead.perfect:
                self._search(lead, reserve, widely=False)
                self._search(lead, reserve, widely=True)
                self._break_ties(lead, reserve)
        for lead in (each for each in leads if each.shown):
            self._borrow(lead)
            yield lead.kinds, self._places(lead)


def _causes(statement: Statement, seen: Record) -> list[Statement]:
    """The statements whose values reach this one in a few steps, nearest first, and the condition just above it."""
    found = last = [statement, *statement.guards[-1:]]
    for _ in range(4):
        last = list(dict.fromkeys(cause for each in last for cause in seen.sources[each] if cause not in found))
        found = [*found, *last]
    return [each for each in found[1:] if each.function.file == statement.function.file]
