"""A run as one page that needs no network and no script."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from . import figures, harm, words
from .baseline import baseline_notes
from .causes import most_urgent_first
from .changes import Change, standing
from .markdown import provenance
from .model import Finding, Run
from .overview import overview
from .verdicts import outcome

_MAX_EMBEDDED_BYTES = 2 << 20


def _players(folder: Path, finding: Finding) -> Iterator[tuple[str, str]]:
    for name in ("expected", "actual"):
        file = folder / f"{'hear-' if finding.sample else ''}{name}.wav"
        if file.name in finding.files and 44 < file.stat().st_size <= _MAX_EMBEDDED_BYTES:
            yield name, base64.b64encode(file.read_bytes()).decode()


def _sound(change: Change, root: Path) -> dict[str, Any] | None:
    """The waveforms are the simplest case's, which has the exact tensors. The players have the sample, if any."""
    if (best := words.best_heard(change)) is None:
        return None
    result, heard = best
    folder = root / (heard.folder or "")
    if (pair := figures.read_pair(folder)) is None:
        return None
    # Right values still differ by rounding, so there the judge has marked where the wrong ones begin.
    bands = heard.timeline.bands if heard.timeline and result.method == "values" else []
    first = next((band.start for band in bands if band.role == "invalid"), None)
    waveforms, players = figures.waveform_views(*pair, first), list(_players(folder, heard))
    return {"finding": heard, "result": result, "waveforms": waveforms, "players": players}


def _card(change: Change, root: Path) -> dict[str, Any]:
    finding = change.finding
    return {
        "change": change,
        "finding": finding,
        "seen_by": [result.how for result, _ in change.owner.sightings(finding.id)],
        "witnesses": [
            (witness, figures.timeline_views(witness.timeline) if witness.timeline else [])
            for witness in (finding, finding.named, finding.worse if change.status == "worse" else None)
            if witness and (witness is not finding.named or witness.case != finding.case)
        ],
        "sound": _sound(change, root),
    }


def _shown(run: Run) -> list[Change]:
    """Each finding once, from the last target that has it."""
    found = {change.finding.id: change for change in standing(run)}
    for each in reversed(run.earlier[:-1]):
        for result, finding in each.distinct_findings().values():
            found.setdefault(finding.id, Change("earlier", result.check, each.overall(finding), each))
    return list(found.values())


def render_html(run: Run, root: Path) -> str:
    """`root` is the run's folder, where the findings' evidence lies."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["plain"] = words.plain
    shown = _shown(run)
    return templates.get_template("page.html.jinja").render(
        run=run,
        outcome=outcome(run),
        words=words,
        harm=harm,
        listed=sorted(shown, key=lambda change: change.check),
        models=overview(run),
        groups=[(group, [_card(change, root) for change in group.members]) for group in most_urgent_first(shown)],
        maps=[
            (each, result, figures.map_view(result.map))
            for each in run.targets
            for result in each.results
            if result.map and result.failed and len(result.map.cells) > 1
        ],
        notes=[*baseline_notes(run), *(note for _, note in words.comparison_notes(run))],
        provenance=provenance(run),
    )
