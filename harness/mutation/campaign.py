"""Making the mutants of a target, and running the gate on each."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...reports.files import read_toml
from ...reports.model import Finding, Measurement, Options, Result, Survivor
from ...reports.verdicts import selects
from ..errors import SeamproofError
from ..loading.layout import module_file
from ..running.messages import Done, Mutant, Task
from ..running.plan import plan
from ..running.pool import INTERRUPTED, Pool, Progress
from ..running.run import builtin_checks
from ..targets.target import Target
from .operators import Mutation, functions, mutations, ran, statements

_QWEN = "model_executor.models.qwen3_omni"
_HIGGS_ENTRIES = ("", "_token_only", "_full_payload", "_async_chunk", "_async_chunk_batch")


@dataclass(frozen=True)
class Region:
    """The code to mutate: whatever runs in these modules under these entry points. `checks` are its gate."""

    checks: tuple[str, ...]
    entry_points: dict[str, list[str]]


REGIONS = (
    Region(
        ("qwen3-omni/crop", "qwen3-omni/graph"),
        {
            f"{_QWEN}.qwen3_omni": ["forward"],
            f"{_QWEN}.qwen3_omni_code2wav": ["chunked_decode_streaming"],
            "model_executor.models.qwen3_tts.cuda_graph_decoder_wrapper": ["decode"],
        },
    ),
    Region(
        ("higgs-audio-v3/tail",),
        {"model_executor.stage_input_processors.higgs_audio_v3": [f"talker2code2wav{end}" for end in _HIGGS_ENTRIES]},
    ),
)


def read_reasons(extra: Path | None) -> dict[str, str]:
    """Why each known survivor changes no behaviour: the built-in reasons, and then the user's."""
    reasons: dict[str, str] = {}
    for file in filter(None, [Path(__file__).with_name("equivalent.toml"), extra]):
        try:
            entries = msgspec.convert(read_toml(file), dict[str, str])
        except msgspec.ValidationError:
            raise SeamproofError(f'{file} must hold only lines of the form ID = "reason"') from None
        reasons |= {mutant: reason for mutant, reason in entries.items() if reason.strip()}
    return reasons


@dataclass
class _Subject:
    mutant: Mutant
    mutation: Mutation
    where: str
    caught_as: str | None = None
    rivals: set[str] = field(default_factory=set)


def _subjects(target: Target, covered: Mapping[str, set[int]], not_run: list[str]) -> Iterator[_Subject]:
    for module, lines in covered.items():
        file = module_file(target, module)
        for name, function in functions(ast.parse(file.read_bytes())).items() if lines else ():
            reached = {statement.lineno: ran(statement, lines) for statement in statements(function)}
            if any(reached.values()):
                not_run += (f"{file.name}:{line}" for line, was_run in reached.items() if not was_run)
                for mutation in mutations(function, lines):
                    mutant = Mutant(mutation.id, module, name, ast.unparse(mutation.function))
                    yield _Subject(mutant, mutation, f"{file.name}:{mutation.line} {function.name}")


class Campaign:
    def __init__(
        self, target: Target, options: Options, pool: Pool, progress: Progress, reasons: Mapping[str, str]
    ) -> None:
        self._target, self._options, self._pool, self._progress = target, options, pool, progress
        self._reasons = reasons

    def _run(self, label: str, tasks: Sequence[Task]) -> list[Done]:
        self._progress.start(label, len(tasks))
        return self._pool.run(tasks, self._progress)

    def _try(self, task: Task, subjects: Sequence[_Subject]) -> None:
        """Run one sweep of the gate on the mutants that are still alive, and the simpler checks on its fixed cases."""
        alive = [subject for subject in subjects if subject.caught_as is None]
        answers = self._run(f"{len(alive)} mutants: {task.title}", [replace(task, mutant=s.mutant) for s in alive])
        for subject, answer in zip(alive, answers, strict=True):
            if answer.result.verdict in ("fail", "error"):
                subject.caught_as = answer.result.verdict
        if task.method == "trace" and task.part == 0:
            # Where the gate finds nothing wrong with the outputs, neither can a weaker check.
            caught = [subject for subject in subjects if subject.caught_as and len(subject.rivals) < 2]
            tasks = [replace(task, goal="rivals", mutant=subject.mutant) for subject in caught]
            for subject, answer in zip(caught, self._run(f"simpler checks: {task.title}", tasks), strict=True):
                subject.rivals.update(answer.rivals)

    def region(self, region: Region) -> Result:
        name = region.checks[0]
        checks = [check for check in builtin_checks(self._target) if check.id in region.checks]
        planned = plan(checks, replace(self._options, checks=())) if checks else []
        # The tracer is the cheapest and catches nearly all, so the other methods see only what it leaves.
        planned.sort(key=lambda task: (task.part, task.method != "trace"))
        watched = [
            replace(t, first_failure=True, watch=region.entry_points if t.method == "trace" else {}) for t in planned
        ]
        unchanged = self._run(f"{name} as it is", watched)
        verdicts = {answer.result.verdict for answer in unchanged}
        if "pass" not in verdicts or verdicts & {"fail", "error"}:
            why = next((answer.result.reason for answer in unchanged if answer.result.reason), "the target lacks it")
            if "fail" in verdicts:
                why = "the check already fails here, so a mutant's failure would show nothing"
            broken = "error" in verdicts and "fail" not in verdicts
            return Result(check=name, method="mutate", verdict="error" if broken else "skip", reason=why)
        covered = {m: {line for answer in unchanged for line in answer.lines.get(m, ())} for m in region.entry_points}
        not_run: list[str] = []
        subjects = list(_subjects(self._target, covered, not_run))
        for task, answer in zip(watched, unchanged, strict=True):
            if answer.result.verdict == "pass":
                reached = [each for each in subjects if not task.watch or answer.lines[each.mutant.module]]
                self._try(replace(task, watch={}), reached)
        if self._pool.interrupted or not subjects:
            reason = INTERRUPTED if self._pool.interrupted else "none of the code ran, so there was nothing to mutate"
            return Result(check=name, method="mutate", verdict="error", reason=reason)
        return self._result(name, subjects, not_run)

    def _result(self, name: str, subjects: Sequence[_Subject], not_run: Sequence[str]) -> Result:
        survivors = [subject for subject in subjects if subject.caught_as is None]
        explained = [
            Survivor(s.mutant.id, s.where, s.mutation.change, s.mutation.diff, self._reasons[s.mutant.id])
            for s in survivors
            if s.mutant.id in self._reasons
        ]
        findings = [
            Finding(
                id=s.mutant.id,
                kinds=["survived"],
                case={},
                detail=[f"{s.where}: {s.mutation.change}", *s.mutation.diff],
                summary=f"the gate passes with this change; if it changes nothing, give {s.mutant.id} a reason",
            )
            for s in survivors
            if s.mutant.id not in self._reasons
        ]
        harmful = f"of {len(subjects) - len(explained)} that change behaviour"
        return Result(
            check=name,
            method="mutate",
            verdict="fail" if findings else "pass",
            cases=len(subjects),
            failed=len(findings),
            findings=findings,
            survivors=explained,
            measurements=[
                Measurement("caught by the gate", len(subjects) - len(survivors), harmful),
                Measurement("of those, with exit status 2", sum(s.caught_as == "error" for s in subjects)),
                Measurement("caught by a length-only check", sum("length" in s.rivals for s in subjects), harmful),
                Measurement(
                    "caught by assert_close against a singleton",
                    sum("singleton" in s.rivals for s in subjects),
                    harmful,
                ),
                Measurement("survivors that change no behaviour", len(explained)),
                Measurement("statements of these functions that the gate never runs, left as they are", len(not_run)),
            ],
            setup={"statements_not_run": ", ".join(not_run)},
        )


def chosen_regions(options: Options) -> list[Region]:
    regions = [r for r in REGIONS if not options.checks or any(selects(p, c) for p in options.checks for c in r.checks)]
    if not regions:
        raise SeamproofError(f"mutate covers {' and '.join(r.checks[0] for r in REGIONS)}; -c names neither")
    return regions
