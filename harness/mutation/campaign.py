"""Running the gate on a target as it is, and then on each of its mutants, judged as `compare` would judge the two."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from ...reports.changes import UNDECIDED, has_fallen
from ...reports.merge import join_parts
from ...reports.model import Finding, Options, Result
from ...reports.verdicts import demand_named
from ..checks import Check
from ..errors import INTERRUPTED
from ..running.comparing import question, settle
from ..running.messages import Done, Mutant, Task
from ..running.plan import plan
from ..running.pool import Pool, Progress
from ..targets.target import Target
from .aim import DROPPED, aim, counted, measured
from .regions import EXPLAINED, Region
from .subjects import Caught, Subject, make_subjects, summarise


@dataclass
class _Survey:
    """A region as it is. `gate` holds each sweep that ran, with its answer; `refusal` is why there are no mutants."""

    region: Region
    gate: list[tuple[Task, Done]] = field(default_factory=list)
    covered: dict[str, set[int]] = field(default_factory=dict)
    subjects: list[Subject] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    refusal: Result | None = None

    def refuse(self, verdict: Literal["skip", "error"], reason: str) -> "_Survey":
        self.refusal = Result(check=self.region.checks[0], method="mutate", verdict=verdict, reason=reason)
        return self

    def open_findings(self, check: str) -> set[str]:
        return {
            finding.id for task, answer in self.gate if task.check.id == check for finding in answer.result.findings
        }


def _news(result: Result, open_findings: set[str]) -> list[Finding]:
    return [each for each in result.findings if each.worse or not (each.id in open_findings or each.inherited)]


def _caught_as(answer: Done, open_findings: set[str]) -> Caught:
    """A mutant fails where `compare` would exit 1, and is an error where it would exit 2."""
    result = answer.result
    if _news(result, open_findings):
        return "fail"
    if result.common_seams and has_fallen(*result.common_seams):
        return "fail"
    return None if result.decided or (result.reason or "").startswith(UNDECIDED) else "error"


def _lines(region: Region, answer: Done) -> Iterable[tuple[str, set[int]]]:
    """Those of the region that ran, by module."""
    if region.entry_points:
        return answer.lines.items()
    return ((".".join(Path(file).with_suffix("").parts[1:]), {line}) for file, line in answer.ran or ())


def _wrong_outputs(answer: Done) -> dict[str, object]:
    """A survivor's right cases are right still, so only these can differ."""
    return {each.id: (each.failed, each.outputs, each.sketch) for each in answer.result.findings}


class Campaign:
    """`ledgers` is an empty folder."""

    def __init__(
        self, target: Target, checks: Sequence[Check], options: Options, pool: Pool, progress: Progress, ledgers: str
    ) -> None:
        self._target, self._checks, self._options, self._ledgers = target, checks, options, ledgers
        self._pool, self._progress = pool, progress
        self._made: set[tuple[str, str, str]] = set()

    def _run(self, label: str, tasks: Sequence[Task]) -> list[Done]:
        if tasks:
            self._progress.start(label, len(tasks))
        return self._pool.run(tasks, self._progress)

    def _survey(self, region: Region) -> _Survey:
        survey = _Survey(region)
        checks = [check for check in self._checks if check.id in region.checks]
        own = {method.name for check in checks for method in check.methods}
        methods = tuple(method for method in self._options.methods if method in own)
        if self._options.methods and region.method not in methods:
            return survey.refuse("skip", f"mutate finds this code with the method {region.method}; add it to -m")
        # The tracer is the cheapest and catches nearly all, so the other methods see only what it leaves.
        planned = plan(checks, replace(self._options, checks=(), methods=methods))
        planned.sort(key=lambda task: (task.part, task.method != "trace"))
        planned = [replace(task, first_failure=True) for task in planned]
        watched = [
            replace(task, ledger=self._ledgers, watch=region.entry_points if task.method == "trace" else {})
            for task in planned
        ]
        answers = self._run(f"{region.checks[0]} as it is", watched)
        results = [answer.result for answer in answers]
        if broken := [result for result in results if result.unfinished]:
            return survey.refuse("error", broken[0].reason or "")
        if not any(result.decided for result in results):
            return survey.refuse("skip", results[0].reason or "")
        if not self._options.checks and any(result.findings for result in results):
            return survey.refuse("skip", "the check already fails here; name it with -c to measure it all the same")
        survey.gate = [(task, answer) for task, answer in zip(planned, answers, strict=True) if answer.result.decided]
        for module, lines in (each for answer in answers for each in _lines(region, answer)):
            survey.covered.setdefault(module, set()).update(lines)
        if not survey.covered:
            return survey.refuse("error", "none of the code ran, so there was nothing to mutate")
        # Code that several checks run counts once, under the first of them.
        for subject in make_subjects(self._target, survey.covered, survey.not_run):
            if (key := (subject.mutant.module, subject.mutant.function, subject.mutant.code)) not in self._made:
                self._made.add(key)
                subject.stage_of = checks[0].model if region.entry_points else ""
                survey.subjects.append(subject)
        return survey

    def _answers(self, survey: _Survey, task: Task, mutants: Sequence[Mutant | None], label: str) -> list[Done]:
        """Run one sweep on each mutant, and hold it against the unchanged code's."""
        tasks = [replace(task, mutant=mutant, against=self._ledgers) for mutant in mutants]
        answers = self._run(f"{label}: {task.title}", tasks)
        known = survey.open_findings(task.check.id)
        doubted = [answer for answer in answers if answer.suspects and _caught_as(answer, known) != "fail"]
        replies = self._pool.run([question(task, answer) for answer in doubted])
        for answer, reply in zip(doubted, replies, strict=True):
            settle(answer, reply, "the unchanged code")
        return answers

    def _locate(self, survey: _Survey, subjects: Sequence[Subject]) -> None:
        """Run the whole of the sweep that caught each mutant, and read the first finding that is new or worse."""
        for task, _ in survey.gate:
            caught = [subject for subject in subjects if subject.caught_by is task]
            whole, mutants = replace(task, first_failure=False), [subject.mutant for subject in caught]
            for subject, answer in zip(caught, self._answers(survey, whole, mutants, "locating"), strict=True):
                news = _news(join_parts([answer.result])[0], survey.open_findings(task.check.id))
                places, dropped = news[0].where if news else [], subject.change == DROPPED
                subject.aim = aim(places, subject.file, subject.lines, subject.right(), dropped=dropped)

    def _try(self, survey: _Survey, subjects: Sequence[Subject]) -> None:
        """Run a region's gate on the mutants that it reaches. A finding outranks an error, so only one ends a trial.

        The whole engine also meets those of its model's stage.
        """
        for task, unchanged in survey.gate:
            covered = unchanged.lines if task.method == "trace" else survey.covered
            own_model = task.check.model if task.check.whole_engine else None
            reached = [subject for subject in subjects if subject.runs_in(covered) or subject.stage_of == own_model]
            alive = [subject for subject in reached if subject.caught_as != "fail"]
            answers = self._answers(survey, task, [subject.mutant for subject in alive], f"{len(alive)} mutants")
            known = survey.open_findings(task.check.id)
            verdicts = [_caught_as(answer, known) for answer in answers]
            for subject, verdict, answer in zip(alive, verdicts, answers, strict=True):
                subject.moves_audio |= _wrong_outputs(answer) != _wrong_outputs(unchanged)
                subject.caught_as = verdict or subject.caught_as
                subject.caught_by = task if verdict == "fail" else None
            # A mutant can leave something behind in a cache or a global, which would then convict the next ones.
            # An engine's process goes with its mutant, so one survivor shows that the set-up convicts none by itself.
            doubtful = any(verdicts) and (all(verdicts) or not task.check.whole_engine)
            if doubtful and _caught_as(again := self._answers(survey, task, [None], "unchanged again")[0], known):
                why = f": {again.result.reason}" if again.result.reason else ""
                survey.refuse(
                    "error", f"the unchanged code fails where its mutants ran, so they cannot be counted{why}"
                )
            if self._has_usual_checks(survey) and task.method == "trace" and task.part == 0:
                # Where the gate finds nothing wrong with the outputs, neither can a weaker check.
                caught = [subject for subject in reached if subject.caught_as and len(subject.usual_checks) < 2]
                tasks = [replace(task, goal="usual_checks", mutant=subject.mutant) for subject in caught]
                for subject, answer in zip(caught, self._run(f"simpler checks: {task.title}", tasks), strict=True):
                    subject.usual_checks.update(answer.usual_checks)

    @staticmethod
    def _has_usual_checks(survey: _Survey) -> bool:
        """The simpler checks cannot tell a new fault from an open one."""
        return survey.region in EXPLAINED and not any(answer.result.findings for _, answer in survey.gate)

    def _draw(self, subject: Subject) -> bytes:
        return hashlib.sha256(f"{self._options.seed} {subject.mutant.module} {subject.mutant.id}".encode()).digest()

    def run(
        self, regions: Sequence[Region], reasons: Mapping[str, str], sample: int | None, *, locate: bool
    ) -> list[Result]:
        """With a `sample`, that many mutants are drawn evenly from those of all the regions."""
        surveys = [self._survey(region) for region in regions]
        every = [subject for survey in surveys for subject in survey.subjects]
        drawn = set(map(id, sorted(every, key=self._draw)[:sample]))
        for survey in surveys:
            self._try(survey, tried := [subject for subject in every if id(subject) in drawn])
            self._locate(survey, tried if locate else [])
        # A check that could have been measured is no error for having drawn nothing.
        measurable = tuple(survey.region.checks[0] for survey in surveys if not survey.refusal)
        results = []
        for survey in surveys:
            name, tried = survey.region.checks[0], [subject for subject in survey.subjects if id(subject) in drawn]
            if self._pool.interrupted:
                survey.refuse("error", INTERRUPTED)
            if not tried and not survey.refusal:
                survey.refuse(
                    "skip",
                    "none of its mutants was drawn"
                    if survey.subjects
                    else "its code is mutated under the model's other checks",
                )
            usual_checks = self._has_usual_checks(survey)
            result = survey.refusal or summarise(
                name, tried, reasons, not_run=survey.not_run, usual_checks=usual_checks
            )
            counters = {"made": len(survey.subjects), "open_findings": len(survey.open_findings(name))}
            if aims := [subject.aim for subject in tried if subject.aim and not survey.refusal]:
                missed = (f"{each.where}: {each.change}" for each in tried if each.aim and not each.aim.right)
                result.measurements += measured(aims)
                result.setup["not_located"] = "; ".join(missed)
            results.append(replace(result, counters=counters | result.counters | counted(aims)))
        return demand_named(results, replace(self._options, allow_removed=measurable))
