"""`report` and `baseline`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...reports.annotations import workflow_annotations
from ...reports.baseline import accept, apply_baseline, read_baseline
from ...reports.merge import merge_shards
from ...reports.store import load_run
from ...reports.verdicts import OK, outcome
from ...reports.words import plain
from . import options as o
from .output import run_folder, show


def report(
    folders: Annotated[list[Path], Argument(metavar="RUN_DIR...", help="One run, or every shard of one.")],
    baseline: o.Baseline = None,
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="Write the reports to this folder.")] = None,
    json: o.Json = False,
    annotations: Annotated[bool, Option("--annotations", help="Print GitHub workflow annotations.")] = False,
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
        return show(destination.save(run), destination.path, as_json=json)


def baseline(
    run_dir: Annotated[Path, Argument(help="The run whose findings to accept.")],
    reason: Annotated[str | None, Option("--reason", metavar="TEXT", help="Why new findings are accepted.")] = None,
    file: Annotated[Path, Option("--file", metavar="FILE", help="The baseline.")] = Path("seamproof-baseline.toml"),
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this finding. Repeatable.")] = None,
) -> int:
    changed = accept(load_run(run_dir), file, reason=reason, only=ids or [])
    for entry in changed:
        print(plain(f"accepted {entry.id}  {entry.check}  {', '.join(entry.kinds)}"))
    print(plain(f"wrote {file}; pass it with --baseline" if changed else f"nothing new to accept in {file}"))
    return OK
