"""The mutants of the code that ran, and what became of them as a result."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from ...reports.files import read_toml
from ...reports.model import Finding, Measurement, Result, Survivor
from ..editing.operators import functions, mutations, ran, statements
from ..errors import SeamproofError
from ..loading.layout import module_file
from ..running.messages import Mutant, Task
from ..targets.target import Target
from .aim import DROPPED, Aim, right_lines

Caught = Literal["fail", "error"] | None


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
class Subject:
    """`lines` are those of the statement that was changed, in `file`, and `right` those that a finding should name.

    One that a function check ran is in the `stage_of` that check's model.
    `caught_by` is the sweep that gave a finding. One that `moves_audio` changed the output of a case that was wrong.
    """

    mutant: Mutant
    lines: range
    where: str
    change: str
    diff: list[str]
    file: str
    right: Callable[[], set[int]]
    stage_of: str = ""
    caught_as: Caught = None
    caught_by: Task | None = None
    moves_audio: bool = False
    aim: Aim | None = None
    usual_checks: set[str] = field(default_factory=set)

    def runs_in(self, covered: Mapping[str, Collection[int]]) -> bool:
        return any(line in self.lines for line in covered.get(self.mutant.module, ()))


def make_subjects(target: Target, covered: Mapping[str, set[int]], not_run: list[str]) -> Iterator[Subject]:
    for module, lines in sorted(covered.items()):
        file = module_file(target, module)
        inside = file.relative_to(Path(target.location).parent).as_posix()
        for name, function in functions(ast.parse(file.read_bytes())).items():
            reached = {statement.lineno: ran(statement, lines) for statement in statements(function)}
            if any(reached.values()):
                not_run += (f"{file.name}:{line}" for line, was_run in reached.items() if not was_run)
                for each in mutations(function, lines):
                    where = f"{file.name}:{each.line} {function.name}"
                    mutant = Mutant(each.id, module, name, each.code)
                    right = partial(right_lines, function, each.statement.start, dropped=each.change == DROPPED)
                    yield Subject(mutant, each.statement, where, each.change, each.diff, inside, right)


def summarise(
    name: str, subjects: Sequence[Subject], reasons: Mapping[str, str], *, not_run: list[str], usual_checks: bool
) -> Result:
    survivors = [subject for subject in subjects if subject.caught_as is None]
    explained = [
        Survivor(s.mutant.id, s.where, s.change, s.diff, reasons[s.mutant.id])
        for s in survivors
        if s.mutant.id in reasons
    ]
    findings = [
        Finding(
            id=s.mutant.id,
            kinds=["survived"],
            case={},
            detail=[f"{s.where}: {s.change}", *s.diff],
            summary=f"the gate passes with this change; if it changes nothing, give {s.mutant.id} a reason",
        )
        for s in survivors
        if s.mutant.id not in reasons
    ]
    errors = sum(subject.caught_as == "error" for subject in subjects)
    moving = sum(subject.moves_audio for subject in survivors)
    harmful = f"of {len(subjects) - len(explained)} that are not excused"
    simpler = {"length": "a length-only check", "singleton": "assert_close against a singleton"} if usual_checks else {}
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
            Measurement("of those, with exit status 2", errors),
            *(
                Measurement(f"caught by {words}", sum(check in s.usual_checks for s in subjects), harmful)
                for check, words in simpler.items()
            ),
            Measurement("survivors that change audio, in cases that were wrong already", moving),
            Measurement("survivors that change no behaviour", len(explained)),
            Measurement("statements of these functions that the gate never runs, left as they are", len(not_run)),
        ],
        counters={"exit_1": len(subjects) - len(survivors) - errors, "exit_2": errors},
        setup={"statements_not_run": ", ".join(not_run)},
    )
