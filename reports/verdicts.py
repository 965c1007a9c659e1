"""What a run amounts to: its exit status and its closing line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from msgspec.structs import replace

from .changes import UNDECIDED, changes, fallen_seams, may_go, newly_unchecked, removed, selects, unmet_expectations
from .model import REAL_WEIGHTS, Options, Result, Run

OK, FINDING, COULD_NOT_CHECK = 0, 1, 2
# How the reason begins where a check is skipped because each file of `--deploy` is another model's.
UNDEPLOYED = "none of the deploy files streams "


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
    deployed = {name for result in results for name in str(result.setup.get("deploys", "")).split(", ")}
    if {PurePath(file).name for file in options.deploys} - deployed:
        unanswered |= {result.key for result in results if (result.reason or "").startswith(UNDEPLOYED)}
    unanswered -= {r.key for r in results if any(selects(pattern, r.check) for pattern in options.allow_removed)}
    return [replace(r, verdict="error") if r.verdict == "skip" and r.key in unanswered else r for r in results]


@dataclass(frozen=True)
class Outcome:
    status: int
    word: str
    text: str


def _tally(run: Run) -> str:
    verdicts = Counter(result.verdict for result in run.results)
    words = {"pass": "passed", "fail": "failed", "skip": "skipped", "error": "could not run"}
    return ", ".join(f"{verdicts[verdict]} {word}" for verdict, word in words.items() if verdicts[verdict])  # type: ignore[index]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _compared(run: Run, incomplete: str | None) -> tuple[int, list[str | None]]:
    moved = changes(run)
    counts = Counter(change.status for change in moved)
    worse = f"{counts['worse']} worse, " if counts["worse"] else ""
    text = f"{counts['fixed']} fixed, {counts['new']} new, {worse}{counts['still open']} still open"
    told: list[str | None] = [f"{text} from {run.earlier[-1].target.label} to {run.target.label}"]
    if fallen := fallen_seams(run):
        told.append(f"{_count(len(fallen), 'seam')} fell")
    if unchecked := newly_unchecked(run):
        told.append(f"new and unchecked: {', '.join(unchecked)}")
    if fallen or any(change.blocks for change in moved):
        return FINDING, told
    if gone := [check for check in removed(run) if not may_go(run, check)]:
        names = ", ".join(gone) if len(gone) <= 3 else _count(len(gone), "check")
        incomplete = f"{names} ran before and not now; if that is meant, pass --allow-removed"
    elif counts["not rechecked"]:
        incomplete = f"{_count(counts['not rechecked'], 'finding')} could not be checked again, which is not a fix"
    if incomplete:
        return COULD_NOT_CHECK, [*told, incomplete]
    if unmet := unmet_expectations(run):
        return FINDING, [*told, *unmet]
    left = len(run.distinct_findings())
    return OK, [*told, f"exit status 0 leaves {_count(left, 'finding')} open" if left else None]


def _alone(run: Run, incomplete: str | None) -> tuple[int, list[str | None]]:
    told = [_tally(run), incomplete]
    if open_ids := {finding.id for _, finding in run.findings() if not finding.accepted}:
        return FINDING, [_count(len(open_ids), "finding"), *told]
    if incomplete:
        return COULD_NOT_CHECK, told
    known = len(run.distinct_findings())
    return OK, [*told, f"{_count(known, 'finding')} accepted by the baseline" if known else None]


def _other_weights(run: Run) -> list[str]:
    """Where real weights were asked for, what ran on others."""
    asked = any(spec.rpartition("=")[2] != "seeded" for spec in run.options.weights)
    if not asked and (run.options.weights or run.options.profile != "release"):
        return []
    used = {(r.check, str(r.setup["weights"])) for r in run.results if r.cases and "weights" in r.setup}
    counts = Counter(weights for _, weights in used if not weights.startswith("none"))
    if asked and used and not counts and not any(result.unfinished for result in run.results):
        return ["no real decoder ran, so --weights had no effect"]
    others = sorted(set(counts) - set(REAL_WEIGHTS))
    return [f"{_count(counts[weights], 'check')} ran on {weights} weights" for weights in others]


def outcome(run: Run) -> Outcome:
    """The exit status, with its reason. A finding outranks an error, and a skip is never a pass."""
    incomplete = None
    # The last target has nothing to run where all that was chosen has been removed on purpose.
    must_run = run.earlier if any(may_go(run, check) for check in removed(run)) else run.targets
    if any(result.unfinished for each in run.targets for result in each.results):
        incomplete = "not everything could be checked"
    elif not all(any(result.decided for result in each.results) for each in must_run):
        incomplete = "nothing ran"
    status, told = _compared(run, incomplete) if run.earlier else _alone(run, incomplete)
    return Outcome(status, ("OK", "FAIL", "ERROR")[status], "; ".join(filter(None, [*told, *_other_weights(run)])))
