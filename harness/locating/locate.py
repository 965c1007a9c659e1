"""From a sweep's findings to the places to look at."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...reports.model import NO_EVIDENCE, Place
from ..checks import DECODING
from ..core.blame import quietly
from ..core.sweep import Job, Sweep
from ..loading.standins import StandInUsed
from .apart import apart, confine
from .inquiry import Failure, Inquiry, Kinds
from .statements import TargetCode

Found = tuple[Kinds, list[Place]]

# The work that locating may do for one part of a sweep, which takes about a second. A real decoder's sweep is longer.
_BUDGET, _DECODING_BUDGET = 1_000_000, 1_200_000


def _observed(inquiry: Inquiry, failures: Sequence[Failure]) -> Iterator[Found]:
    for failure in failures:
        with quietly(), suppress(Exception, StandInUsed):
            yield failure.kinds, inquiry.observe(failure)


def locate(failures: Sequence[Failure], sweep: Sweep[Any], job: Job, parts: int) -> dict[Kinds, list[Place]]:
    """The places for each way of failing, from its case. One for which that goes wrong is left out."""
    code = TargetCode(job.source.target)
    if job.device.type == "cuda":
        # A fork cannot use its parent's GPU, so the worker itself does what is safe: it runs the failing cases again.
        return dict(_observed(Inquiry(sweep, code, None, lambda: job.alive("")), failures))
    # The parts of an exhaustive method are shares of one sweep. Other methods make more parts for more cases.
    budget = (_DECODING_BUDGET if job.method in DECODING else _BUDGET) / (parts if sweep.exhaust else 1)

    def inquire(alive: Callable[[], None]) -> Iterator[Found]:
        inquiry = Inquiry(sweep, code, budget, alive)
        yield from _observed(inquiry, failures)
        confine()
        with quietly():
            yield from inquiry.experiment()

    return dict(apart(inquire, Found, job.alive))


def nowhere(job: Job) -> list[Place]:
    """For a finding that could not be located."""
    return [TargetCode(job.source.target).top(NO_EVIDENCE)]
