"""Trying edits on failing cases, to see which statements decide them. Only a confined process may do this."""

import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...oracles.mismatch import Mismatch
from ...oracles.severity import Account, account, is_worse
from .edits import Edit
from .record import Record

# Compiling one node of a syntax tree costs about this much work.
_NODE_WORK = 1.5
# An edit may make a loop endless. A case gets this many times the time that its work should take, and then some.
_SECONDS_PER_WORK, _SPARE_SECONDS = 1e-5, 0.1
# An edit that is known not to be perfect is tried on few more cases than this.
_MOST_UNMENDED = 1


class _Overdue(BaseException):
    """Not an Exception, so that the target's own handlers do not swallow it."""


def _give_up(*arguments: object) -> None:
    raise _Overdue


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    """Of the processor's time, which a busy machine does not change. Waiting for a lock takes none, hence the clock."""
    timers = {signal.ITIMER_PROF: (signal.SIGPROF, seconds), signal.ITIMER_REAL: (signal.SIGALRM, 20 * seconds)}
    for timer, (number, limit) in timers.items():
        signal.signal(number, _give_up)
        signal.setitimer(timer, limit, limit)
    try:
        yield
    finally:
        for timer in timers:
            signal.setitimer(timer, 0)


class Mend(NamedTuple):
    """An edit that takes a way of failing out of a case. With `whole`, it leaves no new one.

    Of the other cases that it was tried on, `agreeing` became right or stayed so, and `unmended` fail as they did.
    It `breaks` if it made one worse, and `diverts` if it sends cases that were right through other code.
    """

    edit: Edit
    whole: bool
    agreeing: int
    unmended: int
    breaks: bool
    diverts: bool = False

    @property
    def perfect(self) -> bool:
        return self.whole and not (self.unmended or self.breaks or self.diverts)


class Trials:
    """`records` holds what each case does unedited. `spent` counts work, so the same trials fit on every machine."""

    def __init__(self, judge: Callable[[Any], Sequence[Mismatch]], records: Mapping[Any, Record]) -> None:
        self._judge, self._records = judge, records
        self._accounts: dict[tuple[Edit, Any], Account | None] = {}
        self._compiled: set[Edit] = set()
        self.spent = 0.0

    def _outcomes(self, edit: Edit, cases: Iterable[Any]) -> Iterator[tuple[Account, Account | None]]:
        """Each case before and after. None is a case that cannot be run with the edit."""
        for case in cases:
            record = self._records[case]
            if (edit, case) not in self._accounts:
                self._accounts[edit, case] = self._run(edit, case, record)
            yield account(record.mismatches), self._accounts[edit, case]

    def _run(self, edit: Edit, case: Any, record: Record) -> Account | None:
        if edit.statement not in record.events:
            return account(record.mismatches)
        self.spent += record.cost + (0 if edit in self._compiled else len(edit.statement.function.parents) * _NODE_WORK)
        self._compiled.add(edit)
        try:
            with edit.applied(), _within(_SPARE_SECONDS + record.cost * _SECONDS_PER_WORK):
                return account(self._judge(case))
        except _Overdue:
            self.spent += _SPARE_SECONDS * 1e6
        except BaseException:
            pass
        return None

    def mend(self, edit: Edit, way: Sequence[str], case: Any, others: Iterable[Any]) -> Mend | None:
        kinds = ",".join(way)
        ((before, after),) = self._outcomes(edit, [case])
        if after is None or kinds in after or not is_worse(before, after):
            return None
        whole, agreeing, unmended = after.keys() <= before.keys(), 0, 0
        for old, new in self._outcomes(edit, others):
            if new is None or is_worse(new, old):
                return Mend(edit, whole, agreeing, unmended, breaks=True)
            agreeing, unmended = agreeing + (kinds not in new), unmended + (kinds in new)
            if unmended > _MOST_UNMENDED or (not whole and agreeing > _MOST_UNMENDED):
                break
        return Mend(edit, whole, agreeing, unmended, breaks=False)
