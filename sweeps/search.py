"""Running a strategy to the end, then shrinking each way of failing on its own."""

from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st

Case = TypeVar("Case", bound=Hashable)


class _Stop(Exception):
    """Tells Hypothesis that this case fails in the way being shrunk."""


class _Enough(BaseException):
    """Leaves Hypothesis at once. It would take an ordinary exception for a failure, and shrink that."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


def _explore(
    strategy: st.SearchStrategy[Case], test: Callable[[Case], None], *, seed: int, examples: int, shrink: bool
) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run(case: Case) -> None:
        try:
            test(case)
        except _Stop:
            raise
        except Exception as error:
            raise _Enough(error) from None

    try:
        with suppress(_Stop):
            run()
    except _Enough as stop:
        if stop.error:
            raise stop.error from None


def search(
    strategy: st.SearchStrategy[Case],
    *,
    on_generated: Callable[[Case], Collection[Hashable]],
    on_shrunk: Callable[[Case], Collection[Hashable]],
    seed: int,
    examples: int,
    shrink_budget: int,
) -> None:
    """Run `examples` distinct cases, or all that the strategy has. Then shrink the first case of each failure.

    Both callbacks run a case and return the ways in which it fails. `on_shrunk` gets the cases tried while shrinking,
    at most `shrink_budget` for each way. The budget counts cases, not seconds, so a seed decides the whole search.
    """
    if examples < 1:
        return
    outcomes: dict[Case, Collection[Hashable]] = {}
    # Hypothesis can reach one case by several routes; it gets room for the repeats.
    attempts = 4 * examples

    def generate(case: Case) -> None:
        if case not in outcomes:
            outcomes[case] = on_generated(case)
        if len(outcomes) == examples:
            raise _Enough

    def shrink(way: Hashable) -> None:
        budget = shrink_budget

        def test(case: Case) -> None:
            nonlocal budget
            if case not in outcomes:
                if not budget:
                    raise _Enough
                budget -= 1
                outcomes[case] = on_shrunk(case)
            if way in outcomes[case]:
                raise _Stop

        # The same seed walks through the same cases, all remembered, up to the first that fails in this way.
        _explore(strategy, test, seed=seed, examples=attempts, shrink=True)

    _explore(strategy, generate, seed=seed, examples=attempts, shrink=False)
    for way in dict.fromkeys(way for ways in list(outcomes.values()) for way in ways):
        shrink(way)


def descend(
    case: Case, simpler: Callable[[Case], Iterable[Case]], fails: Callable[[Case], bool], *, budget: int
) -> Case:
    """Step to the first simpler case that still fails, until none does or `budget` cases have been tried."""
    tried = {case}
    while True:
        for candidate in simpler(case):
            if candidate not in tried and len(tried) <= budget:
                tried.add(candidate)
                if fails(candidate):
                    case = candidate
                    break
        else:
            return case


def ignore_source_constants() -> None:
    """Stop Hypothesis from drawing constants out of whichever modules this process happens to have imported.

    They would make the cases of a seed depend on the target, and on what the worker ran before. There is no setting
    for it, so this reaches into Hypothesis. It is for processes that seamproof owns.
    """
    from hypothesis.internal.conjecture import providers

    if not hasattr(providers, "is_local_module_file"):
        raise RuntimeError(
            f"with Hypothesis {hypothesis.__version__}, a seed would not decide the cases; "
            "install the version in seamproof's constraints.txt"
        )
    vars(providers)["is_local_module_file"] = lambda path: False
