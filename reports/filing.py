"""Where each finding's cases and evidence go in a run folder."""

import re
import shutil
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from .changes import changes
from .files import sha256_of, to_json
from .model import Finding, Result, Run, SavedCase, Sighting

CASE, WORSE = "case.json", "worse.json"


def listed_files(run: Run) -> dict[str, str]:
    """The run's manifest: each file of evidence, from the run's folder, with its SHA-256."""
    evidence = {
        str(PurePosixPath(finding.folder or "", name)): digest
        for each in run.targets
        for _, finding in each.findings()
        for name, digest in finding.files.items()
    }
    return {name: digest for name, digest in evidence.items() if name.startswith(("findings/", "earlier/"))} | run.files


def _elsewhere(run: Run, result: Result, finding: Finding) -> Iterator[Sighting]:
    """The same finding on each other path, by the same method where that found it."""
    seen = {result.path, None}
    for other, same in sorted(run.findings(), key=lambda pair: pair[0].method != result.method):
        if same.id == finding.id and same.case and other.path not in seen:
            seen.add(other.path)
            # Shrinking can take a case off its path, as when no graph fits it any more. A named case stays on it.
            cases = [same.case, *([same.named.case] if same.named and same.named.case != same.case else [])]
            yield Sighting.of(other, cases)


def _cases(run: Run, result: Result, finding: Finding, files: dict[str, str], worse: bool) -> dict[str, SavedCase]:
    if not finding.case:
        return {}
    saved = SavedCase(
        id=finding.id,
        check=result.check,
        method=result.method,
        kinds=finding.kinds,
        summary=finding.summary,
        case=finding.case,
        target=run.target,
        path=result.path,
        dtype=result.dtype,
        arithmetic=result.arithmetic,
        options=run.options,
        setup=result.setup,
    )
    cases = {CASE: replace(saved, files=dict(files), elsewhere=list(_elsewhere(run, result, finding)))}
    if worse and finding.worse:
        cases[WORSE] = replace(saved, summary=finding.worse.summary, case=finding.worse.case)
    return cases


def _file_target(run: Run, root: Path, prefix: str, is_free: Callable[[str], bool]) -> Run:
    worse = {change.finding.id for change in changes(run) if change.status == "worse"}

    def filed(result: Result, finding: Finding) -> Finding:
        files = {name: digest for name, digest in finding.files.items() if name not in (CASE, WORSE)}
        cases = _cases(run, result, finding, files, finding.id in worse)
        home, how = f"{prefix}findings/{finding.id}", re.sub(r"[^a-z0-9]+", "-", result.how.lower())
        places = chain([home, f"{home}/{how}"], (f"{home}/{how}-{number}" for number in count(2)))
        vacant = (place for place in places if not (root / place).exists())
        choices = [next(vacant) for _ in range(8)]
        place = next((p for p in choices if all(is_free(f"{p}/{name}") for name in (*files, *cases))), choices[0])
        (root / place).mkdir(parents=True)
        for name in files:
            shutil.copyfile(Path(finding.folder or "", name), root / place / name)
        for name, saved in cases.items():
            (root / place / name).write_bytes(to_json(saved).encode())
            files[name] = sha256_of(root / place / name)
        return replace(finding, folder=place, files=files)

    return run.with_findings(filed)


def file_findings(run: Run, root: Path, is_free: Callable[[str], bool]) -> Run:
    """Copy each finding's evidence to its place under `root`.

    The first method to find an id owns `findings/ID`, unless a file that it would write there is not free.
    """
    earlier = [_file_target(each, root, f"earlier/{index}/", is_free) for index, each in enumerate(run.earlier, 1)]
    return replace(_file_target(run, root, "", is_free), earlier=earlier)
