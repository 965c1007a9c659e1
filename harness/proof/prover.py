"""Asking CrossHair whether a claim holds for every batch of windows."""

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch

from ...reports.changes import UNDECIDED
from ..errors import Unsupported
from . import symbolic

MAX_BATCH = 4
_CPU_SECONDS = 45.0
_Four = tuple[int, int, int, int]


class Sizes(NamedTuple):
    """One point of the domain, or all of them at once while the values are symbolic."""

    trim_samples: Any
    width_frames: Any
    frames: Sequence[Any]
    context_frames: Sequence[Any]


def undecided(why: str) -> Unsupported:
    return Unsupported(UNDECIDED + why)


@cache
def _teach_crosshair() -> None:
    """Make `min` and `max` of two integers a term of the formula. As branches, they double the paths at every row."""
    import z3
    from crosshair.core import register_patch
    from crosshair.libimpl.builtinslib import SymbolicInt
    from crosshair.tracers import NoTracing

    def as_term(values: Sequence[Any], options: object, first_wins: Callable[[Any, Any], Any]) -> Any:
        with NoTracing():
            if options or len(values) != 2 or {*map(type, values)} not in ({int, SymbolicInt}, {SymbolicInt}):
                return None
            first, second = (z3.IntVal(value) if type(value) is int else value.var for value in values)
            return SymbolicInt(z3.If(first_wins(first, second), first, second))

    def larger(*values: Any, **options: Any) -> Any:
        return max(*values, **options) if (term := as_term(values, options, operator.ge)) is None else term

    def smaller(*values: Any, **options: Any) -> Any:
        return min(*values, **options) if (term := as_term(values, options, operator.le)) is None else term

    register_patch(max, larger)
    register_patch(min, smaller)

    def narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
        # torch would ask the sizes for their values before it saw whose tensor this is.
        return input.narrow(dim, start, length)

    register_patch(torch.narrow, narrow)


def searchable(container: Any) -> Any:
    """A dict or set that finds a key by comparing. Hashing a symbolic key would try its values one by one."""
    from crosshair.simplestructs import LinearSet, SimpleDict

    return SimpleDict(list(container.items())) if isinstance(container, dict) else LinearSet(list(container))


def require_crosshair() -> None:
    try:
        import crosshair.core_and_libs  # noqa: F401 - registers the symbolic built-ins
    except ImportError:
        raise undecided("proof needs CrossHair; install seamproof with [proof]") from None
    _teach_crosshair()


def prove(claim: Callable[[Sizes], Any], *, batch: int, trims: range, alive: Callable[[str], None]) -> int | Sizes:
    """The number of paths, if the claim holds on all of them; a counterexample, if not. Raises if it cannot tell.

    A claim that raises is false.
    """
    from crosshair.core import deep_realize, explore_paths
    from crosshair.options import DEFAULT_OPTIONS, AnalysisOptionSet
    from crosshair.statespace import RootNode, VerificationStatus
    from crosshair.tracers import NoTracing

    paths = 0

    def counterexample(trim: int, width: int, frames: _Four, contexts: _Four) -> Any:
        nonlocal paths
        sizes = Sizes(trim, width, list(frames[:batch]), list(contexts[:batch]))
        # & and | build one formula, where `and` and `or` would fork the search at every term.
        inside, widest = (trim >= trims.start) & (trim < trims.stop), False
        for length, context in zip(sizes.frames, sizes.context_frames, strict=True):
            inside &= (length >= 1) & (length <= width) & (context >= 0) & (context <= length)
            widest |= length == width
        if not inside & widest:
            return None
        try:
            right = bool(claim(sizes))
        except Exception:
            right = False
        with NoTracing():
            alive("")
            paths += 1
        return None if right else deep_realize(list(sizes))

    def completed(space: object, before: object, after: object, point: Any, error: object, stack: object) -> Any:
        return error or point

    limits = AnalysisOptionSet(
        per_condition_timeout=_CPU_SECONDS, per_path_timeout=_CPU_SECONDS / 3, max_uninteresting_iterations=sys.maxsize
    )
    # A bare exploration, because CrossHair's contract mode would trust any contract in the target's docstrings.
    root = RootNode()
    search = explore_paths(
        lambda arguments: counterexample(*arguments.args),
        inspect.signature(counterexample),
        DEFAULT_OPTIONS.overlay(limits),
        root,
        completed,
        on_nondeterminism=lambda: symbolic.refused.append("state that lasts from one call to the next"),
    )
    symbolic.refused.clear()
    point = None
    with suppress(symbolic.Unmodelled):
        point = next(iter(search), None)
    if symbolic.refused:
        raise undecided(f"the code uses {symbolic.refused[0]}, which the proof does not model")
    if isinstance(point, list):
        return Sizes(*point)
    confirmed = root.child.get_result().verification_status == VerificationStatus.CONFIRMED
    if point is not None or not (search.exhausted and confirmed and paths):
        raise undecided(f"CrossHair did not exhaust the paths at batch {batch} within {_CPU_SECONDS:g} s")
    return paths
