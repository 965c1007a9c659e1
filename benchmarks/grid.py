"""The whole 823,296-case grid beside two references, and the other speed goals: `make bench`.

The baseline is the usual way to test a crop: build codes, decode with a fake that carries values, decode the request
alone, and compare. The limit is the bare cost of calling the crop. Both run on one thread, on a sample of the grid.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import torch

from seamproof.harness.core.crops.driver import Mount
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni.calls import CODEBOOKS, GEOMETRY, Qwen3Omni
from seamproof.harness.loading.source import Source
from seamproof.harness.running.environment import describe_environment
from seamproof.harness.targets.resolve import resolve
from seamproof.sweeps.grids import crop_grid

GREEN, RED = "vllm-omni==0.30.0", "vllm-omni==0.28.0"
CROP, TAIL = ("-c", "qwen3-omni/crop"), ("-c", "higgs-audio-v3/tail")


def family(pid):
    """The folders in /proc of a process and all its descendants."""
    yield (process := Path(f"/proc/{pid}"))
    with suppress(OSError):
        for child in [each for file in process.glob("task/*/children") for each in file.read_text().split()]:
            yield from family(child)


def resident_mb(pid):
    """With all its descendants. A page that they share, as forks do, counts once."""
    kilobytes = 0
    for process in family(pid):
        with suppress(OSError):
            kilobytes += sum(map(int, re.findall(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.M)))
    return kilobytes / 1024


def command(*arguments):
    """Wall seconds, the peak memory of all its processes in MB, and what was printed."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output, ThreadPoolExecutor() as threads:
        started = time.perf_counter()
        program = Path(sys.executable).with_name("seamproof")
        process = subprocess.Popen([program, *arguments], cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        ended, peak = threads.submit(process.wait), 0
        while not wait([ended], timeout=1).done:
            peak = max(peak, resident_mb(process.pid))
        seconds = time.perf_counter() - started
        if process.returncode not in (0, 1):
            raise SystemExit(f"seamproof {' '.join(arguments)} could not run")
        output.seek(0)
        return seconds, peak, output.read()


def median_seconds(repeats, *arguments):
    return statistics.median(command(*arguments)[0] for _ in range(repeats))


def cost(*arguments):
    return "{:.1f} s, {:,.0f} MB".format(*command(*arguments))


def sample(size):
    blocks = [block for sheet in crop_grid(GEOMETRY, graphs=True) for block in sheet.blocks()]
    chooser = random.Random(0)
    chosen = chooser.choices(blocks, [block.frames + 1 for block in blocks], k=size)
    return [(block, chooser.randint(0, block.frames)) for block in chosen]


def baseline_rate(qwen):
    trim = 0

    def fake(codes):
        audio = codes[:, :1].float().repeat_interleave(GEOMETRY.hop_samples, dim=-1)
        audio = audio * GEOMETRY.hop_samples + torch.arange(audio.shape[-1]) % GEOMETRY.hop_samples
        return audio[..., : audio.shape[-1] - trim]

    crop, cases = qwen.bind_crop(Mount(fake, GEOMETRY, None, torch.device("cpu"))), sample(4000)
    started = time.perf_counter()
    for block, context in cases:
        trim, lengths = block.geometry.trim_samples, [block.frames, block.companion_frames]
        codes = torch.zeros(2, CODEBOOKS, max(lengths), dtype=torch.long)
        for row, length in enumerate(lengths):
            codes[row, :, :length] = 1 + 100 * row + torch.arange(length)
        alone = crop(codes[:1, :, : block.frames], [context], lengths[:1])
        if not torch.equal(crop(codes, [context, 0], lengths)[0], alone[0]):
            raise SystemExit("the baseline disagrees with the grid")
    return len(cases) / (time.perf_counter() - started)


def limit_rate(qwen):
    codes, audio = torch.zeros(2, CODEBOOKS, 64), torch.zeros(2, 1, GEOMETRY.samples(64))
    decoder = qwen.decoder(Mount(lambda codes: audio, GEOMETRY, None, torch.device("cpu")))
    calls = [([c, 0], [b.frames * CODEBOOKS, b.companion_frames * CODEBOOKS]) for b, c in sample(200_000)]
    started = time.perf_counter()
    for contexts, counts in calls:
        decoder.chunked_decode_streaming(codes, contexts, counts)
    return len(calls) / (time.perf_counter() - started)


def grid_rows():
    torch.set_num_threads(1)
    qwen = Qwen3Omni(Source(resolve(GREEN), native=False))
    with torch.inference_mode():
        baseline, limit = baseline_rate(qwen), limit_rate(qwen)
    seconds, _, output = command("check", GREEN, *CROP, "-m", "grid", "--json")
    (grid,) = json.loads(output)["results"]
    whole, inner = grid["cases"] / seconds, grid["cases"] / grid["seconds"]
    yield "Baseline, one thread", f"{baseline:,.0f} cases/s", ""
    yield "Limit: calling the crop, one thread", f"{limit:,.0f} calls/s", ""
    yield f"Whole command, {grid['cases']:,} cases", f"{seconds:.1f} s, {whole / baseline:.0f}× the baseline", "25×"
    yield "Inner loop, each core", f"{inner:,.0f} cases/s, {inner / limit:.0%} of the limit", "50%"
    yield "Whole command on 0.28.0, where most cases fail", cost("check", RED, *CROP, "-m", "grid"), ""


def command_rows():
    yield "`--help`, median of 9", f"{median_seconds(9, '--help'):.2f} s", "0.3 s"
    for check in (CROP, TAIL):
        yield f"`{check[1]}`, quick, median of 3", f"{median_seconds(3, 'check', GREEN, *check):.1f} s", "10 s"
    yield "Proof of 0.30.0", cost("check", GREEN, *CROP, "-m", "proof"), "20 s"
    yield "Refutation of 0.28.0", cost("check", RED, *CROP, "-m", "proof"), "20 s"
    yield "`demo`", cost("demo"), ""
    for examples in (500, 5000):
        taken = cost("check", RED, *TAIL, "-m", "trace", "--examples", str(examples))
        yield f"Tail trace on 0.28.0, {examples:,} cases, most failing", taken, ""


def release_rows():
    yield "All of 0.30.0, quick", cost("check", GREEN), "120 s, 4 GB"
    yield "All of 0.30.0, ci", cost("check", GREEN, "--profile", "ci"), "900 s, 4 GB"


TABLES = {"grid": grid_rows, "commands": command_rows, "release": release_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=TABLES, help="repeatable; default: grid and commands")
    tables = parser.parse_args().table or ["grid", "commands"]
    for release in (RED, GREEN):
        resolve(release)
    environment = describe_environment()
    print(f"{environment['cpu']}; torch {environment['packages']['torch']}")
    for table in tables:
        print(f"\n| {table.capitalize()} | Measured | Goal |\n|---|---|---|")
        for row in TABLES[table]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
