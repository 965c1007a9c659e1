"""From a sweep's findings to the places to look at."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from ...reports.model import NO_EVIDENCE, Place
from ..core.blame import quietly
from ..core.sweep import Job, Sweep
from ..errors import SeamproofError
from ..loading.standins import StandInUsed
from .apart import apart
from .neighbours import neighbours
from .record import Record, record
from .statements import TargetCode
from .suspicion import Evidence

Kinds = tuple[str, ...]

# The most neighbours that are run for one finding, and the most work that they may take together.
_NEIGHBOURS, _NEIGHBOUR_WORK = 6, 60_000


class _Locator:
    def __init__(self, sweep: Sweep[Any], code: TargetCode) -> None:
        self._sweep, self._code = sweep, code
        self._records: dict[object, Record] = {}

    def _record(self, case: Any) -> Record:
        if case not in self._records:
            self._records[case] = record(self._code, partial(self._sweep.judge, case))
        return self._records[case]

    def _places(self, kinds: Kinds, case: Any) -> list[Place]:
        own = self._record(case)
        failing, passing, work = [own], list[Record](), own.work
        for other in neighbours(self._sweep, case)[:_NEIGHBOURS]:
            if work > _NEIGHBOUR_WORK:
                break
            with suppress(SeamproofError):
                seen = self._record(other)
                (failing if any(each.kinds == kinds for each in seen.mismatches) else passing).append(seen)
                work += seen.work
        mismatch = next((each for each in own.mismatches if each.kinds == kinds), None)
        ranked = Evidence(mismatch, failing, passing).ranked() if mismatch else {}
        places = [statement.place(suspicion.reason) for statement, suspicion in list(ranked.items())[:3]]
        return places or [max(own.entries, key=own.entries.__getitem__).place(NO_EVIDENCE)]

    def run(self, cases: Mapping[Kinds, Any]) -> Iterator[tuple[Kinds, list[Place]]]:
        for kinds, case in cases.items():
            with quietly(), suppress(Exception):
                yield kinds, self._places(kinds, case)


def locate(cases: Mapping[Kinds, Any], sweep: Sweep[Any], job: Job) -> dict[Kinds, list[Place]]:
    """The places for each way of failing, from its case. One for which that goes wrong is left out."""
    places: dict[Kinds, list[Place]] = {}
    found = _Locator(sweep, TargetCode(job.source.target)).run(cases)
    # A forked process cannot use a GPU that its parent has used.
    if not torch.cuda.is_initialized():
        found = apart(found, tuple[Kinds, list[Place]], job.alive)
    with suppress(Exception, StandInUsed):
        places.update(found)
    return places


def nowhere(job: Job) -> list[Place]:
    """For a finding that could not be located."""
    return [TargetCode(job.source.target).top(NO_EVIDENCE)]
