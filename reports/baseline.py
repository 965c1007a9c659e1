"""Accepted findings: reading them, writing them, and holding a run against them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .changes import changes
from .files import read_text, read_toml, require_format, write_atomically
from .model import FORMAT, Accepted, Finding, ReportError, Result, Run, Sketch, finding_id

_PINNED = "pinned"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    accepted: list[Accepted] = []


def read_baseline(path: Path) -> list[Accepted]:
    document = read_toml(path)
    require_format(path, document)
    try:
        entries = msgspec.convert(document, _File).accepted
    except msgspec.ValidationError as error:
        keys = ", ".join(Accepted.__struct_fields__)
        raise ReportError(f"{path}: {error}; each [[accepted]] takes {keys}") from None
    for index, entry in enumerate(entries):
        if not entry.reason.strip():
            raise ReportError(f"{path}: entry {entry.id} has no reason; say why it is accepted")
        if entry.id != finding_id(entry.check, entry.kinds):
            raise ReportError(f"{path}: id {entry.id} is not that of its check and kinds; run `seamproof baseline`")
        if any(other.id == entry.id for other in entries[:index]):
            raise ReportError(f"{path}: entry {entry.id} stands twice; remove one")
    return entries


def _whole_sweeps(run: Run, check: str) -> dict[str, Result]:
    """The results that ran to their end, by their set of cases."""
    return {
        result.drawn: result
        for result in run.results
        if result.check == check and result.drawn and result.decided and len(result.parts) == result.total_parts
    }


def _outputs(run: Run, check: str, finding_id: str) -> tuple[dict[str, str], dict[str, Sketch]]:
    """A finding's wrong outputs on each set of cases: their hash, and the sketch of a real decoder's."""
    own = {
        drawn: next((finding for finding in result.findings if finding.id == finding_id), None)
        for drawn, result in _whole_sweeps(run, check).items()
    }
    sketches = {drawn: finding.sketch for drawn, finding in own.items() if finding and finding.sketch}
    if pinned := next((each.pinned_sketch for _, each in run.sightings(finding_id) if each.pinned_sketch), None):
        sketches[_PINNED] = pinned
    return {drawn: (finding and finding.outputs) or "" for drawn, finding in own.items()}, sketches


def _near(sums: Sequence[float], sketch: Sketch) -> bool:
    pairs = zip_longest(sums, sketch)
    return all(abs((then or 0) - now) <= slack**0.5 for then, each in pairs for now, slack in [each or (0, 0)])


def _same_outputs(run: Run, entry: Accepted) -> bool:
    """On every set of cases that both the run and the entry have."""
    hashes, sketches = _outputs(run, entry.check, entry.id)
    shared = (hashes.keys() & entry.sweeps.keys()) | (sketches.keys() & entry.sketches.keys())
    return all(
        hashes.get(cases) == entry.sweeps.get(cases) and _near(entry.sketches.get(cases, []), sketches.get(cases, []))
        for cases in shared
    )


def _covers(run: Run, entry: Accepted) -> bool:
    """Whether the entry has recorded every set of cases in which the run shows its finding."""
    hashes, sketches = _outputs(run, entry.check, entry.id)
    shown = {cases for cases, outputs in hashes.items() if outputs}
    return shown <= entry.sweeps.keys() and sketches.keys() <= entry.sketches.keys()


def apply_baseline(run: Run, entries: Sequence[Accepted]) -> Run:
    """Mark the findings whose id and wrong outputs are both the accepted ones, and that have not got worse."""
    worse = {change.finding.id for change in changes(run) if change.status == "worse"}
    reasons = {(e.id, e.digest): e.reason for e in entries if e.id not in worse and _same_outputs(run, e)}

    def mark(result: Result, finding: Finding) -> Finding:
        return replace(finding, accepted=reasons.get((finding.id, finding.digest or "")))

    return replace(run.with_findings(mark), baseline=list(entries))


def _is_superseded(run: Run, entry: Accepted) -> bool:
    """Whether it was written before its check ran the real engine, which shows a fault in other cases and ways."""
    real = any(result.check == entry.check and result.setup.get("engine") == "real" for result in run.results)
    return real and not entry.sketches and not entry.sweeps.keys() & _whole_sweeps(run, entry.check).keys()


def baseline_notes(run: Run) -> list[str]:
    """The entries that no longer describe the target."""
    found = run.distinct_findings()
    notes = []
    for entry in run.baseline:
        name = f"baseline entry {entry.id} ({entry.check}: {', '.join(entry.kinds)})"
        results = [result for result in run.results if result.check == entry.check and result.verdict != "skip"]
        if _is_superseded(run, entry) and not (entry.id in found and found[entry.id][1].accepted):
            notes.append(
                f"{name} was written for cases that its check no longer plays; run `seamproof baseline` on this run "
                "to carry its reason over to the check's findings, and then remove it if it is still named"
            )
        elif entry.id in found:
            if not found[entry.id][1].accepted:
                notes.append(f"{name} no longer matches: the wrong outputs are not the ones that were accepted")
            elif not _covers(run, entry):
                notes.append(
                    f"{name} was written for other cases, or by an earlier seamproof, so it is held to only some of "
                    "this run's outputs; run `seamproof baseline` on this run to hold it to all"
                )
        elif results and all(result.decided for result in results) and not run.shard:
            notes.append(f"{name} no longer fails in this run; remove it if the fault is fixed")
    return notes


def _reason(run: Run, check: str, finding: Finding, known: Mapping[str, Accepted], given: str | None) -> str:
    """That of the entry which the finding now stands for, with any that is given."""
    gone = [each for each in known.values() if each.check == check and not run.sightings(each.id)]
    alike = [known[finding.id]] if finding.id in known else [e for e in gone if set(e.kinds) & set(finding.kinds)]
    old = alike[:1] or [each for each in gone if _is_superseded(run, each)]
    if not old and given is None:
        raise ReportError(f"finding {finding.id} is new to the baseline; say with --reason why it is accepted")
    reasons = list(dict.fromkeys(each.reason for each in old))
    return "; ".join([*reasons, given] if given and given not in "".join(reasons) else reasons)


def accept(run: Run, path: Path, *, reason: str | None, only: Collection[str] = ()) -> list[Accepted]:
    """Add a run's findings to the baseline at `path`. Its comments and other entries stay. Returns what changed."""
    import tomlkit

    if reason is not None and not reason.strip():
        raise ReportError("--reason is empty; say why these findings are accepted")
    found = run.distinct_findings()
    if unknown := sorted(set(only) - set(found)):
        raise ReportError(f"the run has no finding {unknown[0]}; it has {', '.join(found) or 'none'}")
    known = {entry.id: entry for entry in read_baseline(path)} if path.exists() else {}
    document = tomlkit.parse(read_text(path) if path.exists() else f"format = {FORMAT}\n")
    tables = document.get("accepted") or tomlkit.aot()
    changed = []
    for result, finding in found.values():
        if only and finding.id not in only:
            continue
        if finding.digest is None:
            raise ReportError(f"finding {finding.id} has no digest; accept it from a finished `seamproof check`")
        (sweeps, sketches), old = _outputs(run, result.check, finding.id), known.get(finding.id)
        sums = {cases: [total for total, _ in sketch] for cases, sketch in sketches.items()}
        if old and old.digest == finding.digest and _same_outputs(run, old):
            entry = replace(old, sweeps=sweeps | old.sweeps, sketches=sums | old.sketches)
        else:
            why = _reason(run, result.check, finding, known, reason)
            entry = Accepted(
                id=finding.id,
                check=result.check,
                kinds=finding.kinds,
                digest=finding.digest,
                reason=why,
                sweeps=sweeps,
                sketches=sums,
            )
        if entry == old:
            continue
        changed.append(entry)
        fields = msgspec.to_builtins(entry)
        # A table of its own would have to stay last in the entry, where people add lines.
        for name in ("sweeps", "sketches"):
            (table := tomlkit.inline_table()).update(fields[name])
            fields[name] = table
        if old:
            next(each for each in tables if each["id"] == finding.id).update(fields)
        else:
            tables.append(fields)
    if tables and not document.get("accepted"):
        document["accepted"] = tables
    write_atomically(path, tomlkit.dumps(document))
    return changed
