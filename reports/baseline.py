"""Accepted findings: reading them, writing them, and holding a run against them."""

from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .changes import changes
from .files import read_text, read_toml, require_format, write_atomically
from .model import FORMAT, Accepted, Finding, ReportError, Run, finding_id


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


def _sweeps(run: Run, check: str, finding_id: str) -> dict[str, str]:
    """For each set of cases that the check ran to its end, the finding's wrong outputs on it."""
    return {
        result.drawn: next((finding.outputs or "" for finding in result.findings if finding.id == finding_id), "")
        for result in run.results
        if result.check == check and result.drawn and result.decided and len(result.parts) == result.total_parts
    }


def _same_outputs(run: Run, entry: Accepted) -> bool:
    return all(entry.sweeps.get(drawn, now) == now for drawn, now in _sweeps(run, entry.check, entry.id).items())


def apply_baseline(run: Run, entries: Sequence[Accepted]) -> Run:
    """Mark the findings whose id and wrong outputs are both the accepted ones, and that have not got worse."""
    worse = {change.finding.id for change in changes(run) if change.status == "worse"}
    reasons = {(e.id, e.digest): e.reason for e in entries if e.id not in worse and _same_outputs(run, e)}

    def mark(finding: Finding) -> Finding:
        return replace(finding, accepted=reasons.get((finding.id, finding.digest or "")))

    results = [replace(result, findings=list(map(mark, result.findings))) for result in run.results]
    return replace(run, results=results, baseline=list(entries))


def baseline_notes(run: Run) -> list[str]:
    """The entries that no longer describe the target."""
    found = run.distinct_findings()
    notes = []
    for entry in run.baseline:
        name = f"baseline entry {entry.id} ({entry.check}: {', '.join(entry.kinds)})"
        results = [result for result in run.results if result.check == entry.check and result.verdict != "skip"]
        if entry.id in found:
            if not found[entry.id][1].accepted:
                notes.append(f"{name} no longer matches: the wrong outputs are not the ones that were accepted")
        elif results and all(result.decided for result in results) and not run.shard:
            notes.append(f"{name} no longer fails in this run; remove it if the fault is fixed")
    return notes


def accept(run: Run, path: Path, *, reason: str, only: Collection[str] = ()) -> list[Accepted]:
    """Add a run's findings to the baseline at `path`. Its comments and other entries stay. Returns what changed."""
    import tomlkit

    if not reason.strip():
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
        sweeps, old = _sweeps(run, result.check, finding.id), known.get(finding.id)
        if old and old.digest == finding.digest and _same_outputs(run, old) and sweeps.keys() <= old.sweeps.keys():
            continue
        entry = Accepted(
            id=finding.id, check=result.check, kinds=finding.kinds, digest=finding.digest, reason=reason, sweeps=sweeps
        )
        if old and old.digest == finding.digest and _same_outputs(run, old):
            entry = replace(old, sweeps=old.sweeps | sweeps)
        changed.append(entry)
        # A table of its own would have to stay last in the entry, where people add lines.
        fields = {**msgspec.to_builtins(entry), "sweeps": tomlkit.inline_table()}
        fields["sweeps"].update(entry.sweeps)
        if old:
            next(table for table in tables if table["id"] == finding.id).update(fields)
        else:
            tables.append(fields)
    if tables and not document.get("accepted"):
        document["accepted"] = tables
    write_atomically(path, tomlkit.dumps(document))
    return changed
