"""A sweep in the arithmetic that its job asks for, and what the other arithmetic says of a native finding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ...oracles.mismatch import Kind, Mismatch
from ..arithmetic.mode import shape_free
from ..arithmetic.unseen import nothing_unseen
from ..core.noise import draw_of
from ..core.sweep import Job, Sweep
from ..errors import describe
from ..modes import Mode

Build = Callable[[Job], Sweep[Any]]

# Samples that are lost, repeated or shifted are no matter of rounding.
_MAY_BE_ROUNDING = {"wrong-value", "padding", "foreign"}
_FAINT_DB = 90
_STAYS = "logic: the difference stays in shape-free arithmetic"
_HIDDEN = "figures   from the same case in float32; in 16 bits, rounding could explain the difference"
_VANISHES = "kernel rounding: the difference vanishes in shape-free arithmetic"


def _narrowed(sweep: Sweep[Any], in_float32: Callable[[], Sweep[Any]], case: Any) -> Sequence[Mismatch]:
    """A stream that regroups its sums is not exact, and 16-bit rounding can hide a fault in it.

    What regrouping changes shrinks with the precision, and what a fault changes does not. So a case that needed the
    allowance has to pass in float32 too.
    """
    before = sweep.counters["envelope_comparisons"]
    if (found := sweep.judge(case)) or sweep.counters["envelope_comparisons"] == before:
        return found
    sweep.counters["cases_settled_in_float32"] += 1
    return [replace(mismatch, detail=(*mismatch.detail, _HIDDEN)) for mismatch in in_float32().judge(case)]


def _controls(sweep: Sweep[Any], in_float32: Callable[[], Sweep[Any]]) -> Sequence[Mismatch]:
    caught = sweep.control()
    return in_float32().control() if caught and sweep.counters["cases_settled_in_float32"] else caught


@contextmanager
def built(build: Build, job: Job) -> Iterator[Sweep[Any]]:
    """Decoders are built and seeded natively, so that both arithmetics run the same weights."""
    if job.arithmetic == "native":
        yield build(job)
        return
    with nothing_unseen(job.device):
        sweep = build(job)
        measure = sweep.measure
        sweep = replace(
            sweep,
            judge=shape_free()(sweep.judge),
            control=shape_free()(sweep.control),
            measure=shape_free()(lambda: list(measure())),
        )
        if job.dtype != torch.float32:
            wider = cache(partial(build, replace(job, dtype=torch.float32, arithmetic="native")))
            sweep = replace(sweep, judge=partial(_narrowed, sweep, wider), control=partial(_controls, sweep, wider))
        yield sweep


class _Disturbances(Mode):
    """Notes what moves samples in any arithmetic, and is no matter of logic."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._bits, self.seen = torch.finfo(dtype).bits, set[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        # Layers draw their first weights in place.
        if name.startswith("bernoulli") or (draw_of(func) and not func._schema.is_mutable):
            self.seen.add("draws random numbers")
        if isinstance(result, torch.Tensor) and result.is_floating_point() and 8 * result.itemsize < self._bits:
            self.seen.add(f"rounds to {str(result.dtype).removeprefix('torch.')}")
        return result


def _cause(sweep: Sweep[Any], job: Job, kinds: tuple[Kind, ...], case: Any) -> str | None:
    with torch.inference_mode(), _Disturbances(job.dtype) as disturbances:
        found = sweep.judge(case)
    if disturbances.seen:
        return f"not settled: the code {' and '.join(sorted(disturbances.seen))}"
    if not found:
        return _VANISHES
    same = [each for each in found if each.kinds == kinds]
    # Code outside torch keeps its own rounding, so a faint difference that stays may be no more than that.
    return _STAYS if any((each.impact.snr_db or 0) < _FAINT_DB for each in same) else None


def explanations(build: Build, job: Job, cases: Mapping[tuple[Kind, ...], Any]) -> dict[tuple[Kind, ...], str]:
    """For each way of failing that a kernel's rounding could cause: whether its case fails without that rounding."""
    cases = {kinds: case for kinds, case in cases.items() if _MAY_BE_ROUNDING.issuperset(kinds)}
    if not cases:
        return {}
    try:
        with built(build, replace(job, arithmetic="shape-free")) as sweep:
            return {kinds: cause for kinds, case in cases.items() if (cause := _cause(sweep, job, kinds, case))}
    except Exception as error:
        # The findings stand without it.
        return dict.fromkeys(cases, f"not tried in shape-free arithmetic: {describe(error).partition(';')[0]}")
