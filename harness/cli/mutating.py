"""`mutate`."""

from pathlib import Path

from ...reports.model import Options, Run
from ...reports.verdicts import demand_named
from ..mutation.campaign import Campaign, chosen_regions, read_reasons
from ..running.environment import timestamp
from ..running.plan import validate
from ..running.run import Means
from ..targets.resolve import resolve
from .output import run_folder, save, show, showing_progress


def run_mutate(
    spec: str,
    options: Options,
    *,
    reasons: Path | None,
    jobs: int | None,
    timeout: float | None,
    out: Path | None,
    as_json: bool,
) -> int:
    validate(options)
    regions, known = chosen_regions(options), read_reasons(reasons)
    target, started = resolve(spec), timestamp()
    with run_folder(out, f"mutate-{target.label}") as folder:
        with showing_progress(every_part=False) as progress:
            means = Means(scratch=folder.scratch, jobs=jobs, timeout_seconds=timeout, progress=progress)
            with means.pool(target, options, tasks=1000) as pool:
                environment = pool.ready().environment
                results = list(map(Campaign(target, options, pool, progress, known).region, regions))
        run = Run(
            target=target.record(),
            environment=environment,
            results=demand_named(results, options),
            started=started,
            options=options,
        )
        return show(save(run, folder), folder.path, as_json=as_json)
