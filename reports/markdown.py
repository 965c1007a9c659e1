"""A run as Markdown, to paste in a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from . import words
from .baseline import baseline_notes
from .causes import Group, most_urgent_first
from .changes import standing
from .model import Run
from .overview import Overview, overview
from .verdicts import outcome

# GitHub drops the whole of a step's summary that is over 1 MiB.
_MOST_BYTES = 1_000_000
# Markup, and what makes a link, a mention or an emoji on a forge. An underscore inside a word is not markup.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def escape(text: object) -> str:
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", words.plain(text))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in (header, *rows)]
    return [lines[0], "|" + "---|" * len(header), *lines[1:], ""]


def fenced(lines: Sequence[str]) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return [f"{fence}text", *map(words.plain, lines), fence, ""]


def results_table(run: Run) -> list[str]:
    labels = [each.target.label for each in run.targets]
    rows = [
        [
            name.check,
            name.how,
            *map(words.cell, results),
            next((words.conditions(r) for r in results if r and r.setup), ""),
        ]
        for name, results in words.matrix(run.targets)
    ]
    return table(["Check", "Method", *labels, "Conditions"], rows)


def history_table(run: Run) -> list[str]:
    rows = [[check, ", ".join(f.kinds), f.id, *states] for check, f, states in words.history(run.targets)]
    return table(["Check", "Fault", "Id", *(each.target.label for each in run.targets)], rows)


def _finding(group: Group) -> list[str]:
    first = group.members[0]
    status = "Finding" if first.status == "fail" else first.status.capitalize()
    title = f"{status}: {first.check}, {', '.join(first.finding.kinds)} ({first.finding.id})"
    return [f"#### {escape(title)}", "", *fenced(words.group_lines(group))]


def _models(models: Overview) -> list[str]:
    lines = [f"{escape(models.headline)}.", "", *table(models.header, (row.cells for row in models.rows))]
    return lines + [line for note in models.notes for line in (f"{escape(note)}.", "")]


def provenance(run: Run) -> list[str]:
    """What a reader needs in order to get the same result."""
    lines = [f"command      {run.command}", f"seed         {run.options.seed}"]
    lines += [
        f"target       {t.label}" + (f", sha256 {t.sha256}" if t.sha256 else "")
        for t in (e.target for e in run.targets)
    ]
    for name, value in run.environment.items():
        text = ", ".join(f"{key} {version}" for key, version in value.items()) if isinstance(value, dict) else value
        lines.append(f"{name:<12} {text}")
    return lines


def _sections(run: Run) -> Iterator[list[str]]:
    verdict = outcome(run)
    yield [f"### seamproof {verdict.word}: {escape(run.target.label)}", "", f"{escape(verdict.text)}.", ""]
    if models := overview(run):
        yield _models(models)
    if len(run.earlier) > 1:
        yield history_table(run)
    yield from map(_finding, most_urgent_first(standing(run)))
    yield ["#### Methods", "", *results_table(run)]
    for result in run.results:
        if result.measurements:
            figures = (f"- {escape(words.figure(each))}" for each in result.measurements)
            yield [f"Measured by {escape(result.check)} {escape(result.how)}:", "", *figures, ""]
    notes = [f"{each.target.label}, {r.check}: {r.reason}" for each in run.targets for r in each.results if r.reason]
    notes += (note for _, note in words.comparison_notes(run))
    if notes := [*dict.fromkeys(notes), *baseline_notes(run)]:
        yield [*(f"- Note: {escape(note)}" for note in notes), ""]
    yield ["<details><summary>How this was run</summary>", "", *fenced(provenance(run)), "</details>", ""]


def render_markdown(run: Run) -> str:
    """Sections that do not fit are left out whole, so that no table or block is left open."""
    kept, room, left_out = [], _MOST_BYTES, 0
    for section in map("\n".join, _sections(run)):
        if (size := len(section.encode()) + 1) <= room:
            kept.append(section)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.insert(1, f"For length, {left_out:,} of the sections are left out here. `report.html` has them all.\n")
    return "\n".join(kept)
