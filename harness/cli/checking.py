"""`check` and `compare`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict, replace
from typer import Argument, BadParameter, Option

from ...reports.baseline import apply_baseline, read_baseline
from ...reports.model import Run
from ..errors import SeamproofError
from ..running.comparing import run_in_turn
from ..running.memory import Memory
from ..running.run import Interrupted, Resources, not_reached
from ..settings import Settings, parse_settings, read_settings
from ..targets.resolve import resolve
from . import options as o
from .output import run_folder, save, say, show, showing_progress


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SeamproofError(f"--shard {text!r} is not I/N with I from 1 to N; the first of four is 1/4")
    return int(match[1]), int(match[2])


def _run(specs: Sequence[str], given: Mapping[str, Any]) -> int:
    """`given` is the command line by each parameter's name. It goes over the project's defaults."""
    chosen = {key: given[key] for key in Settings.__struct_fields__ if given.get(key) not in (None, (), [])}
    settings = parse_settings(asdict(read_settings(Path.cwd())) | chosen, "the command line")
    share = _shard(given["shard"])
    options = replace(
        settings.options(),
        allow_removed=tuple(given.get("allow_removed") or ()),
        expect_fixed=tuple(given.get("expect_fixed") or ()),
    )
    accepted = read_baseline(Path(settings.baseline)) if settings.baseline else []
    targets = [resolve(spec) for spec in specs]
    with run_folder(given["out"], targets[-1].label) as folder:
        runs: list[Run] = []
        memory = None if targets[-1].kind == "adapter" else Memory(options, targets[-1], folder.scratch, say)
        for earlier in given["reuse"] or ():
            memory.load(earlier) if memory else say(f"not reusing {earlier}: an adapter file always runs again")
        with showing_progress() as progress:
            resources = Resources(
                scratch=folder.scratch,
                jobs=settings.jobs,
                timeout_seconds=settings.timeout,
                shard=share,
                progress=progress,
                memory=memory,
            )
            try:
                for finished in run_in_turn(targets, options, resources):
                    runs.append(finished)
            except KeyboardInterrupt as stop:
                if isinstance(stop, Interrupted):
                    runs.append(stop.run)
                if not runs:
                    raise
                runs += (not_reached(runs[0], target) for target in targets[len(runs) :])
        run = apply_baseline(replace(runs[-1], earlier=runs[:-1], expect_fix=given.get("expect_fix", False)), accepted)
        return show(save(memory.recorded(run) if memory else run, folder), folder.path, as_json=given["json"])


def check(
    target: o.Target,
    check: o.Checks = None,
    method: o.Methods = None,
    profile: o.ProfileName = None,
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: o.Dtypes = None,
    arithmetic: o.Arithmetics = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    min_snr: o.MinSnr = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    shard: o.Shard = None,
    baseline: o.Baseline = None,
    reuse: o.Reuse = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    return _run([target], locals())


def compare(
    targets: Annotated[list[str], Argument(metavar="TARGET TARGET...", help=f"Oldest first. {o.TARGET_HELP}")],
    check: o.Checks = None,
    method: o.Methods = None,
    profile: o.ProfileName = None,
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: o.Dtypes = None,
    arithmetic: o.Arithmetics = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    min_snr: o.MinSnr = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    shard: o.Shard = None,
    baseline: o.Baseline = None,
    expect_fix: Annotated[bool, Option("--expect-fix", help="Fail unless something went from red to green.")] = False,
    expect_fixed: o.ExpectFixed = None,
    allow_removed: o.AllowRemoved = None,
    reuse: o.Reuse = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    if len(targets) < 2:
        raise BadParameter("compare needs at least two targets; for one, use `seamproof check`")
    return _run(targets, locals())
