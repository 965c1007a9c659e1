"""`list`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from ...reports.model import Options
from ...reports.terminal import make_console, print_table
from ...reports.verdicts import COULD_NOT_CHECK, OK
from ..checks import Check
from ..engines.vllm_omni.checks import COVERAGE
from ..registry import CHECKS
from ..running.messages import Task
from ..running.run import Resources, run_target
from ..targets.resolve import resolve
from . import options as o


def _methods(check: Check) -> str:
    return ", ".join(method.name for method in check.methods)


def list_checks(
    spec: Annotated[str | None, Argument(metavar="target", help=o.TARGET_HELP)] = None, timeout: o.Timeout = None
) -> int:
    if spec is None:
        rows = [
            (c.id, _methods(c), c.about + ("" if "vllm-omni" in c.engines else f" (on {c.engines[0]})")) for c in CHECKS
        ]
        print_table(make_console(), [("check", "methods", "what it covers"), *rows])
        return OK
    target, probed = resolve(spec), list[Check]()

    def is_built(check: Check) -> bool:
        """The whole engine would need its environment, so its checks are known by their pipelines alone."""
        return not check.whole_engine or target.kind == "reference"

    def builds(checks: Sequence[Check], options: Options) -> list[Task]:
        probed[:] = checks
        return [
            Task(check=c, method=c.methods[0].name, path=c.methods[0].paths[0], goal="build")
            for c in filter(is_built, checks)
        ]

    with tempfile.TemporaryDirectory() as scratch:
        resources = Resources(scratch=Path(scratch), jobs=1, timeout_seconds=timeout)
        run = run_target(target, Options(device="cpu"), resources, builds)
    rows, results = [("check", "methods", run.target.label)], {result.check: result for result in run.results}
    coverage = results.get(COVERAGE.id)
    pipelines = [(name, str(checks)) for name, checks in coverage.setup.items()] if coverage else []
    for check in probed:
        if result := results.get(check.id):
            status = f"{result.verdict}: {result.reason}" if result.reason else "supported"
        elif any(check.id in checks.split(", ") for _, checks in pipelines):
            status = "has its pipeline"
        else:
            status = "skip: this target has no such pipeline"
        if not (check == COVERAGE and pipelines):
            rows.append((check.id, _methods(check), status))
    print_table(make_console(), rows)
    if pipelines:
        make_console().print()
        print_table(make_console(), [("pipeline that ends in audio", "checked by"), *pipelines])
    loads = not any(result.verdict == "error" for result in run.results)
    return OK if loads and any(not result.reason for result in run.results) else COULD_NOT_CHECK
