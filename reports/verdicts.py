"""What a run amounts to: its changes between targets, its exit status and its closing line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from msgspec.structs import replace

from .model import Finding, Options, Result, Run

OK, FINDING, COULD_NOT_CHECK = 0, 1, 2
UNDECIDED = "undecided: "

Status = Literal["new", "fixed", "still open", "not rechecked"]


def selects(pattern: str, check: str) -> bool:
    """Whether `-c pattern` means `check`: by its id, its model or a glob."""
    return fnmatchcase(check, pattern) or fnmatchcase(check.partition("/")[0], pattern)


def demand_named(results: Sequence[Result], options: Options) -> list[Result]:
    """Turn skips into errors where they leave something that was asked for by name unanswered."""
    groups = [[result for result in results if selects(pattern, result.check)] for pattern in options.checks]
    groups += [[result for result in results if result.method == method] for method in options.methods]
    unanswered = {result.key for group in groups if all(r.verdict == "skip" for r in group) for result in group}
    unanswered |= {
        result.key
        for result in results
        if result.method in options.methods and (result.reason or "").startswith(UNDECIDED)
    }
    return [replace(r, verdict="error") if r.verdict == "skip" and r.key in unanswered else r for r in results]


@dataclass(frozen=True)
class Change:
    status: Status
    check: str
    finding: Finding


def presence(run: Run, finding_id: str, seen_by: set[object]) -> Literal["present", "absent", "unknown"]:
    """A finding is absent only where every sweep that showed it elsewhere (`seen_by`) ran to its end without it."""
    if finding_id in run.distinct_findings():
        return "present"
    return "absent" if seen_by <= {result.key for result in run.results if result.decided} else "unknown"


def sweeps_showing(runs: Sequence[Run], finding_id: str) -> set[object]:
    return {result.key for run in runs for result, finding in run.findings() if finding.id == finding_id}


def changes(run: Run) -> list[Change]:
    """How the last target's findings differ from those of the one before it."""
    if not run.earlier:
        return []
    previous = run.earlier[-1]
    before, after = previous.distinct_findings(), run.distinct_findings()
    found = []
    for finding_id, (result, finding) in (before | after).items():
        status: Status = "still open" if finding_id in before else "new"
        if finding_id not in after:
            gone = presence(run, finding_id, sweeps_showing([previous], finding_id)) == "absent"
            status = "fixed" if gone else "not rechecked"
        found.append(Change(status, result.check, finding))
    return found


@dataclass(frozen=True)
class Outcome:
    status: int
    word: str
    text: str


def _tally(run: Run) -> str:
    verdicts = Counter(result.verdict for result in run.results)
    words = {"pass": "passed", "fail": "failed", "skip": "skipped", "error": "could not run"}
    return ", ".join(f"{verdicts[verdict]} {word}" for verdict, word in words.items() if verdicts[verdict])  # type: ignore[index]


def _findings(number: int) -> str:
    return f"{number} finding{'' if number == 1 else 's'}"


def _compared(run: Run, incomplete: str | None) -> Outcome:
    moved = changes(run)
    counts = Counter(change.status for change in moved)
    text = f"{counts['fixed']} fixed, {counts['new']} new, {counts['still open']} still open"
    text += f" from {run.earlier[-1].target.label} to {run.target.label}"
    if any(change.status == "new" and not change.finding.accepted for change in moved):
        return Outcome(FINDING, "FAIL", text)
    if counts["not rechecked"]:
        incomplete = f"{_findings(counts['not rechecked'])} could not be checked again, which is not a fix"
    if incomplete:
        return Outcome(COULD_NOT_CHECK, "ERROR", f"{text}; {incomplete}")
    if run.expect_fix and not counts["fixed"] and not run.shard:
        return Outcome(FINDING, "FAIL", f"{text}; --expect-fix wants something to go from red to green")
    left = len(run.distinct_findings())
    return Outcome(OK, "OK", f"{text}; exit status 0 leaves {_findings(left)} open" if left else text)


def outcome(run: Run) -> Outcome:
    """The exit status, with its reason. A finding outranks an error, and a skip is never a pass."""
    incomplete = None
    if any(result.unfinished for each in run.targets for result in each.results):
        incomplete = "not everything could be checked"
    elif not all(any(result.decided for result in each.results) for each in run.targets):
        incomplete = "nothing ran"
    if run.earlier:
        return _compared(run, incomplete)
    text = "; ".join(filter(None, [_tally(run), incomplete]))
    if open_ids := {finding.id for _, finding in run.findings() if not finding.accepted}:
        return Outcome(FINDING, "FAIL", f"{_findings(len(open_ids))}; {text}")
    if incomplete:
        return Outcome(COULD_NOT_CHECK, "ERROR", text)
    known = len(run.distinct_findings())
    return Outcome(OK, "OK", f"{text}; {_findings(known)} accepted by the baseline" if known else text)
