"""From options to tasks. The plan depends on nothing else, so every shard and job count makes the same one."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import get_args

from ...reports.changes import selects
from ...reports.model import MAX_SNR_DB, Arithmetic, Options
from ..checks import DECODING, METHODS, PROFILES, Check, Method
from ..errors import SeamproofError
from ..weights.choice import validate_weights, weights_for_check
from .messages import Task

DTYPES = ("float32", "bfloat16")
ARITHMETICS: tuple[Arithmetic, ...] = get_args(Arithmetic)
MAX_EXAMPLES = 1_000_000


def unknown(what: str, name: str, known: Iterable[str], remedy: str = "") -> SeamproofError:
    choices = list(dict.fromkeys(known))
    if close := difflib.get_close_matches(name, choices, n=1):
        return SeamproofError(f"there is no {what} {name!r}; did you mean {close[0]}?")
    return SeamproofError(f"there is no {what} {name!r}; {remedy or 'choose from ' + ', '.join(choices)}")


def validate(options: Options) -> None:
    """Refuse options that are wrong for any target."""
    for what, names, known in (
        ("method", options.methods, METHODS),
        ("dtype", options.dtypes, DTYPES),
        ("arithmetic", options.arithmetics, ARITHMETICS),
    ):
        for name in names:
            if name not in known:
                raise unknown(what, name, known)
    if options.device and not re.fullmatch(r"auto|cpu|cuda(:\d+)?", options.device):
        raise SeamproofError(f"there is no device {options.device!r}; choose auto, cpu, cuda or cuda:N")
    if not 0 <= (options.examples or 0) <= MAX_EXAMPLES:
        raise SeamproofError(f"--examples must be from 0 to {MAX_EXAMPLES:,}")
    if not 0 <= options.seed < 1 << 63:
        raise SeamproofError("--seed must be from 0 to 2**63 - 1")
    if options.min_snr_db is not None and not 0 < options.min_snr_db <= MAX_SNR_DB:
        raise SeamproofError(f"--min-snr must be above 0 and at most {MAX_SNR_DB} dB")


def deploy_files(given: Iterable[str]) -> tuple[str, ...]:
    """A case knows a deploy file by its name alone."""
    files = list(dict.fromkeys(Path(each).expanduser().absolute() for each in given))
    if missing := [file for file in files if not file.is_file()]:
        raise SeamproofError(f"there is no deploy file {missing[0]}")
    if len({file.name for file in files}) < len(files):
        raise SeamproofError("two deploy files have one name; rename one")
    return tuple(map(str, files))


def require_known(patterns: Iterable[str], checks: Sequence[Check], remedy: str) -> None:
    for pattern in patterns:
        if not any(selects(pattern, check.id) for check in checks):
            raise unknown("check", pattern, (name for check in checks for name in (check.id, check.model)), remedy)


def select(checks: Sequence[Check], options: Options) -> list[Check]:
    validate_weights(options.weights, {check.model for check in checks})
    require_known(options.checks, checks, "`seamproof list` shows them all")
    return [check for check in checks if not options.checks or any(selects(p, check.id) for p in options.checks)]


def is_only_model(check: Check, options: Options) -> bool:
    return {pattern.partition("/")[0] for pattern in options.checks} == {check.model}


def _method_tasks(check: Check, method: Method, options: Options) -> Iterator[Task]:
    examples = method.examples[list(PROFILES).index(options.profile)]
    if options.examples is not None and any(method.examples):
        examples = options.examples
    parts = max(method.parts, math.ceil(examples / method.part_examples))
    dtypes: Sequence[str | None] = [None]
    arithmetics = ARITHMETICS[:1]
    if method.name in DECODING:
        wanted = options.arithmetics or (ARITHMETICS if options.profile == "release" else arithmetics)
        arithmetics = tuple(each for each in ARITHMETICS if each in wanted)
        dtypes = list(dict.fromkeys(options.dtypes)) or (DTYPES if options.profile == "release" else DTYPES[:1])
    for arithmetic, dtype in product(arithmetics, dtypes):
        for path in method.paths:
            for part in range(parts):
                share = len(range(part, examples, parts))
                yield Task(
                    check=check,
                    method=method.name,
                    path=path,
                    dtype=dtype,
                    arithmetic=arithmetic,
                    part=part,
                    parts=parts,
                    examples=share,
                )


def _require_decoders(chosen: Sequence[Check], options: Options) -> None:
    """A check with no real decoder would pass without touching the weights that it was given."""
    for check in chosen:
        group = [check] if check.id in options.checks else [other for other in chosen if other.model == check.model]
        decodes = any(method.name in DECODING for each in group for method in each.methods)
        if weights_for_check(check, options).named and not decodes:
            raise SeamproofError(
                f"{check.id} runs no real decoder, so it has no pretrained weights; "
                f"drop --weights, or add --weights {check.model}=seeded"
            )


def plan(checks: Sequence[Check], options: Options) -> list[Task]:
    wanted, chosen = options.methods or PROFILES[options.profile], select(checks, options)
    _require_decoders(chosen, options)
    tasks = [
        task
        for check in chosen
        for method in check.methods
        if method.name in wanted
        for task in _method_tasks(check, method, options)
    ]
    if options.min_snr_db is not None and not any(task.method == "values" for task in tasks):
        raise SeamproofError("--min-snr needs a measured seam, and nothing that was chosen runs the method values")
    if options.deploys and not any(task.check.whole_engine for task in tasks):
        raise SeamproofError("--deploy is for vllm-omni's seams and stream checks, and none of them was chosen")
    if "shape-free" in options.arithmetics and not any(task.method in DECODING for task in tasks):
        raise SeamproofError("--arithmetic needs a real decoder, and nothing that was chosen runs bitwise or values")
    for method in options.methods:
        if not any(task.method == method for task in tasks):
            raise SeamproofError(f"none of the chosen checks has the method {method}; `seamproof list` shows which do")
    for pattern in options.checks:
        if not any(selects(pattern, task.check.id) for task in tasks):
            raise SeamproofError(f"{pattern} has none of the methods {', '.join(wanted)}; see `seamproof list`")
    return tasks


def left_out(checks: Sequence[Check], tasks: Sequence[Task]) -> dict[str, list[str]]:
    """By check, the methods that no task runs. A model that no task touches is not listed."""
    models, planned = {task.check.model for task in tasks}, {(task.check.id, task.method) for task in tasks}
    missing = {
        check.id: [str(method.name) for method in check.methods if (check.id, method.name) not in planned]
        for check in checks
        if check.model in models
    }
    return {check: methods for check, methods in missing.items() if methods}


def digest_tasks(check: Check) -> list[Task]:
    """A check's digests come from its first method, whichever methods the run used."""
    method = check.methods[0]
    dtype = DTYPES[0] if method.name in DECODING else None
    return [Task(check=check, method=method.name, path=path, dtype=dtype, goal="digest") for path in method.paths]
