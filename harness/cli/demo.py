"""`demo`: both founding faults in real releases, and correct code passing the same checks."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...reports import words
from ...reports.model import Options, Run
from ...reports.terminal import finding_title, make_console, print_block, print_table
from ...reports.verdicts import COULD_NOT_CHECK, FINDING, OK
from ..checks import Check
from ..running.messages import Task
from ..running.plan import plan
from ..running.run import Means, run_target
from ..targets.releases import NoIndex
from ..targets.resolve import resolve
from .output import run_folder, save, showing_progress

CROP, TAIL = "qwen3-omni/crop", "higgs-audio-v3/tail"

# For each target, the verdict that each check must get. No release has the tail's fix, so the reference is its green.
_RELEASES = {
    "vllm-omni==0.28.0": {CROP: "fail", TAIL: "fail"},
    "vllm-omni==0.30.0": {CROP: "pass", TAIL: "fail"},
    "reference": {TAIL: "pass"},
}
_OFFLINE = {
    "reference:own-length-trim": {CROP: "fail"},
    "reference:specials-as-zero": {TAIL: "fail"},
    "reference": {CROP: "pass", TAIL: "pass"},
}
_SWEEPS = {(CROP, "trace", "eager"), (CROP, "bitwise", "eager"), (TAIL, "trace", None), (TAIL, "grid", None)}


def _plan(checks: Sequence[Check], options: Options) -> list[Task]:
    every = plan(checks, replace(options, methods=("trace", "grid", "bitwise"), checks=()))
    return [t for t in every if t.check.id in options.checks and (t.check.id, t.method, t.path) in _SWEEPS]


def _show(runs: Sequence[Run], folder: Path) -> None:
    console = make_console()
    rows = [[name.check, name.how, *map(words.cell, results)] for name, results in words.matrix(runs)]
    print_table(console, [["check", "method", *(run.target.label for run in runs)], *rows])
    for check in (CROP, TAIL):
        shown = ((run, f) for run in runs for r, f in run.findings() if r.check == check and f.named)
        if first := min(shown, key=lambda pair: pair[1].named.rank if pair[1].named else [], default=None):
            run, finding = first
            lines = [*words.witness_lines(finding.named or finding), f"shrunk to {finding.detail[0]}"]
            lines.append(f"replay: {words.replay_command(finding, folder)}")
            print_block(console, "FAIL", finding_title(run, check, finding), lines)
    for run in runs:
        for reason in dict.fromkeys(result.reason for result in run.results if result.reason):
            print_block(console, "ERROR", run.target.label, [reason])


def run_demo(out: Path | None, jobs: int | None) -> int:
    try:
        expectations = [(resolve(spec), verdicts) for spec, verdicts in _RELEASES.items()]
    except NoIndex as error:
        print(f"No package index: {words.plain(error)}.")
        print("Showing the built-in reference and its planted faults instead of real releases.\n")
        expectations = [(resolve(spec), verdicts) for spec, verdicts in _OFFLINE.items()]
    with run_folder(out, "demo") as folder:
        with showing_progress() as progress:
            means = Means(scratch=folder.scratch, jobs=jobs or 2, progress=progress)
            runs = [
                run_target(target, Options(checks=tuple(verdicts), device="cpu"), means, _plan, digests=False)
                for target, verdicts in expectations
            ]
        runs = save(replace(runs[-1], earlier=runs[:-1]), folder).targets
    _show(runs, folder.path)
    results = [
        (r, verdicts[r.check]) for run, (_, verdicts) in zip(runs, expectations, strict=True) for r in run.results
    ]
    if any(result.decided and result.verdict != wanted for result, wanted in results):
        status, word, text = FINDING, "FAIL", "a check did not give the verdict that is known to be right"
    elif not all(result.decided for result, _ in results):
        status, word, text = COULD_NOT_CHECK, "ERROR", "not everything could be checked"
    else:
        status, word, text = OK, "OK", "red was red and green was green"
    print_block(make_console(), word, text, ["bitwise ran with seeded weights on the CPU", f"saved in {folder.path}"])
    return status
