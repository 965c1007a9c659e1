"""A run as the terminal shows it."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

from rich.console import Console
from rich.text import Text

from . import words
from .baseline import baseline_notes
from .causes import by_cause
from .changes import standing
from .model import Finding, Result, Run
from .overview import Overview, overview
from .verdicts import outcome

_STYLES = {
    "pass": "green",
    "proved": "green",
    "absent": "green",
    "fixed": "green",
    "ok": "green",
    "fail": "red",
    "present": "red",
    "new": "red",
    "worse": "red",
    "error": "magenta",
    "skip": "yellow",
    "known": "yellow",
    "open": "yellow",
    "partial": "yellow",
    "unchecked": "yellow",
}


def make_console(*, stderr: bool = False) -> Console:
    """A console that takes nothing in the text for markup, and leaves wrapping to the terminal."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _coloured(text: str) -> Text:
    return Text(text, style=_STYLES.get(text.partition(" ")[0].lower(), ""))


def print_table(console: Console, rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. A narrow terminal wraps them; nothing is ever cut."""
    cells = [[words.plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = Text("  ").join(_coloured(cell.ljust(width)) for cell, width in zip(row, widths, strict=True))
        line.rstrip()
        console.print(line)


def print_block(console: Console, word: str, title: str, lines: Iterable[str]) -> None:
    console.print()
    console.print(Text.assemble(_coloured(word), " ", words.plain(title)))
    for line in lines:
        console.print(f"  {words.plain(line)}")


def finding_title(run: Run, check: str, finding: Finding) -> str:
    return f"{check}  {', '.join(finding.kinds)}  ({run.target.label})"


def _print_findings(console: Console, run: Run, folder: PurePath | None) -> None:
    for group in by_cause(standing(run)):
        first = group.members[0]
        title = finding_title(first.owner, first.check, first.finding)
        print_block(console, first.status.upper(), title, words.group_lines(group, folder))


def _print_models(console: Console, models: Overview) -> None:
    print_block(console, "MODELS", models.headline, [])
    print_table(console, [[title.lower() for title in models.header], *(row.cells for row in models.rows)])
    for note in models.notes:
        console.print(f"{words.plain(note)}.")


def _print_problems(console: Console, run: Run) -> None:
    reasons: dict[str, list[Result]] = {}
    for result in run.results:
        if result.unfinished:
            reasons.setdefault(result.reason or "", []).append(result)
    for reason, results in reasons.items():
        checks = ", ".join(dict.fromkeys(result.check for result in results))
        print_block(console, "ERROR", f"{checks}  ({run.target.label})", [reason])


def _print_results(console: Console, run: Run) -> None:
    rows: dict[object, list[str]] = {}
    for result in run.results:
        notes = "; ".join(filter(None, [words.extent(result), words.conditions(result)]))
        row = [result.verdict, result.check, result.how, "" if result.verdict == "error" else notes]
        if all(other.verdict == "skip" for other in run.results if other.check == result.check):
            rows[result.check] = ["skip", result.check, "", notes]
        else:
            rows[result.key] = row
    print_table(console, rows.values())


def _print_measurements(console: Console, run: Run) -> None:
    for result in run.results:
        if result.measurements:
            print_block(console, "MEASURED", f"{result.check}  {result.how}", map(words.figure, result.measurements))


def _print_survivors(console: Console, run: Run) -> None:
    for result in run.results:
        for survivor in result.survivors:
            title = f"{survivor.id}  {survivor.where}: {survivor.change}"
            print_block(console, "EQUIVALENT", title, [*survivor.diff, survivor.reason])


def _print_comparison(console: Console, run: Run) -> None:
    labels = [each.target.label for each in run.targets]
    rows = [[name.check, name.how, *map(words.cell, results)] for name, results in words.matrix(run.targets)]
    print_table(console, [["check", "method", *labels], *rows])
    if len(labels) > 2:
        console.print()
        rows = [[check, ", ".join(f.kinds), *states] for check, f, states in words.history(run.targets)]
        print_table(console, [["check", "fault", *labels], *rows])


def print_run(console: Console, run: Run, folder: PurePath | None = None) -> None:
    """Results and findings, and then the models and the verdict, where a scrolled terminal leaves the eye."""
    if run.earlier:
        _print_comparison(console, run)
    else:
        _print_results(console, run)
        _print_survivors(console, run)
        _print_measurements(console, run)
    _print_findings(console, run, folder)
    for fails, note in words.comparison_notes(run):
        print_block(console, "FAIL" if fails else "NOTE", note, [])
    for each in run.targets:
        _print_problems(console, each)
    for note in baseline_notes(run):
        print_block(console, "NOTE", note, [])
    if models := overview(run):
        _print_models(console, models)
    verdict = outcome(run)
    shard = f", shard {run.shard[0]}/{run.shard[1]} only" if run.shard else ""
    title = verdict.text + shard if run.earlier else f"{run.target.label}{shard}: {verdict.text}"
    print_block(console, verdict.word, title, [f"saved in {folder}"] if folder else [])
