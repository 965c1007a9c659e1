"""What differs between the last target of a comparison and the one before it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from .model import Finding, Result, Run, Seam

UNDECIDED, UNCHECKED = "undecided: ", "unchecked: "
MAX_SEAM_FALL_DB = 1.0

Status = Literal["new", "worse", "fixed", "still open", "not rechecked", "removed", "fail", "known", "earlier"]


def selects(pattern: str, check: str) -> bool:
    """Whether `-c pattern` means `check`: by its id, its model or a glob."""
    return fnmatchcase(check, pattern) or fnmatchcase(check.partition("/")[0], pattern)


def may_go(run: Run, check: str) -> bool:
    return any(selects(pattern, check) for pattern in run.options.allow_removed)


@dataclass(frozen=True)
class Change:
    """`finding` is `owner`'s. A finding that is still open is `half_fixed` where some sweep no longer shows it."""

    status: Status
    check: str
    finding: Finding
    owner: Run
    half_fixed: bool = False

    @property
    def is_open(self) -> bool:
        """Whether the last target has it."""
        return self.status not in ("fixed", "not rechecked", "removed", "earlier")

    @property
    def blocks(self) -> bool:
        """Whether it fails the gate."""
        return self.status == "worse" or (self.status in ("new", "fail") and not self.finding.accepted)


def decided_sweeps(run: Run) -> set[object]:
    return {result.key for result in run.results if result.decided}


def sweeps_showing(finding_id: str, *runs: Run) -> set[object]:
    return {result.key for run in runs for result, _ in run.sightings(finding_id)}


def changes(run: Run) -> list[Change]:
    """How the last target's findings differ from those of the one before it.

    One is fixed only where every sweep that showed it ran to its end without it.
    """
    if not run.earlier:
        return []
    previous = run.earlier[-1]
    before, after = previous.distinct_findings(), run.distinct_findings()
    decided, found = decided_sweeps(run), []
    for finding_id, (result, finding) in (before | after).items():
        seen_by, now = sweeps_showing(finding_id, previous), sweeps_showing(finding_id, run)
        sightings = [each for _, each in run.sightings(finding_id)]
        status: Status
        if not sightings:
            status = "fixed" if seen_by <= decided else "removed" if may_go(run, result.check) else "not rechecked"
        elif finding_id in before:
            finding = next((each for each in sightings if each.worse), finding)
            status = "worse" if finding.worse else "still open"
        else:
            status = "still open" if now <= decided and all(each.inherited for each in sightings) else "new"
        half = status == "still open" and (not seen_by or bool(seen_by & decided - now))
        owner = run if sightings else previous
        found.append(Change(status, result.check, owner.overall(finding), owner, half))
    return found


def standing(run: Run) -> list[Change]:
    """Each finding that a report shows, once. With nothing to compare with, it fails or the baseline knows it."""
    if run.earlier:
        return changes(run)
    return [
        Change("known" if finding.accepted else "fail", result.check, run.overall(finding), run)
        for result, finding in run.distinct_findings().values()
    ]


def _pairs(run: Run) -> list[tuple[Result, Result | None]]:
    """Each result of the target before the last, with the last one's."""
    now = {result.key: result for result in run.results}
    return [(result, now.get(result.key)) for previous in run.earlier[-1:] for result in previous.results]


def removed(run: Run) -> dict[str, list[Result]]:
    """By check, the sweeps that ran on the target before and that the last one has nothing for.

    A proof that is no longer decided is not one: the code is still there, and the other methods still run it.
    """
    gone: dict[str, list[Result]] = {}
    for before, after in _pairs(run):
        # What one shard lacks, another may hold.
        skipped = after.verdict == "skip" and not (after.reason or "").startswith(UNDECIDED) if after else not run.shard
        if before.decided and skipped:
            gone.setdefault(before.check, []).append(before)
    return gone


def unchecked_names(run: Run) -> set[str]:
    """The pipelines that end in audio, and that no check covers."""
    lists = [r.reason.removeprefix(UNCHECKED) for r in run.results if r.reason and r.reason.startswith(UNCHECKED)]
    return {name for text in lists for name in text.split(", ")}


def newly_unchecked(run: Run) -> list[str]:
    """What the last target has that no check covers, and that the one before did not."""
    if not run.earlier:
        return []
    return sorted({*run.unchecked_pipelines, *unchecked_names(run) - unchecked_names(run.earlier[-1])})


def has_fallen(old: Seam, new: Seam) -> bool:
    return not new.rounding and new.snr_db < old.snr_db - MAX_SEAM_FALL_DB


def fallen_seams(run: Run) -> list[tuple[Result, Seam, Seam]]:
    """The last target's results whose worst seam fell, with the seam before and after.

    A fix can make a bad seam measurable, so where the earlier target failed, only the cases that both measured count.
    """
    fallen = []
    for before, after in _pairs(run):
        if after is None:
            continue
        whole = (before.seam, after.seam) if before.verdict == "pass" else None
        for old, new in filter(None, [whole, after.common_seams]):
            if old and new and has_fallen(old, new):
                fallen.append((after, old, new))
                break
    return fallen


def unmet_expectations(run: Run) -> list[str]:
    """Why `--expect-fix` or `--expect-fixed` is not satisfied. One shard cannot tell."""
    if run.shard:
        return []
    moved, unmet = changes(run), []
    before = run.earlier[-1].distinct_findings()
    halves = [change for change in moved if change.half_fixed]
    fixed_in = {change.check for change in moved if change.status == "fixed"}
    if run.expect_fix and not fixed_in - {change.check for change in halves}:
        half = f", and {halves[0].check} is only half fixed: {halves[0].finding.id} still fails" if halves else ""
        unmet.append(f"--expect-fix wants something to go from red to green{half}")
    for name in run.options.expect_fixed:
        named = [change for change in moved if name == change.finding.id or selects(name, change.check)]
        # What is left of a fault can fail in fewer ways than it did, and so under another id.
        rests = [
            half
            for half in halves
            for change in named
            if half.finding.id not in before
            and half.check == change.check
            and set(half.finding.kinds) < set(change.finding.kinds)
        ]
        left = [change for change in (*named, *rests) if change.status != "fixed"]
        if not any(change.finding.id in before for change in named):
            unmet.append(f"--expect-fixed {name} was not red on {run.earlier[-1].target.label}")
        elif left:
            where = ", ".join(result.how for result, _ in run.sightings(left[0].finding.id))
            unmet.append(
                f"--expect-fixed {name}: {left[0].finding.id} {f'fails in {where}' if where else 'did not run'}"
            )
    return unmet
