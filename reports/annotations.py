"""A run as GitHub workflow commands, which a job shows as annotations."""

import posixpath
from collections.abc import Iterator, Sequence

from . import words
from .baseline import baseline_notes
from .causes import urgency
from .changes import standing
from .model import Finding, Run
from .verdicts import outcome


def _property(value: object) -> str:
    return words.plain(str(value)).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")


def _command(level: str, title: str, lines: Sequence[str], **place: object) -> str:
    message = "%0A".join(words.plain(line).replace("%", "%25") for line in lines)
    properties = ",".join(f"{name}={_property(value)}" for name, value in {"title": title, **place}.items())
    return f"::{level} {properties}::{message}"


def _place(run: Run, finding: Finding) -> dict[str, object]:
    """GitHub names files from the top of the repository."""
    if not finding.where:
        return {}
    return {
        "file": posixpath.normpath(posixpath.join(run.target.folder, finding.where[0].file)),
        "line": finding.where[0].line,
    }


def workflow_annotations(run: Run) -> Iterator[str]:
    """An error for whatever fails the gate, and a warning for what is known but still wrong.

    GitHub shows only a step's first 10 of each, so the gravest come first.
    """
    for change in sorted((change for change in standing(run) if change.is_open), key=urgency, reverse=True):
        finding = change.finding
        title, level = f"{change.check}: {', '.join(finding.kinds)}", "error" if change.blocks else "warning"
        yield _command(level, title, words.finding_lines(finding), **_place(run, finding))
    problems = {(r.check, r.reason or ""): None for each in run.targets for r in each.results if r.unfinished}
    for check, reason in problems:
        yield _command("error", f"{check} could not be checked", [reason])
    for fails, note in words.comparison_notes(run):
        yield _command("error" if fails else "warning", "comparison", [note])
    for note in baseline_notes(run):
        yield _command("warning", "baseline", [note])
    verdict = outcome(run)
    yield _command("notice", f"seamproof {verdict.word}", [verdict.text])
