"""`replay`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument

from ...reports.model import Options, SavedCase, Sighting
from ...reports.store import load_case
from ..checks import DECODING, Check
from ..errors import SeamproofError
from ..running.messages import Task
from ..running.plan import DTYPES, deploy_files, select
from ..running.run import Resources, builtin_checks, run_target
from ..targets.resolve import resolve
from ..targets.target import Target
from . import options as o
from .output import run_folder, save, say, show


def _original(saved: SavedCase) -> Target:
    """The target that the case came from. A file from elsewhere can name a release, but never local code to run."""
    record = saved.target
    if record.kind in ("release", "reference") and not Path(record.spec).exists():
        target = resolve(record.spec)
        if target.kind == record.kind:
            return target
    with suppress(SeamproofError):
        target = resolve(record.spec)
        if target.kind != "adapter" and target.sha256 == record.sha256:
            return target
    raise SeamproofError(f"the case came from {record.label}; name the target: seamproof replay CASE_FILE TARGET")


def _weights(saved: Sighting) -> tuple[str, ...]:
    """The very weights of the finding: a repository is pinned to the revision that was used."""
    source, revision = saved.setup.get("weights_source"), saved.setup.get("weights_revision")
    if saved.method not in DECODING or source is None:
        return ("seeded",)
    if revision is None:
        raise SeamproofError(f"the case was found with the weights in the folder {source}; pass them with --weights")
    return (f"{source}@{revision}",)


def _as_run_now(saved: SavedCase, target: Target) -> SavedCase:
    """Format 1 has cases that were traced through a `stream` check which now runs the whole engine."""
    if saved.method != "trace" or not any(c.id == saved.check and c.whole_engine for c in builtin_checks(target)):
        return saved
    return replace(saved, method="values", path=None, dtype=DTYPES[0], elsewhere=[])


def replay(
    case_file: Annotated[Path, Argument(help="A run's findings/ID/case.json.")],
    spec: Annotated[
        str | None, Argument(metavar="target", help="Where to run it.  [default: the target that it came from]")
    ] = None,
    weights: o.Weights = None,
    device: o.Device = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    timeout: o.Timeout = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    saved = load_case(case_file)
    target = _original(saved) if spec is None else resolve(spec)
    saved = _as_run_now(saved, target)
    first = Sighting.of(saved, [saved.case])
    sightings = [first, *saved.elsewhere]
    decoded = next((each for each in sightings if each.method in DECODING), first)
    if saved.options.deploys and saved.setup.get("deploy") and not deploy:
        raise SeamproofError(f"the case was found with {', '.join(saved.options.deploys)}; pass that with --deploy")
    options = Options(
        profile=saved.options.profile,
        checks=(saved.check,),
        methods=(saved.method,),
        weights=tuple(weights or _weights(decoded)),
        device=device or "auto",
        imports=imports or "auto",
        min_snr_db=saved.options.min_snr_db,
        deploys=deploy_files(deploy or ()),
    )

    def every_path(checks: Sequence[Check], options: Options) -> list[Task]:
        check = select(checks, options)[0]
        ways = [(method.name, path) for method in check.methods for path in method.paths]
        if (saved.method, saved.path) not in ways or any(each.dtype not in (None, *DTYPES) for each in sightings):
            raise SeamproofError(f"{check.id} has no such method, path or dtype as this case needs; upgrade seamproof")
        return [
            Task(
                check=check,
                method=each.method,
                path=each.path,
                dtype=each.dtype,
                arithmetic=each.arithmetic,
                goal="replay",
                cases=each.cases,
            )
            for each in sightings
            if (each.method, each.path) in ways
        ]

    with run_folder(out, f"replay-{saved.id}") as folder:
        resources = Resources(scratch=folder.scratch, jobs=1, timeout_seconds=timeout)
        run = run_target(target, options, resources, every_path, digests=False)
        found_with, used = (setup.get("weights_sha256") for setup in (saved.setup, run.results[0].setup))
        if used and found_with and used != found_with:
            say("note: these weights are not the ones that the case was found with")
        if run.distinct_findings() and saved.id not in run.distinct_findings():
            say(f"note: the case fails here, but not as it did when saved ({', '.join(saved.kinds)})")
        return show(
            save(replace(run, options=replace(options, seed=saved.options.seed)), folder), folder.path, as_json=json
        )
