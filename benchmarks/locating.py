"""What locating adds to a run: `python benchmarks/locating.py`.

Each row is one worker's life, in a process of its own: it imports torch and the target, and runs a check's tasks.
Times are processor seconds, with those of the forks that locate, since they do not depend on what else is running.
"""

import gc
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

GOAL = 0.25
RED, GREEN = "vllm-omni==0.28.0", "vllm-omni==0.30.0"
# A target, a check, and the methods, where they are not all of those in the profile `quick`.
ROWS = [
    (GREEN, "fish-speech/crop", ()),
    (GREEN, "higgs-audio-v3/tail", ()),
    (GREEN, "qwen3-omni/offline", ()),
    (RED, "qwen3-omni/crop", ("trace",)),
    (RED, "qwen3-omni/crop", ("proof",)),
    ("reference:stale-slot", "personaplex/seams", ()),
    (GREEN, "audio8-tts/crop", ("trace",)),
]


def processor_seconds():
    return sum(os.times()[:4])


def measure(spec, check, methods):
    """The findings, the seconds in all, and the seconds of locating."""
    gc.set_threshold(100_000)
    # A worker's log is not shown either.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    import torch

    from seamproof.harness.graphs import capture
    from seamproof.harness.loading.source import Source
    from seamproof.harness.running import execute, worker
    from seamproof.harness.running.plan import plan
    from seamproof.harness.running.run import builtin_checks
    from seamproof.harness.targets.resolve import resolve
    from seamproof.reports.model import Options

    torch.set_num_threads(1)
    capture.install()
    spent, locate = [], execute.locate

    def timed(*arguments):
        before = processor_seconds()
        places = locate(*arguments)
        spent.append(processor_seconds() - before)
        return places

    execute.locate = timed
    target, options = resolve(spec), Options(checks=(check,), methods=methods, device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        source = Source(target, native=False)
        attempts = (
            execute.Attempt(task, source, options, torch.device("cpu"), id)
            for task in plan(builtin_checks(target), options)
        )
        results = [each.run(worker._builtin, Path(scratch)).result for each in attempts]
    if problems := [result.reason for result in results if result.unfinished]:
        raise SystemExit(problems[0])
    return len({each.id for result in results for each in result.findings}), processor_seconds(), sum(spent)


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Run | Findings | Without locating | Locating | Adds | Goal |\n|---|---|---|---|---|---|")
    missed = False
    for spec, check, methods in ROWS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            findings, whole, locating = process.submit(measure, spec, check, methods).result()
        share, goal = locating / (whole - locating), GOAL if findings else 0
        missed |= share > goal
        name = " ".join([spec, "-c", check, *(f"-m {method}" for method in methods)])
        times = f"{whole - locating:.1f} s | {locating:.1f} s"
        print(f"| `{name}` | {findings} | {times} | {share:.0%} | {goal:.0%} |", flush=True)
    raise SystemExit("locating costs more than its goal" if missed else 0)


if __name__ == "__main__":
    main()
