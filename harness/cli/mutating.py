"""`mutate`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from ...reports.model import Options, Run
from ..confinement import require_confinement
from ..errors import SeamproofError
from ..mutation.campaign import Campaign
from ..mutation.regions import chosen_regions, producers_lines
from ..mutation.subjects import read_reasons
from ..running.environment import timestamp
from ..running.plan import validate
from ..running.run import Resources, builtin_checks
from ..targets.resolve import resolve
from . import options as o
from .output import run_folder, save, show, showing_progress


def mutate(
    spec: o.Target,
    check: o.Checks = None,
    method: o.Methods = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    sample: Annotated[
        int | None, Option("--sample", metavar="N", min=1, help="Try only this many mutants, drawn by the seed.")
    ] = None,
    locate: Annotated[bool, Option("--locate", help="Also count how often a finding names the changed line.")] = False,
    reasons: Annotated[
        Path | None, Option("--reasons", metavar="FILE", help='Survivors that change nothing: ID = "reason".')
    ] = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    options = Options(
        checks=tuple(check or ()), methods=tuple(method or ()), seed=seed or 0, examples=examples, device="cpu"
    )
    validate(options)
    known, target, started = read_reasons(reasons), resolve(spec), timestamp()
    if target.engine != "vllm-omni" or target.kind == "adapter":
        raise SeamproofError(
            f"mutate knows the code under test only in vllm-omni and the reference, not in {target.label}; "
            "edit a copy and run `seamproof compare`"
        )
    require_confinement()
    checks = builtin_checks(target)
    regions = chosen_regions(checks, options)
    with run_folder(out, f"mutate-{target.label}") as folder:
        with showing_progress(every_part=False) as progress:
            noted = {} if all(region.entry_points for region in regions) else producers_lines(target)
            resources = Resources(
                scratch=folder.scratch, jobs=jobs, timeout_seconds=timeout, progress=progress, changed=noted
            )
            with resources.pool(target, options, tasks=1000) as pool:
                environment = pool.ready().environment
                campaign = Campaign(target, checks, options, pool, progress, tempfile.mkdtemp(dir=folder.scratch))
                results = campaign.run(regions, known, sample, locate=locate)
        run = Run(
            target=target.record(),
            environment=environment,
            results=results,
            started=started,
            options=options,
        )
        return show(save(run, folder), folder.path, as_json=json)
