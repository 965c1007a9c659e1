"""From a sweep's findings to the places to look at."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...oracles.mismatch import Kinds
from ...reports.model import NO_EVIDENCE, Place
from ..checks import DECODING
from ..core.blame import quietly
from ..core.sweep import Job, Sweep
from .apart import apart
from .inquiry import Failure, Inquiry
from .remote import locate_remotely
from .search import Search
from .statements import TargetCode

Found = tuple[Kinds, list[Place]]

# The work that locating may do for one part of a sweep, which takes about a second.
_BUDGET = 1_000_000
# A real decoder's cases are slow, so less is tried on them, but the failing ones may take this much between them.
_DECODING_BUDGET, _DECODING_PATIENCE = 600_000, 1_500_000


def _observed(inquiry: Inquiry, failures: Sequence[Failure]) -> Iterator[Found]:
    for failure in failures:
        places = []
        with quietly(), suppress(BaseException):
            places = inquiry.observe(failure)
        yield failure.kinds, places


def locate(failures: Sequence[Failure], sweep: Sweep[Any], job: Job, parts: int) -> dict[Kinds, list[Place]]:
    """The places for each way of failing, from its case. One for which that goes wrong has none."""
    code, decodes = TargetCode(job.source.target), job.method in DECODING
    if sweep.observed:
        found = {}
        for failure in failures:
            with suppress(Exception):
                found[failure.kinds] = locate_remotely(failure, sweep, code)
        return found
    if job.device.type == "cuda":
        # A fork cannot use its parent's GPU, so the worker itself does what is safe: it runs the failing cases again.
        own = Inquiry(sweep, code, lambda: job.alive(""), budget=0, patience=math.inf)
        return dict(_observed(own, failures))
    # The parts of an exhaustive method are shares of one sweep. Other methods make more parts for more cases.
    budget = (_DECODING_BUDGET if decodes else _BUDGET) / (parts if sweep.exhaust else 1)

    def inquire(alive: Callable[[], None]) -> Iterator[Found]:
        patience = _DECODING_PATIENCE if decodes else 0
        inquiry = Inquiry(sweep, code, alive, budget=budget, patience=patience)
        yield from _observed(inquiry, failures)
        # Edits run in a second fork, which none of the threads that the target has started can follow.
        with quietly():
            yield from apart(Search(inquiry).run, Found, alive, confined_to=folder)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return dict(apart(inquire, Found, lambda: job.alive("")))


def nowhere(job: Job) -> list[Place]:
    """For a finding that could not be located."""
    return [TargetCode(job.source.target).top(NO_EVIDENCE)]
