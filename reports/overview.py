"""One row for each model: its worst finding that a shipped config reaches, and what was not checked."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import harm
from .causes import urgency
from .changes import UNCHECKED, Change, fallen_seams, standing, unchecked_names
from .model import REAL_WEIGHTS, Result, Run

# In the order of the rows. The first three fail the gate.
VERDICTS = ("worse", "new", "fail", "error", "open", "known", "partial", "pass", "unchecked")
# These methods judge two files, or seamproof itself.
_WITHOUT_MODELS = {"samples", "mutate"}
# The check that lists the pipelines which no other check covers has this in the place of a model.
_COVERAGE = UNCHECKED.partition(":")[0]
_OTHER_PIPELINES = "other pipelines"
_SUMMED_UP = {
    "fails": "with requests that fail",
    "serious": "with serious harm to audio",
    "unmeasured": "with harm that was not measured",
    "slight": "with slight harm",
    "silent": "with findings that affect no audio",
    "unreached": "with findings only outside the shipped config",
    "undecided": "not checked to the end",
    "clear": "with no finding",
    "unchecked": "not checked",
}


class Remark(NamedTuple):
    """Some words in a row, and the finding that they speak of."""

    text: str
    about: Change | None = None

    def __str__(self) -> str:
        if self.about is None:
            return self.text
        return f"{self.text} ({self.about.check.rpartition('/')[2]} {self.about.finding.id})"


@dataclass(frozen=True)
class Row:
    """`grade` is that of the worst finding, or says why there is none. `gaps` is what was not checked."""

    verdict: str
    model: str
    grade: str
    remarks: list[Remark]
    gaps: list[str]
    gravity: tuple[int, float] = (-1, 0)

    @property
    def cells(self) -> list[str]:
        return [self.verdict, self.model, "; ".join(map(str, self.remarks)) or "–", "; ".join(self.gaps) or "–"]


@dataclass(frozen=True)
class Overview:
    headline: str
    header: list[str]
    rows: list[Row]
    notes: list[str]


def _model(check: str) -> str:
    return check.partition("/")[0]


def _remark(change: Change, *, has_configs: bool) -> Remark:
    finding = change.finding
    text = harm.describe(harm.in_service(finding))
    if harm.in_service(finding) is None or harm.grade(finding) == "unmeasured":
        text = f"{', '.join(finding.kinds)}: {text}"
    if has_configs and not finding.shipped:
        text += ", outside the shipped config" if finding.shipped is False else ", in a config that may be shipped"
    status = "known" if finding.accepted else change.status
    return Remark(f"{status}: {text}" if status != "fail" else text, change)


def _remarks(found: Sequence[Change], worst: Change | None, *, has_configs: bool) -> Iterator[Remark]:
    """The worst may be an old one. Whatever fails the gate is then named as well."""
    rest = [change for change in found if change is not worst]
    if worst:
        yield _remark(worst, has_configs=has_configs)
    first = max((change for change in rest if change.blocks), key=urgency, default=None)
    if first and not (worst and worst.blocks) and (worst or first.status != "fail"):
        rest.remove(first)
        yield _remark(first, has_configs=has_configs)
    counts = Counter(
        change.status if not change.is_open else "outside" if change.finding.shipped is False else "more"
        for change in rest
    )
    if worst and (more := counts.pop("more", 0) + counts.pop("outside", 0)):
        yield Remark(f"{more} more")
    elif outside := counts.pop("outside", 0):
        yield Remark(f"{outside} outside the shipped config")
    yield from (Remark(f"{number} {status}") for status, number in counts.items())


def _unanswered(results: Sequence[Result]) -> Iterator[str]:
    """A check stands for all of its results where they went the same way."""
    why = {result.key: "error" if result.unfinished else "skipped" for result in results if not result.decided}
    for result in (result for result in results if result.key in why):
        whole = all(why.get(other.key) == why[result.key] for other in results if other.check == result.check)
        yield f"{result.check.rpartition('/')[2]}{'' if whole else f' {result.how}'} ({why[result.key]})"


def _stand_ins(results: Sequence[Result]) -> Iterator[str]:
    """What the results that ran had something else in the place of."""
    ran = [result.setup for result in results if result.cases]
    weights = {str(setup["weights"]) for setup in ran if "weights" in setup}
    decoders = {each for each in weights if not each.startswith("none")}
    if weights and not decoders:
        yield "a real decoder"
    elif "seeded" in decoders:
        yield f"pretrained weights{' in some checks' if decoders & set(REAL_WEIGHTS) else ''}"
    if any(setup.get("talker") == "scripted" for setup in ran):
        yield "the real talker"
    yield from (each for setup in ran for each in str(setup.get("not_checked") or "").split("; ") if each)
    graphs = {setup.get("graphs") or "none" for setup in ran} - {"none"}
    if graphs - {"real"}:
        yield f"real graphs{' in some checks' if 'real' in graphs else ''}"


def _left_out(run: Run, model: str, results: Sequence[Result]) -> Iterator[str]:
    """Checks that were not chosen, and then the methods that were not, of the checks that were."""
    chosen = {result.check for result in results}
    own = {check: methods for check, methods in (run.left_out or {}).items() if _model(check) == model}
    checks = [check.rpartition("/")[2] for check in own if check not in chosen]
    methods = sorted({method for check, methods in own.items() if check in chosen for method in methods})
    for noun, names in (("check", checks), ("method", methods)):
        if names:
            yield f"{noun}{'s' if names[1:] else ''} {', '.join(names)}"


def _gaps(run: Run, model: str, results: Sequence[Result], before: Sequence[Result]) -> list[str]:
    if results and all(result.verdict == "skip" for result in results) and not run.shard:
        return [f"everything: {results[0].reason}"]
    if not results:
        return ["everything: the target does not declare it"]
    gaps = list(_unanswered(results))
    keys = {result.key for result in results}
    gaps += (f"{r.check.rpartition('/')[2]} (gone)" for r in before if r.decided and r.key not in keys)
    gaps += (f"{r.check.rpartition('/')[2]} on the earlier target (error)" for r in before if r.unfinished)
    if lines := run.not_run.get(model):
        gaps.append(f"{len(lines)} changed line{'s' if lines[1:] else ''}")
    gaps += ["the other shards"] if run.shard else []
    return list(dict.fromkeys([*gaps, *_stand_ins(results), *_left_out(run, model, results)]))


def _verdict(run: Run, results: Sequence[Result], before: Sequence[Result], found: Sequence[Change]) -> str:
    statuses = {change.status for change in found if change.blocks}
    if blocking := next((verdict for verdict in VERDICTS if verdict in statuses), None):
        return blocking
    if any(result.unfinished for result in (*results, *before)):
        return "error"
    if still := [change.finding for change in found if change.is_open]:
        return "known" if all(finding.accepted for finding in still) else "open"
    decided = {result.key for result in results if result.decided}
    if not decided:
        return "unchecked"
    wanted = {result.key for result in results} | {result.key for result in before if result.decided}
    unrun = any(_model(result.check) in run.not_run for result in results)
    return "partial" if run.shard or unrun or wanted - decided else "pass"


def _row(run: Run, model: str, everything: Sequence[Change], *, has_configs: bool) -> Row:
    results = [result for result in run.results if _model(result.check) == model]
    before = [result for each in run.earlier[-1:] for result in each.results if _model(result.check) == model]
    found = [change for change in everything if _model(change.check) == model]
    reached = (change for change in found if change.is_open and change.finding.shipped is not False)
    worst = max(reached, key=lambda change: (harm.gravity(change.finding), change.blocks), default=None)
    verdict, remarks = _verdict(run, results, before, found), list(_remarks(found, worst, has_configs=has_configs))
    if worst:
        grade = harm.grade(worst.finding)
    elif any(change.is_open for change in found):
        grade = "unreached"
        remarks.insert(0, Remark("none"))
    else:
        grade = {"pass": "clear", "unchecked": "unchecked"}.get(verdict, "undecided")
        if cases := sum(result.cases for result in results if result.decided):
            remarks.insert(0, Remark(f"none in {cases:,} case{'' if cases == 1 else 's'}"))
    for result, old, new in fallen_seams(run):
        if _model(result.check) == model:
            verdict, grade = "worse", grade if worst else "unmeasured"
            remarks.append(Remark(f"a seam fell from {old} to {new}"))
    gaps = _gaps(run, model, results, before)
    return Row(verdict, model, grade, remarks, gaps, harm.gravity(worst.finding) if worst else (-1, 0))


def _headline(rows: Sequence[Row], pipelines: int) -> str:
    counts = Counter(row.grade for row in rows)
    told = ", ".join(f"{counts[grade]} {text}" for grade, text in _SUMMED_UP.items() if counts[grade])
    parts = [f"{len(rows)} model{'' if len(rows) == 1 else 's'}{told and ': '}{told}"]
    if pipelines:
        parts.append(f"{pipelines} other pipeline{' has' if pipelines == 1 else 's have'} no check")
    return "; ".join(parts)


def _notes(run: Run) -> Iterator[str]:
    if run.options.checks:
        yield f"Only {', '.join(run.options.checks)} {'was' if len(run.options.checks) == 1 else 'were'} chosen"
    if run.left_out is None:
        yield "This result does not record which checks and methods were left out"
    if any(r.setup.get("weights") == "seeded" and f.worst and f.worst.snr_db is not None for r, f in run.findings()):
        yield "An SNR with seeded weights shows that audio differs, and not how the pretrained model would sound"
    reused = Counter(result.reused for result in run.results if result.reused)
    for source, number in reused.items():
        yield f"{number} of {len(run.results)} results were not run again, but reused from {source}"


def overview(run: Run) -> Overview | None:
    """Of the last target. What fails the gate comes first, and the gravest of that before the rest."""
    if all(result.method in _WITHOUT_MODELS for each in run.targets for result in each.results):
        return None
    found = standing(run)
    has_configs = any(change.finding.shipped is not None for change in found)
    checks = [r.check for r in run.results] + [r.check for each in run.earlier[-1:] for r in each.results if r.decided]
    rows = [_row(run, model, found, has_configs=has_configs) for model in sorted({*map(_model, checks)} - {_COVERAGE})]
    rows.sort(key=lambda row: (-VERDICTS.index(row.verdict), row.gravity), reverse=True)
    pipelines = sorted({*unchecked_names(run), *run.unchecked_pipelines})
    headline = _headline(rows, len(pipelines))
    if pipelines:
        rows.append(Row("unchecked", _OTHER_PIPELINES, "undecided", [], [", ".join(pipelines)]))
    elif any(result.unfinished and _model(result.check) == _COVERAGE for result in run.results):
        rows.append(Row("error", _OTHER_PIPELINES, "undecided", [], ["which of them have no check (error)"]))
    worst = f"Worst finding{' that a shipped config reaches' if has_configs else ''}"
    return Overview(headline, ["Verdict", "Model", worst, "Not checked"], rows, list(_notes(run)))
