"""Following one sweep's failing cases and their neighbours, within a budget."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ...oracles.mismatch import Kinds, Mismatch
from ...reports.model import NO_EVIDENCE, Place
from ..core.sweep import Sweep
from ..errors import SeamproofError
from .edits import Edit
from .neighbours import Neighbourhood
from .record import Look, Record, Recorder
from .statements import Statement, TargetCode
from .suspicion import Evidence, Suspicion, with_mends
from .trials import Mend, Trials

# Following a case makes it this many times as slow.
FOLLOWING = 3
# The most cases that are followed beside a failing one: its nearest neighbours, and others that are ever less like it.
_NEIGHBOURS, _STRANGERS = 5, 4
# The share of the budget that one failing case may take, and that each of those two groups may take, unfollowed.
_OWN_SHARE, _GROUP_SHARE = 1 / 8, 1 / 50
# No more neighbours are followed once only this share is left.
_FOR_TRIALS = 0.6
# A case that takes more work than this is searched through a shorter one, and only the mends are tried on it.
_COSTLY = 5_000


class Failure(NamedTuple):
    """One way of failing, and the case that a report shows. `shortest` fails in the same way, and is the quickest to
    run. In a comparison, the budget goes first to what is `urgent`."""

    kinds: Kinds
    case: Any
    shortest: Any = None
    urgent: bool = True
    mismatch: Mismatch | None = None


@dataclass
class Lead:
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
        self._sweep, self._code, self.budget, self.alive = sweep, code, budget, alive
        self._patience = patience
        self.records: dict[object, Record] = {}
        self.whole_numbers: set[Statement] = set()
        self.trials = Trials(sweep.judge, self.records)
        self.leads: list[Lead] = []

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self._sweep)

    @property
    def left(self) -> float:
        return self.budget - self.trials.spent

    def follow_once(self, case: Any, limit: float, look: Look | None = None) -> Record:
        return Recorder(self._code, limit, self.alive, look).follow(self._sweep.judge, case)

    def record(self, case: Any, limit: float) -> Record:
        if case not in self.records or not (self.records[case].whole or self.records[case].work >= limit):
            self.records[case] = self.follow_once(case, limit)
            self.trials.spent += FOLLOWING * self.records[case].cost
            self.whole_numbers |= self.records[case].whole_numbers
        return self.records[case]

    def _affordable(self, cases: list[Any], own: Record) -> Iterator[Any]:
        """Those that can be run, until they have cost their share. A costly failing case is allowed one like it."""
        allowance = min(max(self.budget * _GROUP_SHARE, 1.5 * own.cost), self.left / FOLLOWING)
        for case in cases:
            with suppress(SeamproofError):
                if allowance > own.cost / 2:
                    seen = self.record(case, 2 * allowance)
                    allowance -= seen.cost
                    yield from [case] if seen.whole else []

    def places(self, lead: Lead) -> list[Place]:
        ranked = with_mends(lead.suspects, lead.mends.values())
        places = [statement.place(suspicion.reason) for statement, suspicion in list(ranked.items())[:3]]
        entries = self.records[lead.case].entries
        return places or [each.place(NO_EVIDENCE) for each in sorted(entries, key=lambda each: -entries[each])[:1]]

    def observe(self, failure: Failure) -> list[Place]:
        """From what the case and its neighbours do as they are."""
        lead = self._follow(failure, failure.case)
        if failure.shortest and self.left > 0 and self.records[lead.case].cost > _COSTLY:
            self._follow(failure, failure.shortest)
        return self.places(lead)

    def _follow(self, failure: Failure, case: Any) -> Lead:
        limit = max(max(self.left, self.budget / 4) * _OWN_SHARE, self._patience - self.trials.spent / FOLLOWING)
        kinds, own = failure.kinds, self.record(case, limit)
        while not (own.whole or own.entries):
            # Making a large case's input can use up its share before any of the target has run.
            own = self.record(case, 3 * own.work)
        lead = Lead(kinds, case, failure.urgent, shown=case is failure.case)
        if self.left > self.budget * _FOR_TRIALS and own.whole:
            around = self.neighbourhood.around(case)
            lead.company, rest = list(self._affordable(around[:_NEIGHBOURS], own)), around[_NEIGHBOURS:]
            spread = rest[:: -max(1, len(rest) // _STRANGERS)][:_STRANGERS]
            lead.strangers = [*self.neighbourhood.doubled(case), *spread]
        if own.shows(kinds) or not own.whole:
            others = [self.records[each] for each in lead.company]
            lead.suspects = Evidence(kinds, own, others, aside=set()).ranked()
        if own.shows(kinds):
            self.leads.append(lead)
        return lead

    def company(self, lead: Lead) -> Iterator[Any]:
        """An edit that only hides the fault often gets past the neighbours, and breaks a stranger."""
        yield from list(lead.company)
        strangers, lead.strangers = list(self._affordable(lead.strangers, self.records[lead.case])), []
        lead.company += strangers
        yield from strangers
