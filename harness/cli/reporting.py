"""`report` and `baseline`."""

from collections.abc import Sequence
from pathlib import Path

from ...reports.annotations import workflow_annotations
from ...reports.baseline import accept, apply_baseline, read_baseline
from ...reports.merge import merge_shards
from ...reports.store import load_run
from ...reports.verdicts import OK, outcome
from ...reports.words import plain
from .output import run_folder, show


def run_report(
    folders: Sequence[Path], *, baseline: Path | None, out: Path | None, as_json: bool, annotations: bool
) -> int:
    runs = [load_run(folder) for folder in folders]
    sharded = len(runs) > 1 or runs[0].shard is not None
    # One shard can be annotated on its own, in the job that made it. Anything else needs the whole run.
    run = merge_shards(runs) if sharded and not (annotations and len(runs) == 1) else runs[0]
    if baseline:
        run = apply_baseline(run, read_baseline(baseline))
    if annotations:
        print(*workflow_annotations(run), sep="\n")
        return outcome(run).status
    saved = [folder if folder.is_dir() else folder.parent for folder in folders]
    if out is None and (sharded or baseline):
        destination = run_folder(None, run.target.label)
    else:
        destination = run_folder(out or saved[0], run.target.label)
    with destination:
        for folder, each in zip(saved, runs, strict=True):
            destination.bring(folder, each.files)
        return show(destination.save(run), destination.path, as_json=as_json)


def run_baseline(folder: Path, file: Path, *, reason: str | None, only: Sequence[str]) -> int:
    changed = accept(load_run(folder), file, reason=reason, only=only)
    for entry in changed:
        print(plain(f"accepted {entry.id}  {entry.check}  {', '.join(entry.kinds)}"))
    print(plain(f"wrote {file}; pass it with --baseline" if changed else f"nothing new to accept in {file}"))
    return OK
