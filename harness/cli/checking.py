"""`check` and `compare`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...reports.baseline import apply_baseline, read_baseline
from ...reports.model import Options, Run
from ..errors import SeamproofError
from ..running.comparing import run_in_turn
from ..running.memory import Memory
from ..running.plan import deploy_files, validate
from ..running.run import Interrupted, Resources, not_reached
from ..settings import Settings, read_settings
from ..targets.resolve import resolve
from .output import run_folder, save, say, show, showing_progress


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SeamproofError(f"--shard {text!r} is not I/N with I from 1 to N; the first of four is 1/4")
    return int(match[1]), int(match[2])


def _settings(given: Mapping[str, Any]) -> Settings:
    """The command line, over the project's defaults."""
    chosen = {key: given[key] for key in Settings.__struct_fields__ if given.get(key) not in (None, (), [])}
    chosen |= {key: str(chosen[key]) for key in ("profile", "imports", "baseline") if key in chosen}
    return msgspec.convert({**msgspec.to_builtins(read_settings(Path.cwd())), **chosen}, Settings)


def run_checks(
    specs: Sequence[str],
    given: Mapping[str, Any],
    *,
    shard: str | None,
    out: Path | None,
    as_json: bool,
    reuse: Sequence[Path] = (),
    expect_fix: bool = False,
    expect_fixed: Sequence[str] = (),
    allow_removed: Sequence[str] = (),
) -> int:
    settings, share = _settings(given), _shard(shard)
    options = Options(
        profile=settings.profile,
        seed=settings.seed,
        checks=tuple(settings.check),
        methods=tuple(settings.method),
        weights=tuple(settings.weights),
        device=settings.device,
        dtypes=tuple(settings.dtype),
        arithmetics=tuple(settings.arithmetic),
        examples=settings.examples,
        imports=settings.imports,
        min_snr_db=settings.min_snr,
        deploys=deploy_files(settings.deploy),
        allow_removed=tuple(allow_removed),
        expect_fixed=tuple(expect_fixed),
    )
    validate(options)
    accepted = read_baseline(Path(settings.baseline)) if settings.baseline else []
    targets = [resolve(spec) for spec in specs]
    with run_folder(out, targets[-1].label) as folder:
        runs: list[Run] = []
        memory = None if targets[-1].kind == "adapter" else Memory(options, targets[-1], folder.scratch, say)
        for earlier in reuse:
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
        run = apply_baseline(replace(runs[-1], earlier=runs[:-1], expect_fix=expect_fix), accepted)
        return show(save(memory.recorded(run) if memory else run, folder), folder.path, as_json=as_json)
