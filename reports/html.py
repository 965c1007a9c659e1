"""A run as one page that needs no network and no script."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from . import figures, words
from .baseline import baseline_notes
from .markdown import provenance
from .model import Finding, Run
from .verdicts import changes, outcome

_MAX_EMBEDDED_BYTES = 2 << 20


def _players(folder: Path, finding: Finding) -> Iterator[tuple[str, str]]:
    for name in ("expected", "actual"):
        file = folder / f"{name}.wav"
        if file.name in finding.files and 44 < file.stat().st_size <= _MAX_EMBEDDED_BYTES:
            yield name, base64.b64encode(file.read_bytes()).decode()


def _card(run: Run, finding_id: str, status: str, root: Path) -> dict[str, Any]:
    sightings = [(result, finding) for result, finding in run.findings() if finding.id == finding_id]
    result, finding = next((pair for pair in sightings if "worse.json" in pair[1].files), sightings[0])
    card = {
        "status": status,
        "target": run.target.label,
        "check": result.check,
        "finding": finding,
        "seen_by": [result.how for result, _ in sightings],
        "witnesses": [
            (witness, figures.timeline_views(witness.timeline) if witness.timeline else [])
            for witness in (finding, finding.named, finding.worse if status == "worse" else None)
            if witness and (witness is not finding.named or witness.case != finding.case)
        ],
    }
    for result, heard in sightings:
        folder = root / (heard.folder or "")
        if "actual.wav" in heard.files and (pair := figures.read_pair(folder)):
            # Right values still differ by rounding, so there the judge has marked where the wrong ones begin.
            bands = heard.timeline.bands if heard.timeline and result.method == "values" else []
            first = next((band.start for band in bands if band.role == "invalid"), None)
            sound = {"waveforms": figures.waveform_views(*pair, first), "players": list(_players(folder, heard))}
            return {**card, "heard": heard, "heard_by": result, **sound}
    return card


def _cards(run: Run, root: Path) -> Iterator[dict[str, Any]]:
    """Each finding once, from the last target that has it."""
    statuses = {change.finding.id: change.status for change in changes(run)}
    shown: set[str] = set()
    for each in reversed(run.targets):
        for finding_id, (_, finding) in each.distinct_findings().items():
            if finding_id not in shown:
                shown.add(finding_id)
                own = "known" if finding.accepted else "fail" if each is run else "earlier"
                yield _card(each, finding_id, statuses.get(finding_id, own), root)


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
    return templates.get_template("page.html.jinja").render(
        run=run,
        outcome=outcome(run),
        words=words,
        cards=list(_cards(run, root)),
        maps=[
            (each, result, figures.map_view(result.map))
            for each in run.targets
            for result in each.results
            if result.map and result.failed and len(result.map.cells) > 1
        ],
        notes=[*baseline_notes(run), *(note for _, note in words.comparison_notes(run))],
        provenance=provenance(run),
    )
