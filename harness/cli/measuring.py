"""`context`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option

from ...reports import words
from ...reports.files import to_json
from ...reports.model import Context, Options, Seam
from ...reports.terminal import make_console, print_table
from ...reports.verdicts import OK
from ..checks import DECODING
from ..errors import SeamproofError
from ..running.messages import Task
from ..running.plan import select, validate
from ..running.run import Resources, checks_of
from ..targets.resolve import resolve
from ..targets.target import Target
from . import options as o
from .output import showing_progress

_DB_PER_MARK, _MOST_MARKS = 3, 40


def _task(target: Target, options: Options) -> Task:
    tasks = {
        check.id: Task(check=check, method=method.name, path=method.paths[0], dtype=options.dtypes[0], goal="context")
        for check in select(checks_of(target), options)
        for method in check.methods
        if method.name in DECODING
    }
    if not tasks:
        raise SeamproofError(f"{options.checks[0]} runs no real decoder; name a check that has bitwise or values")
    if len(tasks) > 1:
        raise SeamproofError(f"-c {options.checks[0]} names several checks; choose one of {', '.join(tasks)}")
    return next(iter(tasks.values()))


def _rows(context: Context) -> Iterator[tuple[str, str, str]]:
    yield "context, frames", "worst seam", f"each # is {_DB_PER_MARK} dB"
    for point in context.curve:
        marks = min(_MOST_MARKS, round(point.snr_db / _DB_PER_MARK))
        yield f"{point.context_frames:>15}", str(Seam(point.snr_db, point.rounding)), "|" + "#" * marks


def _frames(frames: int | None, context: Context) -> str:
    return f"more than {context.tried_frames} frames" if frames is None else f"{frames} frame{'s' * (frames != 1)}"


def measure(
    spec: o.Target,
    check: Annotated[str, Option("--check", "-c", metavar="ID", help="The check whose decoder to measure.")],
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: Annotated[str, Option("--dtype", metavar="NAME", help="float32 or bfloat16.")] = "float32",
    imports: o.Imports = None,
    timeout: o.Timeout = None,
    json: Annotated[bool, Option("--json", help="Print the figures alone, as JSON.")] = False,
) -> int:
    options = Options(
        checks=(check,), weights=tuple(weights or ()), device=device, dtypes=(dtype,), imports=imports or "auto"
    )
    validate(options)
    target = resolve(spec)
    task = _task(target, options)
    with tempfile.TemporaryDirectory() as scratch, showing_progress(every_part=False) as progress:
        progress.start(target.label, 1)
        with Resources(scratch=Path(scratch), timeout_seconds=timeout).pool(target, options, 1) as pool:
            (done,) = pool.run([task], progress)
    if (context := done.context) is None:
        raise SeamproofError(done.result.reason or "nothing was measured")
    if json:
        about = {"target": target.record(), "check": task.check.id, "setup": done.result.setup}
        sys.stdout.write(to_json({**about, **msgspec.structs.asdict(context)}))
        return OK
    console = make_console()
    console.print(words.plain(f"{task.check.id} on {target.label}, {words.conditions(done.result)}, {task.dtype}"))
    back, ahead = _frames(context.left_frames, context), _frames(context.right_frames, context)
    console.print(f"The decoder reads {back} back and {ahead} ahead.")
    console.print(f"Chunks of {context.chunk_frames} frames, against the one-shot decode:\n")
    print_table(console, _rows(context))
    return OK
