"""The public interface for pytest: the checks as ordinary tests, and the parts to write tests of your own with.

This is a plain module and not a plugin, so it does nothing to a test run that does not import it.
"""

import dataclasses
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from rich.console import Console

from ..oracles.bits import assert_bitwise_equal
from ..oracles.crop_cases import Call, CropCase, Request
from ..oracles.geometry import Geometry
from ..oracles.tail_cases import Speech, Utterance, speak
from ..reports.baseline import apply_baseline, read_baseline
from ..reports.model import Options, Run
from ..reports.store import RunFolder
from ..reports.terminal import print_run
from ..reports.verdicts import OK, outcome
from ..sweeps.crop import crop_cases, geometries
from ..sweeps.tail import utterances
from .running.messages import Task
from .running.plan import plan
from .running.run import Resources, checks_of, run_target
from .settings import parse_settings, storable_options
from .targets.resolve import resolve
from .targets.target import Target
from .weights.choice import split_model, weights_for_check

__all__ = [
    "Call",
    "CheckTest",
    "CropCase",
    "Geometry",
    "Request",
    "Speech",
    "Utterance",
    "assert_bitwise_equal",
    "checks",
    "crop_cases",
    "geometries",
    "replay",
    "speak",
    "utterances",
]


@dataclass(frozen=True, repr=False)
class CheckTest:
    """One check by one method. `str()` of it is a test id."""

    _target: Target
    _options: Options
    _tasks: tuple[Task, ...]
    _baseline: Path | None
    _jobs: int
    _timeout_seconds: float | None

    def __repr__(self) -> str:
        return f"{self._tasks[0].check.id}-{self._tasks[0].method}"

    def _carry_out(self, out: Path) -> Run:
        check, method = self._tasks[0].check, self._tasks[0].method
        # A test cannot see whether the others answered a name, so its skip is an error only if none of them could:
        # a check that was named lacks its main method, or a proof that was named is not decided.
        asked = method in self._options.methods
        demanded = check.id in self._options.checks and (asked or method == check.methods[0].name)
        # The check's name may be dropped below, so the weights that it is owed go under its model's.
        weights = self._options.weights
        if weights_for_check(check, self._options).named:
            general = [f"{check.model}={spec}" for spec in weights if split_model(spec)[0] is None and spec != "piper"]
            weights = (*general, *weights)
        options = replace(
            self._options,
            weights=weights,
            checks=(check.id,) if demanded else (),
            methods=(method,) if asked and method == "proof" else (),
        )
        accepted = read_baseline(self._baseline) if self._baseline else []
        with RunFolder(out) as folder:
            resources = Resources(scratch=folder.scratch, jobs=self._jobs, timeout_seconds=self._timeout_seconds)
            run = run_target(self._target, options, resources, lambda *_: list(self._tasks))
            return folder.save(apply_baseline(replace(run, options=storable_options(run.options)), accepted))

    def run(self, out: str | Path | None = None) -> None:
        """Run it in a worker process, and pass, fail, skip, or xfail if the baseline accepts every finding.

        With `out`, the run folder is kept there and a failure says how to replay it.
        """
        __tracebackhide__ = True
        with tempfile.TemporaryDirectory() as scratch:
            run = self._carry_out(Path(out or scratch))
        if all(result.verdict == "skip" for result in run.results):
            pytest.skip(run.results[0].reason or "")
        if outcome(run).status != OK:
            if out is None:
                for _, finding in run.findings():
                    finding.folder = None
            text = io.StringIO()
            print_run(Console(file=text, markup=False, emoji=False, soft_wrap=True), run, Path(out) if out else None)
            pytest.fail(text.getvalue(), pytrace=False)
        if reasons := {finding.accepted or "" for _, finding in run.findings()}:
            pytest.xfail("; ".join(sorted(reasons)))


def checks(target: str | Path, **given: Any) -> list[CheckTest]:
    """The tests that `seamproof check` would run with these options, in the same order in every process.

    Each test starts `jobs` workers, and gives the target `timeout` seconds to make progress.
    """
    settings = parse_settings(given, "checks")
    options = settings.options()
    resolved = resolve(str(target))
    groups: dict[tuple[str, str], list[Task]] = {}
    for task in plan(checks_of(resolved), options):
        groups.setdefault((task.check.id, task.method), []).append(task)
    baseline, jobs = Path(settings.baseline).resolve() if settings.baseline else None, settings.jobs or 1
    return [CheckTest(resolved, options, tuple(tasks), baseline, jobs, settings.timeout) for tasks in groups.values()]


def replay(
    adapter: str | Path, check: str, case: dict[str, Any], *, method: str, beside: str | Path = ".", **options: Any
) -> None:
    """Play one case on a check of an adapter file, and fail the test if it is wrong. `options` are those of `checks`.

    A relative `adapter` is looked for in each folder above `beside`, and then in the current one and those above it.
    """
    __tracebackhide__ = True
    folders = (*Path(beside).resolve().parents, Path.cwd(), *Path.cwd().parents)
    if (file := next((each / adapter for each in folders if (each / adapter).is_file()), None)) is None:
        pytest.fail(f"there is no {adapter} above this test or the current folder; correct the path", pytrace=False)
    (test,) = checks(file, check=check, method=method, **options)
    tasks = tuple(replace(task, goal="replay", cases=[case], parts=1) for task in test._tasks if task.part == 0)
    dataclasses.replace(test, _tasks=tasks).run()
