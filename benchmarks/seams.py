"""What the method `values` costs beside the engine that it checks, on pretrained Mimi: `python benchmarks/seams.py`.

The engine is the reference's, which passes. Each row is measured in a process of its own, in processor seconds.
"""

import gc
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import msgspec
import torch

from seamproof.harness.engines import reference
from seamproof.harness.engines.mimi import fetch_mimi
from seamproof.harness.loading.source import Source
from seamproof.harness.registry import CHECKS
from seamproof.harness.running.execute import Attempt
from seamproof.harness.running.plan import plan
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Request, Schedule
from seamproof.reports.model import Options


def check(frames):
    """Seconds in the engine's `step`, seconds in all, and the peak MB. With `frames`, of one request that long."""
    gc.set_threshold(100_000)
    torch.set_num_threads(1)
    options = Options(checks=("personaplex/seams",), weights=("pretrained",))
    source, inside = Source(resolve("reference"), native=False), []
    engine = source.module("stateful").Engine

    def timed(self, pieces, step=engine.step):
        started = time.process_time()
        audio = step(self, pieces)
        inside.append(time.process_time() - started)
        return audio

    engine.step = timed
    (task,) = plan([each for each in CHECKS if "vllm-omni" in each.engines], options)
    if frames:
        case = msgspec.to_builtins(Schedule((Request((5,) * (frames // 5), "speech"),)))
        task = msgspec.structs.replace(task, goal="replay", cases=[case])
    with tempfile.TemporaryDirectory() as scratch:
        attempt = Attempt(task, source, options, torch.device("cpu"), id)
        started = time.process_time()
        result = attempt.run(lambda _: reference.seams, Path(scratch)).result
    assert result.verdict == "pass", result.reason
    return sum(inside), time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    fetch_mimi(lambda note: None)
    print("| Pretrained Mimi | In the engine | The whole check | Peak memory |\n|---|---|---|---|")
    fresh = partial(ProcessPoolExecutor, 1, get_context("spawn"))
    for name, frames in (("`quick`", 0), ("One request of 100 frames", 100), ("One request of 1,000 frames", 1000)):
        with fresh() as process:
            engine, whole, megabytes = process.submit(check, frames).result()
        print(f"| {name} | {engine:.1f} s | {whole:.1f} s, {whole / engine:.2f}× | {megabytes:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
