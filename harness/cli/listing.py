"""`list`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...reports.model import Options
from ...reports.terminal import make_console, print_table
from ...reports.verdicts import COULD_NOT_CHECK, OK
from ..checks import Check
from ..engines.checks import CHECKS
from ..engines.vllm_omni.checks import COVERAGE
from ..running.messages import Task
from ..running.run import Resources, run_target
from ..targets.resolve import resolve


def _methods(check: Check) -> str:
    return ", ".join(method.name for method in check.methods)


def run_list(spec: str | None, timeout: float | None) -> int:
    if spec is None:
        rows = [
            (c.id, _methods(c), c.about + ("" if "vllm-omni" in c.engines else f" (on {c.engines[0]})")) for c in CHECKS
        ]
        print_table(make_console(), [("check", "methods", "what it covers"), *rows])
        return OK
    probed: list[Check] = []

    def builds(checks: Sequence[Check], options: Options) -> list[Task]:
        probed[:] = checks
        return [Task(check=c, method=c.methods[0].name, path=c.methods[0].paths[0], goal="build") for c in checks]

    with tempfile.TemporaryDirectory() as scratch:
        resources = Resources(scratch=Path(scratch), jobs=1, timeout_seconds=timeout)
        run = run_target(resolve(spec), Options(device="cpu"), resources, builds)
    rows = [("check", "methods", run.target.label)]
    pipelines: list[tuple[str, str]] = []
    for check, result in zip(probed, run.results, strict=True):
        if check == COVERAGE and result.setup:
            pipelines = [(name, str(checks)) for name, checks in result.setup.items()]
            continue
        rows.append((check.id, _methods(check), f"{result.verdict}: {result.reason}" if result.reason else "supported"))
    print_table(make_console(), rows)
    if pipelines:
        make_console().print()
        print_table(make_console(), [("pipeline that ends in audio", "checked by"), *pipelines])
    loads = not any(result.verdict == "error" for result in run.results)
    return OK if loads and any(not result.reason for result in run.results) else COULD_NOT_CHECK
