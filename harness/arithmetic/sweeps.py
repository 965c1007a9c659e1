"""A sweep in the arithmetic that its job asks for, and what the other arithmetic says of a native finding."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...oracles.mismatch import Kind
from ..errors import SeamproofError, describe
from ..rigs.sweep import Job, Sweep
from .gpu import only_aten_kernels
from .mode import shape_free

Build = Callable[[Job], Sweep[Any]]

# Samples that are lost, repeated or shifted are no matter of rounding.
_MAY_BE_ROUNDING = {"wrong-value", "padding", "foreign"}
_STAYS = "logic: the difference stays in shape-free arithmetic"
_VANISHES = "kernel rounding: the difference vanishes in shape-free arithmetic"


@contextmanager
def built(build: Build, job: Job) -> Iterator[Sweep[Any]]:
    """Decoders are built and seeded natively, so that both arithmetics run the same weights."""
    if job.arithmetic == "native":
        yield build(job)
        return
    with only_aten_kernels(job.device):
        sweep = build(job)
        yield replace(
            sweep,
            judge=shape_free()(sweep.judge),
            control=shape_free()(sweep.control),
            measure=shape_free()(lambda: list(sweep.measure())),
        )


def explanations(build: Build, job: Job, cases: Mapping[tuple[Kind, ...], Any]) -> dict[tuple[Kind, ...], str]:
    """For each way of failing that a kernel's rounding could cause: whether its case fails without that rounding."""
    cases = {kinds: case for kinds, case in cases.items() if _MAY_BE_ROUNDING.issuperset(kinds)}
    if not cases:
        return {}
    try:
        with built(build, replace(job, arithmetic="shape-free")) as sweep:
            stays = {kinds: bool(sweep.judge(case)) for kinds, case in cases.items()}
    except SeamproofError as error:
        return dict.fromkeys(cases, f"not tried in shape-free arithmetic: {describe(error).partition(';')[0]}")
    return {kinds: _STAYS if stayed else _VANISHES for kinds, stayed in stays.items()}
