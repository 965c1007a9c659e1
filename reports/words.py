"""Wording that every rendering shares."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from . import harm
from .causes import Group
from .changes import Change, decided_sweeps, fallen_seams, may_go, newly_unchecked, removed, sweeps_showing
from .model import NO_EVIDENCE, UNMATCHED, Finding, Measurement, Place, Result, Run, Witness

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: object) -> str:
    """One line in which control characters are spelled out, so that no text can steer a terminal or break XML."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def extent(result: Result) -> str:
    """How much ran and failed, or why nothing did."""
    cases = f"{result.cases:,} {'mutant' if result.method == 'mutate' else 'case'}{'' if result.cases == 1 else 's'}"
    if result.verdict == "pass":
        return f"proved for {result.setup.get('domain')}" if result.method == "proof" else cases
    if result.verdict == "fail" and result.method == "proof":
        return "refuted, and confirmed by running the counterexample"
    if result.verdict == "fail":
        how = "survived with no reason" if result.method == "mutate" else "failed"
        return f"{result.failed:,} of {cases} {how}" + (f"; then {result.reason}" if result.reason else "")
    return result.reason or ""


def conditions(result: Result) -> str:
    """What was real and what was not. It stands beside every verdict."""
    setup = result.setup
    decoded = result.method in ("bitwise", "values") and "weights" in setup
    words = [f"{setup['weights']} weights on {setup['device']}"] if decoded else []
    if setup.get("graphs") in ("real", "emulated"):
        words.append(f"{setup['graphs']} graphs")
    if most := setup.get("stopped_short_of_frames"):
        words.append(f"stopped at {setup['longest_request_frames']} of {most} frames")
    if result.seam:
        words.append(f"worst seam {result.seam}")
    if result.reused:
        words.append(f"reused from {result.reused}")
    return ", ".join(words)


def figure(measurement: Measurement) -> str:
    value = measurement.value
    number = "undefined" if value is None else f"{int(value):,}" if value == int(value) else f"{value:.4g}"
    return f"{measurement.name}: {number} {measurement.unit}".rstrip()


def particulars(result: Result) -> list[str]:
    """All that a result measured, and the conditions under which it ran."""
    lines = [*map(figure, result.measurements), *(f"{k}: {v}" for k, v in (result.setup | result.counters).items())]
    for survivor in result.survivors:
        lines += ["", f"{survivor.id} {survivor.where}: {survivor.reason}", *survivor.diff]
    return lines


def reach(finding: Finding) -> str | None:
    if finding.shipped is None:
        return None
    return "the shipped config reaches this" if finding.shipped else "not seen under the shipped config"


def witness_lines(witness: Witness) -> list[str]:
    return [*witness.detail, witness.summary]


def place_lines(finding: Finding) -> list[str]:
    return [
        f"{'or at' if number else 'look at':<9} {place.file}:{place.line}, in {place.function}: {place.reason}"
        for number, place in enumerate(finding.where)
    ]


def replay_command(finding: Finding, folder: PurePath | None = None) -> str | None:
    name = "worse.json" if "worse.json" in finding.files else "case.json"
    if finding.folder is None or name not in finding.files:
        return None
    return f"seamproof replay {shlex.quote(str(PurePath(folder or '', finding.folder, name)))}"


def other_places(change: Change) -> list[str]:
    """A fault can have a half on each path, such as eager and graph."""
    named, lines = {(place.file, place.line) for place in change.finding.where}, []
    paths = {change.owner.sightings(change.finding.id)[0][0].path, None}
    for result, finding in change.owner.sightings(change.finding.id):
        for place in finding.where[:1] if result.path not in paths else ():
            if (place.file, place.line) not in named and place.reason != NO_EVIDENCE:
                lines.append(f"{f'on {result.path}':<9} {place.file}:{place.line}, in {place.function}: {place.reason}")
        paths.add(result.path)
    return lines


def best_heard(change: Change) -> tuple[Result, Finding] | None:
    """The sighting with the best audio: a sample, and then one that the shipped config reaches."""
    heard = (pair for pair in change.owner.sightings(change.finding.id) if "actual.wav" in pair[1].files)
    return max(heard, key=lambda pair: (pair[1].sample is not None, bool(pair[1].shipped)), default=None)


def finding_lines(finding: Finding, folder: PurePath | None = None, *, more: Sequence[str] = ()) -> list[str]:
    """What, by how much, where, and how to see it again. `more` follows the places."""
    lines = witness_lines(finding)
    if finding.worse and "worse.json" in finding.files:
        before = "right" if finding.worse.was_right else "less wrong"
        lines = witness_lines(finding.worse)
        lines += [f"the earlier target gets this case {before}"] * (UNMATCHED not in finding.worse.detail)
    elif finding.named and finding.named.case != finding.case:
        lines += [f"also the named case {finding.named.name}:", *(f"  {line}" for line in witness_lines(finding.named))]
    if text := harm.listener_line(finding):
        lines.append(f"listener  {text}")
    lines += [*place_lines(finding), *more]
    if text := reach(finding):
        lines.append(text)
    if finding.accepted:
        lines.append(f"accepted: {finding.accepted}")
    if finding.folder and (test := f"test_{finding.id}.py") in finding.files:
        lines.append(f"keep      {PurePath(folder or '', finding.folder, test)}, as a regression test")
    if command := replay_command(finding, folder):
        lines.append(f"replay: {command}")
    return [plain(line) for line in lines]


def change_lines(change: Change, folder: PurePath | None = None) -> list[str]:
    more = other_places(change)
    if (heard := best_heard(change)) and heard[1].sample and heard[1].folder:
        more.append(f"hear      {PurePath(folder or '', heard[1].folder, 'hear-actual.wav')}, beside hear-expected.wav")
    lines = finding_lines(change.finding, folder, more=more)
    if change.half_fixed:
        left = ", ".join(result.how for result, _ in change.owner.sightings(change.finding.id))
        lines.insert(0, plain(f"half fixed: it still fails in {left}"))
    return lines


def shared_cause(group: Group) -> str | None:
    if (place := group.place) is None:
        return None
    others = f"{len(group.members) - 1} more check{'' if len(group.members) == 2 else 's'}"
    return f"likely one cause with {others}: the same symptom, and evidence against {place.file}:{place.line}"


def in_short(change: Change) -> str:
    finding = change.finding
    unreached = reach(finding) if finding.shipped is False else None
    notes = [harm.listener_line(finding) or finding.summary, "half fixed" if change.half_fixed else None, unreached]
    return "; ".join(filter(None, notes))


def _member_lines(change: Change, shared: Place | None, folder: PurePath | None) -> Iterator[str]:
    finding = change.finding
    yield f"  {change.check}: {in_short(change)}"
    if finding.where and finding.where[0] != shared:
        yield f"    {place_lines(finding)[0]}"
    yield f"    replay: {command}" if (command := replay_command(finding, folder)) else f"    id {finding.id}"


def group_lines(group: Group, folder: PurePath | None = None) -> list[str]:
    """The first finding whole, and in short each that shares its cause."""
    first, *others = group.members
    lines = [line for change in others for line in _member_lines(change, group.place, folder)]
    return [*change_lines(first, folder), *map(plain, [shared_cause(group), *lines] if lines else [])]


def comparison_notes(run: Run) -> Iterator[tuple[bool, str]]:
    """What changed besides the findings, each with whether it fails the gate."""
    for result, old, new in fallen_seams(run):
        yield True, f"{result.check} {result.how}: the worst seam fell from {old} to {new}"
    reasons = {result.key: result.reason for result in run.results}
    for check, gone in removed(run).items():
        why = reasons.get(gone[0].key) or "the target does not declare it"
        allowed = may_go(run, check)
        remedy = "--allow-removed names it" if allowed else f"if that is meant, pass --allow-removed {check}"
        yield not allowed, f"{check} no longer runs ({', '.join(result.how for result in gone)}): {why}; {remedy}"
    for name in newly_unchecked(run):
        yield False, f"{name} is new, and nothing checks it"
    if unrun := list(dict.fromkeys(place for places in run.not_run.values() for place in places)):
        yield False, f"no check ran these changed lines, or read these settings: {', '.join(unrun)}"


def cell(result: Result | None) -> str:
    """A result in a table that compares targets."""
    if result is None:
        return "–"
    if result.method == "proof" and result.verdict in ("pass", "fail"):
        return "proved" if result.verdict == "pass" else "fail refuted"
    if result.verdict == "fail":
        return f"fail {result.failed:,}/{result.cases:,}"
    if result.verdict == "pass":
        return f"pass {result.cases:,}"
    return result.verdict


def matrix(runs: Sequence[Run]) -> Iterator[tuple[Result, list[Result | None]]]:
    """A row for each check and method: a result that names the row, and each target's own."""
    by_key = [{result.key: result for result in run.results} for run in runs]
    rows = {key: result for results in by_key for key, result in results.items()}
    for key, result in rows.items():
        yield result, [results.get(key) for results in by_key]


def history(runs: Sequence[Run]) -> Iterator[tuple[str, Finding, list[str]]]:
    """Where each fault came and went: its check, a finding, and "present", "absent" or "unknown" for each target."""
    found = {finding_id: pair for run in runs for finding_id, pair in run.distinct_findings().items()}
    for finding_id, (result, finding) in sorted(found.items(), key=lambda item: item[1][0].check):
        # One finished sweep that shows the fault elsewhere is enough: an older release may lack the other paths.
        sweeps = sweeps_showing(finding_id, *runs)
        states = [
            "present" if run.sightings(finding_id) else "absent" if sweeps & decided_sweeps(run) else "unknown"
            for run in runs
        ]
        yield result.check, finding, states
