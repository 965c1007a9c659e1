"""seamproof beside TorchStream on the same seven engines: `python benchmarks/peer/compare.py`.

Each checker runs with its defaults, as a command of its own, on the right engine and on the faulty one. Seconds are
processor time, and include starting Python and importing torch. TorchStream is installed in a temporary folder.
"""

import ast
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEER = "torchstream-lib==1.0.2", "opentelemetry-api==1.46.2", "colorama==0.4.6"
FAULTS = {
    "overlap": "Latents: a last chunk shorter than the overlap",
    "shared": "PCM bytes: state that requests share",
    "stereo": "Stereo: context cut from the flat audio",
    "foreign": "No torch module: too little lookahead",
    "windowed": "Windows: less context than promised",
    "noisy": "Noise: code 0 taken for padding",
    "delayed": "A delay pattern: the end marker decoded",
}
# By the exit statuses for the right engine and for the faulty one.
VERDICTS = {(0, 1): "found", (0, 0): "missed", (1, 1): "fails the right engine too"}


def glue_lines(file, kind):
    text = (HERE / file).read_text()
    own = (node for node in ast.parse(text).body if getattr(node, "name", None) in ("common", kind))
    return sum(bool(line.strip()) for node in own for line in ast.get_source_segment(text, node).splitlines())


def timed(command, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = {**os.environ, "PYTHONPATH": f"{folder}/peer", "PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(f"{command} could not check:\n{done.stdout}{done.stderr}")
    return done.returncode, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def cells(file, kind, commands, folder):
    statuses, seconds = zip(*(timed(command, folder) for command in commands), strict=True)
    verdict = VERDICTS.get(statuses, "fails the right engine only")
    return f"{verdict} | {glue_lines(file, kind)} | {seconds[0]:.1f}, {seconds[1]:.1f}"


def main():
    seamproof = [Path(sys.executable).with_name("seamproof"), "check", HERE / "for_seamproof.py", "--jobs", "1", "-c"]
    torchstream = [sys.executable, HERE / "for_torchstream.py"]
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", f"{folder}/peer"]
        subprocess.run([*pip, *PEER], check=True)
        print("| Engine and fault | seamproof | Lines | Seconds | TorchStream | Lines | Seconds |\n" + "|---" * 7 + "|")
        for kind, about in FAULTS.items():
            ours = cells("for_seamproof.py", kind, [[*seamproof, f"{kind}-{fault}"] for fault in "01"], folder)
            theirs = cells("for_torchstream.py", kind, [[*torchstream, kind, fault] for fault in "01"], folder)
            print(f"| {about} | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
