"""What checking the real engine costs, with its environment cached: `python benchmarks/engine.py`."""

import argparse
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from grid import command, cost, family

from seamproof.harness.engines.vllm_omni.environment import environment_for
from seamproof.harness.targets.resolve import resolve

RELEASE, MODEL = "vllm-omni==0.32.0rc1", ("-c", "qwen3-tts")
CHECKS = ("-c", "qwen3-tts/seams", "-c", "qwen3-tts/stream")
UNRELATED = "entrypoints/cli/main.py"


def note_engine_threads(seconds, stop):
    """An engine names its process. Its first thread is the one that steps it, and all the others are its own."""
    while not stop.wait(0.2):
        for process in family("self"):
            with suppress(OSError):
                if (process / "cmdline").read_bytes().startswith(b"VLLM::"):
                    for thread in (each for each in (process / "task").iterdir() if each.name != process.name):
                        seconds[thread] = int((thread / "schedstat").read_text().split()[0]) / 1e9


def model_rows():
    with tempfile.TemporaryDirectory() as folder:
        package = Path(shutil.copytree(resolve(RELEASE).location, Path(folder, "tree", "vllm_omni")))
        tree, run = str(package.parent), str(Path(folder, "run"))
        yield "`qwen3-tts`, quick", cost("check", tree, *MODEL, "--out", run), "60 s"
        with (package / UNRELATED).open("a") as file:
            file.write("# An unrelated change.\n")
        yield "The same with `--reuse`, after an unrelated change", cost("check", tree, *MODEL, "--reuse", run), "5 s"


def overhead_rows():
    threads, stop = {}, threading.Event()
    threading.Thread(target=note_engine_threads, args=(threads, stop)).start()
    seconds = command("check", RELEASE, *CHECKS, "--jobs", "1")[0]
    stop.set()
    engine = sum(threads.values())
    yield "Its `seams` and `stream`, one job", f"{seconds:.1f} s, {seconds / engine:.2f}× the engine's threads", "1.5×"


def release_rows():
    yield "All of 0.32.0rc1, quick", cost("check", RELEASE), "720 s, 6 GB"
    yield "All of 0.32.0rc1, ci", cost("check", RELEASE, "--profile", "ci"), "2,700 s, 6 GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true", help="time a whole release too, which takes over an hour")
    environment_for(Path(resolve(RELEASE).location).parent, print)
    print("| What | Measured | Goal |\n|---|---|---|")
    for rows in (model_rows, overhead_rows, *[release_rows] * parser.parse_args().release):
        for row in rows():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
