"""Carrying out one task, inside a worker."""

import hashlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec
import torch

from ...oracles.mismatch import Kinds, Mismatch
from ...oracles.severity import account
from ...reports.model import REAL_WEIGHTS, Measurement, Options, Place, Result, Scalar, Sketch, finding_id
from ...sweeps.stored import read_case
from ..checks import DECODING
from ..core.context import measure_context
from ..core.sweep import Job, Sweep
from ..devices import out_of_memory, repeatable
from ..errors import SeamproofError, Unsupported, debugging, describe, scrub
from ..loading import standins
from ..loading.source import Source
from ..locating.inquiry import Failure
from ..locating.locate import locate, nowhere
from ..reads import accounted
from ..weights.choice import weights_for_check
from .arithmetic import Build, built, explanations
from .ledger import Comparison, Ledger
from .messages import Alive, Done, FromWorker, Partial, Task
from .plan import is_only_model
from .planting import planted, watching
from .regression import save_test
from .tally import Tally, sketched


def show_traceback(error: BaseException) -> None:
    """Also of the exceptions that a message has taken the place of."""
    if debugging() and not isinstance(error, Unsupported):
        error.__suppress_context__ = False
        traceback.print_exception(error)


def explain(error: BaseException) -> str:
    """Why a task or a worker's start could not finish."""
    if isinstance(error, SystemExit):
        return scrub(f"the target called sys.exit({error.code!r}); code under test must return or raise")
    if isinstance(error, standins.StandInUsed):
        return scrub(str(error))
    return describe(out_of_memory(error) or error)


class _FirstFailure(Exception):
    """Ends a sweep that was asked only whether anything fails."""


class Attempt:
    """One task's progress, which can be turned into a result at any moment."""

    def __init__(
        self, task: Task, source: Source, options: Options, device: torch.device, send: Callable[[FromWorker], None]
    ) -> None:
        self._task, self._seed, self._send = task, options.seed, send
        self._job = Job(
            source=source,
            method=task.method,
            path=task.path,
            profile=options.profile,
            weights=weights_for_check(task.check, options),
            device=device if task.method in DECODING else torch.device("cpu"),
            dtype=getattr(torch, task.dtype or "float32"),
            arithmetic=task.arithmetic,
            min_snr_db=options.min_snr_db,
            deploys=options.deploys,
            only_model=is_only_model(task.check, options),
            mutant=task.mutant.code if task.mutant else None,
            alive=self._alive,
        )
        self._started, self._last_alive = time.monotonic(), 0.0
        self._sweep: Sweep[Any] | None = None
        self._named: dict[str, bool] = {}
        self._measurements: list[Measurement] = []
        self._counters: dict[str, int] | None = None
        self._places: dict[Kinds, list[Place]] = {}
        self._flags: Mapping[str, Scalar] = {}
        self._comparison = Comparison(task.against, task) if task.against else None
        self._answer = Done(task.result("error"))

    def run(self, builder: Callable[[Task], Build], scratch: Path) -> Done:
        task, job, answer = self._task, self._job, self._answer
        standins.forget_uses()
        problem: BaseException | None = None
        try:
            with (
                repeatable(job.device) as self._flags,
                planted(job.source, task.mutant),
                watching(job.source, task.watch) as answer.lines,
                built(build := builder(task), job) as sweep,
            ):
                try:
                    self._pursue(sweep)
                    self._explain(build, sweep)
                finally:
                    self._locate(sweep)
        except BaseException as error:
            problem = error
            show_traceback(error)
        try:
            standins.raise_if_used()
            answer.result = self._result(problem, None if task.first_failure else scratch)
        except standins.StandInUsed as error:
            # Whatever was found may have come from the stand-in, so none of it stands.
            return Done(task.result("error", reason=explain(error)), lacks_packages=True)
        except (SeamproofError, OSError) as error:
            # The evidence could not be saved.
            return Done(self._result(error, None))
        answer.suspects = self._comparison.suspects() if self._comparison else []
        return answer

    def _alive(self, note: str = "") -> None:
        if time.monotonic() - self._last_alive > 0.25:
            self._last_alive = time.monotonic()
            self._send(Alive(note))

    def _on_case(self, new_way: bool) -> None:
        if new_way:
            standins.raise_if_used()
            if not self._task.first_failure:
                self._send(Partial(self._result(None, None)))
            elif self._comparison.standing.worse if self._comparison else not self._task.ledger:
                raise _FirstFailure
        self._alive()

    def _judge(self, case: Any, *, counted: bool = True) -> set[Kinds]:
        assert self._sweep is not None
        mismatches = self._sweep.judge(case)
        self._tally.record(case, mismatches, counted=counted)
        return {mismatch.kinds for mismatch in mismatches}

    def _pursue(self, sweep: Sweep[Any]) -> None:
        task, answer = self._task, self._answer
        ledger = Ledger(task.ledger, task) if task.ledger else None
        self._tally = Tally(sweep, self._on_case, ledger, self._comparison, decodes=task.method in DECODING)
        self._sweep = sweep
        if task.method in DECODING and self._job.weights.named and sweep.setup.get("weights") not in REAL_WEIGHTS:
            raise SeamproofError(f"{task.check.id} has no pretrained weights; pass --weights {task.check.model}=seeded")
        if task.goal == "build":
            raise Unsupported("")
        if task.goal == "context":
            answer.context = measure_context(sweep, self._job)
            return
        if task.goal == "digest":
            self._judge_pinned(sweep, recorded=False)
            return
        if task.goal == "usual_checks":
            fixed = [*sweep.named.values(), *sweep.pinned()]
            answer.usual_checks = [name for name, fails in sweep.usual_checks.items() if any(map(fails, fixed))]
            return
        if task.goal == "weigh":
            for _, mismatches in self._judge_borrowed(task.cases, sweep):
                answer.accounts.append(None if mismatches is None else dict(account(mismatches)))
            return
        with suppress(_FirstFailure):
            if task.goal == "replay":
                for document in task.cases:
                    self._judge(_read_case(document, sweep))
            elif sweep.exhaust:
                sweep.exhaust(task.part, task.parts, self._tally)
            else:
                self._search(sweep)
            self._counters = dict(sweep.counters)
            self._retry_earlier_failures(sweep)
        if ledger:
            ledger.close(self._tally.simplest().values())
        if not self._tally.failed and not sweep.control():
            raise SeamproofError("this set-up did not catch a planted fault, so its pass would mean nothing")
        if task.goal == "sweep" and task.part == 0 and not task.first_failure:
            self._measurements = list(sweep.measure())

    @property
    def _shown(self) -> bool:
        return self._task.goal in ("sweep", "replay") and not self._task.first_failure

    def _locate(self, sweep: Sweep[Any]) -> None:
        """A finding that got worse is shown by the case that did, so that one is located."""
        if not (self._sweep and self._shown and self._tally.ways):
            return
        failures, comparison = [], self._comparison
        for kinds, way in self._tally.ways.items():
            worse = comparison.standing.worse.get(",".join(kinds)) if comparison else None
            case, short = _read_case(worse.case, sweep) if worse else way.case, way.shortest
            urgent = bool(worse) or not (comparison and comparison.was_wrong(case))
            other = short.position < case.position and not (worse and comparison and comparison.was_wrong(short))
            failures.append(Failure(kinds, case, short if other else None, urgent, way.mismatch))
        failures.sort(key=lambda each: (not each.urgent, each.case.position[::-1], each.kinds))
        standins.raise_if_used()
        # What locating's fork reads decides no verdict.
        with accounted():
            self._places = locate(failures, sweep, self._job, self._task.parts)
        standins.forget_uses()

    def _explain(self, build: Build, sweep: Sweep[Any]) -> None:
        if not self._shown:
            return
        task = self._task
        for kinds, case in self._tally.simplest().items():
            self._tally.samples.lengthen(kinds, case, sweep, self._alive)
        # What draws or rounds in an engine's own process is not seen, so no cause could be settled there.
        if task.method in DECODING and task.arithmetic == "native" and not task.check.whole_engine:
            for kinds, cause in explanations(build, self._job, self._tally.simplest()).items():
                self._tally.add_detail(kinds, f"cause     {cause}")

    def _judge_borrowed(
        self, documents: Sequence[object], sweep: Sweep[Any]
    ) -> Iterator[tuple[Any, Sequence[Mismatch] | None]]:
        """Another target's cases. One that this target cannot run has no verdict."""
        for document in documents:
            try:
                case = _read_case(document, sweep)
                verdict = case, sweep.judge(case)
            except SeamproofError:
                verdict = None, None  # type: ignore[assignment]
            yield verdict
            self._alive()

    def _retry_earlier_failures(self, sweep: Sweep[Any]) -> None:
        """A finding must not seem fixed because this target drew other cases."""
        for case, mismatches in self._judge_borrowed(self._comparison.witnesses() if self._comparison else [], sweep):
            if mismatches:
                unseen = any(mismatch.kinds not in self._tally.ways for mismatch in mismatches)
                self._tally.record(case, mismatches, counted=unseen)

    def _search(self, sweep: Sweep[Any]) -> None:
        from ...sweeps.search import descend, ignore_source_constants, search

        task = self._task
        if task.part == 0:
            for name, case in sweep.named.items():
                self._named[name] = not self._judge(case)
            self._judge_pinned(sweep)
            for case in sweep.also():
                self._judge(case)
        if sweep.strategy is not None:
            ignore_source_constants()
            search(
                sweep.strategy,
                on_generated=lambda case: sorted(self._judge(case)),
                on_shrunk=lambda case: sorted(self._judge(case, counted=False)),
                seed=int.from_bytes(hashlib.sha256(f"{self._seed} {task.title} {task.part}".encode()).digest()[:8]),
                examples=task.examples,
                shrink_budget=0 if task.first_failure else sweep.shrink_budget,
            )
        if sweep.simpler and not task.first_failure:
            for kinds, case in self._tally.simplest().items():
                descend(case, sweep.simpler, partial(self._fails_as, kinds), budget=4 * sweep.shrink_budget)

    def _fails_as(self, kinds: Kinds, case: Any) -> bool:
        return kinds in self._judge(case, counted=False)

    def _judge_pinned(self, sweep: Sweep[Any], *, recorded: bool = True) -> None:
        """Run the cases that never change, and digest their wrong outputs for a baseline."""
        hashes: dict[str, Any] = {}
        sketches: dict[str, Sketch] = {}
        for number, case in enumerate(sweep.pinned()):
            mismatches = sweep.judge(case)
            self._tally.record(case, mismatches if recorded else ())
            for mismatch in mismatches:
                digest = hashes.setdefault(key := finding_id(self._task.check.id, mismatch.kinds), hashlib.sha256())
                digest.update(msgspec.json.encode((number, mismatch.observed)))
                if self._task.method in DECODING:
                    sketches[key] = sketched(sketches.get(key, []), case, mismatch)
        self._answer.digests = {key: (digest.hexdigest(), sketches.get(key, [])) for key, digest in hashes.items()}

    def _result(self, problem: BaseException | None, scratch: Path | None) -> Result:
        task, sweep = self._task, self._sweep
        reason = None if problem is None else explain(problem)
        skipped = isinstance(problem, Unsupported)
        if sweep is None:
            learnt = problem.setup if isinstance(problem, Unsupported) else {}
            return task.result("skip" if skipped else "error", reason=reason, setup=learnt)
        findings = self._tally.findings(task.check.id, scratch)
        for finding in findings if self._shown else ():
            finding.where = self._places.get(cast(Kinds, tuple(finding.kinds))) or nowhere(self._job)
            if scratch and self._job.source.target.kind == "adapter":
                save_test(finding, task, self._job, scratch)
        if not (findings or problem or self._tally.cases):
            reason, skipped = "there were no cases to run", True
        setup = {
            "dtype": task.dtype,
            "arithmetic": task.arithmetic,
            **sweep.setup,
            **self._flags,
            "imports": self._job.source.imports,
        }
        if task.goal == "replay":
            # Its case is as long as it was saved.
            setup.pop("stopped_short_of_frames", None)
        return task.result(
            "fail" if findings else "skip" if skipped else "pass" if reason is None else "error",
            cases=self._tally.cases,
            failed=self._tally.failed,
            findings=findings,
            reason=reason,
            setup={**setup, "dtype": task.dtype or setup["dtype"]},
            counters=dict(sweep.counters) if self._counters is None else self._counters,
            named=self._named,
            measurements=self._measurements,
            seam=self._tally.seam,
            common_seams=self._comparison.seams if self._comparison else None,
            # A solver's cases are its own choice.
            drawn=self._tally.drawn(task.title) if task.method != "proof" else None,
            map=self._tally.sweep_map(),
            seconds=round(time.monotonic() - self._started, 3),
        )


def _read_case(document: object, sweep: Sweep[Any]) -> Any:
    try:
        return read_case(document, sweep.case_type)
    except ValueError as error:
        raise SeamproofError(f"the saved case cannot be played: {error}") from None
