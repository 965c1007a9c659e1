"""`demo`: two faults in real releases, a pretrained decoder's stream, and correct code passing them all."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...oracles.schedule import Request, Schedule
from ...reports import words
from ...reports.model import Options, Run
from ...reports.terminal import finding_title, make_console, print_block, print_table
from ...reports.verdicts import COULD_NOT_CHECK, FINDING, OK
from ..checks import Check
from ..errors import SeamproofError
from ..running.messages import Task
from ..running.plan import plan
from ..running.run import Resources, run_target
from ..targets.releases import NoIndex
from ..targets.resolve import resolve
from ..targets.target import Target
from . import options as o
from .output import run_folder, save, showing_progress

CROP, TAIL, SEAMS = "qwen3-omni/crop", "higgs-audio-v3/tail", "personaplex/seams"

# For each target, the verdict that each check must get. No release has the last two fixes, so the reference is green.
_RELEASES = {
    "vllm-omni==0.28.0": {CROP: "fail", TAIL: "fail"},
    "vllm-omni==0.32.0rc1": {CROP: "pass", TAIL: "fail", SEAMS: "fail"},
    "reference": {CROP: "pass", TAIL: "pass", SEAMS: "pass"},
}
_OFFLINE = {
    "reference:own-length-trim": {CROP: "fail"},
    "reference:specials-as-zero": {TAIL: "fail"},
    "reference:short-cache": {SEAMS: "fail"},
    "reference": {CROP: "pass", TAIL: "pass", SEAMS: "pass"},
}
_SWEEPS = {(CROP, "trace", "eager"), (CROP, "bitwise", "eager"), (TAIL, "trace", None), (TAIL, "grid", None)}
# Twelve seconds of speech, which is past Mimi's attention window of ten.
_SPEECH = Schedule((Request((5,) * 30, "speech"),))


def _plan(checks: Sequence[Check], options: Options) -> list[Task]:
    stream = [
        Task(check=check, method="values", dtype="float32", goal="replay", cases=msgspec.to_builtins([_SPEECH]))
        for check in checks
        if check.id == SEAMS
    ]
    every = plan(checks, replace(options, methods=("trace", "grid", "bitwise"), checks=()))
    tasks = [*(task for task in every if (task.check.id, task.method, task.path) in _SWEEPS), *stream]
    return [task for task in tasks if task.check.id in options.checks]


def _expectations() -> list[tuple[Target, Mapping[str, str]]]:
    """What can be shown on this machine. It says what cannot."""
    from ..engines.mimi import fetch_mimi

    try:
        targets = [(resolve(spec), verdicts) for spec, verdicts in _RELEASES.items()]
    except NoIndex as error:
        print(f"No package index: {words.plain(error)}.")
        print("Showing the built-in reference and its planted faults instead of real releases.\n")
        targets = [(resolve(spec), verdicts) for spec, verdicts in _OFFLINE.items()]
    try:
        fetch_mimi(lambda note: None)
        shown = {CROP, TAIL, SEAMS}
    except SeamproofError as error:
        print(f"No pretrained Mimi: {words.plain(error)}.")
        print("Leaving out the pretrained decoder's stream, and its audio.\n")
        shown = {CROP, TAIL}
    kept = ((target, {check: own[check] for check in own if check in shown}) for target, own in targets)
    return [(target, verdicts) for target, verdicts in kept if verdicts]


def _blocks(runs: Sequence[Run], folder: Path) -> Iterator[tuple[str, str, list[str]]]:
    for check in (CROP, TAIL):
        shown = ((run, f) for run in runs for r, f in run.findings() if r.check == check and f.named)
        if first := min(shown, key=lambda pair: pair[1].named.rank if pair[1].named else [], default=None):
            run, finding = first
            lines = [*words.witness_lines(finding.named or finding), f"shrunk to {finding.detail[0]}"]
            lines.append(f"replay: {words.replay_command(finding, folder)}")
            yield "FAIL", finding_title(run, check, finding), lines
    # The newest release's finding comes last.
    for run in reversed(runs):
        for result in (result for result in run.results if result.check == SEAMS):
            for finding in result.findings:
                takes = folder / (finding.folder or "")
                lines = [*words.witness_lines(finding), words.conditions(result)]
                lines += [f"hear the stream:          {takes / 'actual.wav'}"]
                lines += [f"and the one-shot decode:  {takes / 'expected.wav'}"]
                yield "FAIL", finding_title(run, SEAMS, finding), lines
            if result.verdict == "pass":
                yield "PASS", f"{SEAMS}  ({run.target.label})", [f"the same speech: {words.conditions(result)}"]
        for reason in dict.fromkeys(result.reason for result in run.results if result.reason):
            yield "ERROR", run.target.label, [reason]


def _show(runs: Sequence[Run], folder: Path) -> None:
    console = make_console()
    rows = [[name.check, name.how, *map(words.cell, results)] for name, results in words.matrix(runs)]
    print_table(console, [["check", "method", *(run.target.label for run in runs)], *rows])
    for block in _blocks(runs, folder):
        print_block(console, *block)


def demo(out: o.Out = None, jobs: o.Jobs = None) -> int:
    expectations = _expectations()
    options = Options(weights=("personaplex=pretrained",), device="cpu")
    with run_folder(out, "demo") as folder:
        with showing_progress() as progress:
            resources = Resources(scratch=folder.scratch, jobs=jobs or 2, progress=progress)
            runs = [
                run_target(target, replace(options, checks=tuple(verdicts)), resources, _plan, digests=False)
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
