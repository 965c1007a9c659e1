"""Time and memory of `seamproof audio` on one-hour takes: `python benchmarks/audio.py`. Needs 1 GB in TMPDIR."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

RATE, MINUTES = 24_000, 60
GOAL_SECONDS, GOAL_MEGABYTES = 10, 1000


def minute(index):
    """A tone under noise, which FLAC packs about as well as speech."""
    tone = 6000 * np.sin(np.arange(60 * RATE) * (0.03 + index / 5000))
    return (tone + np.random.default_rng(index).normal(0, 200, 60 * RATE)).astype(np.int16)


# How each minute of the second take is made, and the kinds that the command must report.
EDITS = {
    "identical": (minute, []),
    "shift from the start": (lambda index: minute(index)[555 * (index == 0) :], ["shifted"]),
    "gap in the last minute": (lambda index: minute(index)[960 * (index == MINUTES - 1) :], ["lost"]),
    "a gap every minute": (lambda index: minute(index)[:-960], ["lost"]),
    "every sample differs": (lambda index: minute(index) ^ 1, ["wrong-value"]),
}


def write(path, make):
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for index in range(MINUTES):
            file.write(make(index))


def measure(expected, actual):
    command = [Path(sys.executable).with_name("seamproof"), "audio", expected, actual, "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, cwd=expected.parent, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        (result,) = json.loads(process.stdout.read())["results"]
        *_, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    kinds = [kind for finding in result["findings"] for kind in finding["kinds"]]
    return kinds, time.monotonic() - started, usage.ru_utime + usage.ru_stime, megabytes


def main():
    met = True
    print("| Takes | Difference | Wall, s | CPU, s | Peak, MB |\n|---|---|---|---|---|")
    for suffix in ("wav", "flac"):
        with tempfile.TemporaryDirectory() as folder:
            expected, actual = Path(folder, f"a.{suffix}"), Path(folder, f"b.{suffix}")
            write(expected, minute)
            for name, (make, wanted) in EDITS.items():
                write(actual, make)
                kinds, wall, cpu, megabytes = measure(expected, actual)
                if kinds != wanted:
                    sys.exit(f"{name}: found {kinds}, expected {wanted}")
                print(f"| {suffix.upper()} | {name} | {wall:.1f} | {cpu:.1f} | {megabytes:.0f} |", flush=True)
                met &= cpu < GOAL_SECONDS and megabytes < GOAL_MEGABYTES
    print(f"The goal of {GOAL_SECONDS} CPU-seconds and {GOAL_MEGABYTES} MB was {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
