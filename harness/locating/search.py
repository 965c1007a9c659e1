"""The search for edits that mend a failing case, with what is left of an inquiry's budget."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from ...oracles.mismatch import Kinds
from ...reports.model import Place
from ..errors import SeamproofError
from .edits import Edit, edits
from .inquiry import FOLLOWING, Inquiry, Lead
from .record import Record
from .screening import Screen
from .statements import Statement

# A search that can afford fewer trials than this is not begun.
_LEAST_TRIALS = 8
# When several statements have a perfect mend, up to this many more cases are run to tell them apart.
_TIE_BREAKERS = 12
# When none has, this many of the most suspect are edited again, with this many of the integers above each.
_WIDE, _WIDE_NAMES = 12, 8
# An edit diverts a case if it no longer calls functions in which it ran this many statements.
_DIVERTED = 8


class Search:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._records, self._trials = inquiry, inquiry.records, inquiry.trials
        self._edits: dict[tuple[Statement, bool], list[Edit]] = {}

    @property
    def _left(self) -> float:
        return self._inquiry.left

    def _edits_of(self, statement: Statement, *, widely: bool) -> list[Edit]:
        """An unused variable may be what a statement lacks. Looking `widely`, so may any integer of its function."""
        if (statement, widely) not in self._edits:
            function, names = statement.function, statement.function.unused
            whole = self._inquiry.whole_numbers
            if widely:
                lines = range(function.node.lineno, statement.node.lineno)
                before = filter(whole.__contains__, map(function.statements.get, lines))
                given = dict.fromkeys(name for each in before if each for owner, name in each.writes if owner)
                names = list(given)[-_WIDE_NAMES:]
            self._edits[statement, widely] = edits(statement, names, whole_number=statement in whole)
        return self._edits[statement, widely]

    def _diverts(self, lead: Lead, edit: Edit) -> bool:
        """A switch to another implementation mends every fault of this one, and shows none of them."""
        passing = (case for case in lead.company if not self._records[case].mismatches)
        if (case := next((case for case in passing if edit.statement in self._records[case].events), None)) is None:
            return False
        before = self._records[case]
        with edit.applied():
            after = self._inquiry.follow_once(case, 4 * before.cost)
        self._trials.spent += FOLLOWING * after.cost
        still = {statement.function for statement in after.events}
        return sum(statement.function not in still for statement in before.events) >= _DIVERTED

    def _try(self, lead: Lead, edit: Edit) -> bool:
        self._inquiry.alive()
        if edit not in lead.mends and (
            mend := self._trials.mend(edit, lead.kinds, lead.case, self._inquiry.company(lead))
        ):
            lead.mends[edit] = mend._replace(diverts=mend.perfect and edit.bypasses and self._diverts(lead, edit))
        return edit in lead.mends

    def _borrow(self, lead: Lead) -> None:
        """One fault often shows in several ways, so what mended another is tried, even a little over the budget."""
        mends = [mend for other in self._inquiry.leads for mend in other.perfect.values()]
        for mend in sorted(mends, key=lambda mend: (mend.edit.bypasses, -mend.agreeing)):
            known = mend.edit.statement in lead.perfect
            if not known and self._left + self._inquiry.budget / 4 > self._records[lead.case].cost:
                self._try(lead, mend.edit)

    def _search(self, lead: Lead, reserve: float, *, widely: bool) -> None:
        """Edit the statements that the case ran, the most suspect first, until only `reserve` is left."""
        seen = self._records[lead.case]
        if lead.perfect or self._left - reserve < _LEAST_TRIALS * seen.cost:
            return
        suspects = {**lead.suspects, **dict.fromkeys(reversed(seen.events))}
        waiting = deque(list(suspects)[: _WIDE if widely else None])
        chosen = set(waiting)
        screen = Screen(lambda statement: self._edits_of(statement, widely=widely) if statement in chosen else [])
        self._inquiry.follow_once(lead.case, math.inf, screen.look)
        self._trials.spent += screen.work + FOLLOWING * seen.cost
        for_ties, causes, done = reserve + (self._left - reserve) / 4, set[Statement](), set[Statement]()
        while waiting and self._left - seen.cost > reserve:
            if (statement := waiting.popleft()) in done:
                continue
            if lead.perfect and statement not in causes and self._left < for_ties:
                break
            done.add(statement)
            if self._mends(lead, screen.groups(statement), reserve + seen.cost):
                # An edit here may only make up for a fault in a value that this statement is given.
                waiting.extendleft(reversed(upstream := _causes(statement, seen)))
                causes.update(upstream)

    def _mends(self, lead: Lead, groups: list[list[Edit]], reserve: float) -> bool:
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

    def _break_ties(self, lead: Lead, reserve: float) -> None:
        for case in self._inquiry.neighbourhood.spread(lead.case, _TIE_BREAKERS):
            limit = (self._left - reserve) / (FOLLOWING + len(tied := lead.perfect))
            if len(tied) < 2 or limit < self._records[lead.case].cost:
                return
            with suppress(SeamproofError):
                if case not in lead.company and self._inquiry.record(case, limit).whole:
                    lead.company.append(case)
                    for mend in tied.values():
                        del lead.mends[mend.edit]
                        self._try(lead, mend.edit)

    def run(self, alive: Callable[[], None]) -> Iterator[tuple[Kinds, list[Place]]]:
        """The places again, for the findings that were observed, once edits have been tried."""
        self._inquiry.alive = alive
        leads = sorted(self._inquiry.leads, key=lambda lead: (not lead.urgent, self._records[lead.case].cost))
        for lead in leads:
            self._borrow(lead)
            reserve = 0 if lead is leads[-1] else self._left / 6
            if not lead.perfect:
                self._search(lead, reserve, widely=False)
                self._search(lead, reserve, widely=True)
                self._break_ties(lead, reserve)
        for lead in (each for each in leads if each.shown):
            self._borrow(lead)
            yield lead.kinds, self._inquiry.places(lead)


def _causes(statement: Statement, seen: Record) -> list[Statement]:
    """The statements whose values reach this one in a few steps, nearest first, and the condition just above it."""
    found = last = [statement, *statement.guards[-1:]]
    for _ in range(4):
        last = list(dict.fromkeys(cause for each in last for cause in seen.sources[each] if cause not in found))
        found = [*found, *last]
    return [each for each in found[1:] if each.function.file == statement.function.file]
