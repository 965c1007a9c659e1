"""The whole 823,296-case grid beside two references, and the other speed goals: `make bench`.

The baseline is the usual way to test a crop: build codes, decode with a fake that carries values, decode the request
alone, and compare. The limit is the bare cost of calling the crop. Both run on one thread, on a sample of the grid.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from seamproof.harness.loading.source import Source
from seamproof.harness.models.qwen3_omni_calls import CODEBOOKS, GEOMETRY, load
from seamproof.harness.rigs.crop import Mount
from seamproof.harness.running.environment import describe_environment
from seamproof.harness.targets.resolve import resolve
from seamproof.sweeps.grids import crop_grid

GREEN, RED = "vllm-omni==0.30.0", "vllm-omni==0.28.0"
CROP = ("-c", "qwen3-omni/crop")


def command(*arguments):
    """Wall seconds, the peak memory of any one process in MB, and what was printed."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        program = Path(sys.executable).with_name("seamproof")
        process = subprocess.Popen([program, *arguments], cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            raise SystemExit(f"seamproof {' '.join(arguments)} could not run")
        output.seek(0)
        return seconds, usage.ru_maxrss / 1024, output.read()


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


def main():
    torch.set_num_threads(1)
    resolve(RED)
    qwen = load(Source(resolve(GREEN), native=False))
    with torch.inference_mode():
        baseline, limit = baseline_rate(qwen), limit_rate(qwen)
    seconds, _, output = command("check", GREEN, *CROP, "-m", "grid", "--json")
    (grid,) = json.loads(output)["results"]
    whole, inner = grid["cases"] / seconds, grid["cases"] / grid["seconds"]
    rows = [
        ("Baseline, one thread", f"{baseline:,.0f} cases/s", ""),
        ("Limit: calling the crop, one thread", f"{limit:,.0f} calls/s", ""),
        (
            f"Grid, whole command, {grid['cases']:,} cases",
            f"{seconds:.1f} s, {whole / baseline:.0f}× the baseline",
            "25×",
        ),
        ("Grid, inner loop, each core", f"{inner:,.0f} cases/s, {inner / limit:.0%} of the limit", "50%"),
        (
            "Grid on 0.28.0, where most cases fail",
            "{:.1f} s, {:.0f} MB".format(*command("check", RED, *CROP, "-m", "grid")),
            "",
        ),
        ("`--help`, median of 9", f"{statistics.median(command('--help')[0] for _ in range(9)):.2f} s", "0.3 s"),
        ("`qwen3-omni/crop`, quick", f"{command('check', GREEN, *CROP)[0]:.1f} s", "10 s"),
        ("`higgs-audio-v3/tail`, quick", f"{command('check', GREEN, '-c', 'higgs-audio-v3/tail')[0]:.1f} s", "10 s"),
        ("Proof of 0.30.0", f"{command('check', GREEN, *CROP, '-m', 'proof')[0]:.1f} s", "20 s"),
        ("Refutation of 0.28.0", f"{command('check', RED, *CROP, '-m', 'proof')[0]:.1f} s", "20 s"),
        ("`demo`", "{:.1f} s, {:.0f} MB".format(*command("demo")), "60 s"),
    ]
    for examples in (500, 5000):
        taken = command("check", RED, "-c", "higgs-audio-v3/tail", "-m", "trace", "--examples", str(examples))
        rows.append(
            (f"Tail trace on 0.28.0, {examples:,} cases, most failing", "{:.1f} s, {:.0f} MB".format(*taken), "")
        )
    environment = describe_environment()
    print(f"{environment['cpu']}; torch {environment['packages']['torch']}. Memory is that of the largest process.\n")
    print("| What | Measured | Goal |\n|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
