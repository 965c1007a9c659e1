"""Write the pages in reports/published/gpu/: `make gpu-evidence`.

Each part writes its own page as soon as it ends, with whatever finished, so a part that errs takes nothing with it.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree

from evidence import GREEN, PUBLISHED, RED, mixed_batches
from msgspec.structs import replace

from seamproof.harness.checks import DECODING
from seamproof.harness.registry import CHECKS
from seamproof.harness.running.environment import usable_cores
from seamproof.reports import markdown, words
from seamproof.reports.files import write_atomically
from seamproof.reports.model import ReportError
from seamproof.reports.store import load_run

ROOT = Path(__file__).parent.parent
FOUNDING = ("qwen3-omni/crop", "qwen3-omni/graph", "higgs-audio-v3/tail")
PERSONAPLEX = "personaplex/seams"
# Each model that takes pretrained weights, and its folder under --weights.
_OWN_FOLDERS = "qwen3-omni qwen3-tts breeze-tts-2 higgs-audio-v2 higgs-audio-v3 audex mimo-audio voxtral-tts mimi"
FOLDERS = {model: model for model in _OWN_FOLDERS.split()} | {"personaplex": "mimi"}
CORES_A_PART = 4


def call(command, folder, options):
    """Run a command in `folder`, with its output in a log there. At the time limit it is told to save what it has."""
    with (
        (folder / "log.txt").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            process.wait(options.deadline and options.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            process.wait()
    return process.returncode, (folder / "log.txt").read_text().strip().rpartition("\n")[2]


def tests(folder, options):
    marker = "not cuda" if options.device == "cpu" else "cuda"
    file = ROOT / "tests/harness/test_cuda.py"
    command = [sys.executable, "-m", "pytest", file, "-m", marker, "-n", str(options.jobs), "--junitxml", "junit.xml"]
    status, last_line = call(command, folder, options)
    cases = list(ElementTree.parse(folder / "junit.xml").iter("testcase")) if (folder / "junit.xml").exists() else []
    # A test that was interrupted has no name.
    named = (case for case in cases if case.get("name"))
    rows = sorted([case.get("name"), next((child.tag for child in case), "passed")] for case in named)
    if not rows:
        return None, [last_line]
    lines = [f"`pytest tests/harness/test_cuda.py -m '{marker}'`", "", *markdown.table(["Test", "Outcome"], rows)]
    problems = [f"{name}: {outcome}" for name, outcome in rows if outcome != "passed"]
    return lines, problems or ([f"pytest stopped with status {status}"] if status else [])


def across_shapes(folder, options):
    """The TF32 control: how far a request in a batch is from its decode alone, before the fix and after it."""
    flags = ["--device", options.device, "--profile", options.profile]
    flags += ["--weights", options.folders.get("qwen3-omni", "seeded")]

    def measure(target):
        (own := folder / target).mkdir()
        status, last_line = call([sys.executable, ROOT / "scripts/across_shapes.py", target, *flags], own, options)
        log = (own / "log.txt").read_text().splitlines()
        title = [line for line in log if line.endswith(":") and " weights" in line]
        table = [line for line in log if line.startswith("|")]
        why = "the time limit came before its last row" if last_line == "KeyboardInterrupt" else last_line
        return table and [*title, "", *table, ""], [f"{target}: {why}"] if status else []

    with ThreadPoolExecutor(min(2, options.jobs)) as threads:
        lines, problems = (list(chain(*each)) for each in zip(*threads.map(measure, (RED, GREEN)), strict=True))
    about = "Twelve short requests, each batched beside 50 frames, against the same request decoded alone."
    return lines and [about, "", *lines], problems


def checked(target, ids, folder, options, arithmetic, jobs):
    """One target's run, or why there is none. A model is seeded unless --weights has a folder for it."""
    checks = [check for check in CHECKS if check.id in ids and target.partition("==")[0] in check.engines]
    methods = sorted({method.name for check in checks for method in check.methods} & set(DECODING))
    stored = {check.model: options.folders.get(FOLDERS.get(check.model)) for check in checks}
    weights = ["seeded", *(f"{model}={place}" for model, place in stored.items() if place)]
    command = [Path(sys.executable).with_name("seamproof"), "check", target, "--jobs", str(jobs)]
    for flag, values in (("-c", ids), ("-m", methods), ("--weights", weights), ("--arithmetic", [arithmetic])):
        command += [word for value in values for word in (flag, value)]
    for name in ("profile", "device", "examples"):
        command += [f"--{name}", str(getattr(options, name))]
    (own := folder / target).mkdir()
    _, last_line = call([*command, "--out", "run"], own, options)
    try:
        return load_run(own / "run")
    except ReportError:
        return f"{target}: {last_line}"


def decoding(targets, ids, folder, options, arithmetic="native"):
    """The real decoders of these checks. The targets run side by side, so that a time limit leaves some of each."""
    jobs = max(1, options.jobs // len(targets))
    with ThreadPoolExecutor(min(len(targets), options.jobs)) as threads:
        runs = list(threads.map(lambda target: checked(target, ids, folder, options, arithmetic, jobs), targets))
    lost, runs = [run for run in runs if isinstance(run, str)], [run for run in runs if not isinstance(run, str)]
    if not runs:
        return None, lost
    done = replace(runs[-1], earlier=runs[:-1])
    results = [(each.target.label, result) for each in done.targets for result in each.results]
    problems = lost + [f"{label}, {r.check} {r.how}: {r.reason}" for label, r in results if r.unfinished]
    if not any(result.cases for _, result in results):
        return None, problems or ["every check was skipped"]
    lines = markdown.results_table(done)
    if ids == FOUNDING:
        lines += mixed_batches(done)
    for each in done.targets:
        for result, finding in each.distinct_findings().values():
            title = f"{each.target.label}, {result.check} {result.how}: {', '.join(finding.kinds)} ({finding.id})"
            lines += markdown.fenced([title, *words.witness_lines(finding)])
    return [*lines, *chain.from_iterable(markdown.fenced(markdown.provenance(run)) for run in runs)], problems


def other_decoders():
    decoded = (c for c in CHECKS if "vllm-omni" in c.engines and any(m.name in DECODING for m in c.methods))
    return [check.id for check in decoded if check.id not in (*FOUNDING, PERSONAPLEX)]


PARTS = {
    "tests": ("Real graphs against emulated ones", tests),
    "founding-faults": ("The two founding faults", partial(decoding, [RED, GREEN], FOUNDING)),
    "tf32": ("The error across shapes, with TF32 on and off", across_shapes),
    "shape-free": (
        "The two founding faults in shape-free arithmetic",
        partial(decoding, [RED, GREEN], FOUNDING, arithmetic="shape-free"),
    ),
    "decoders": ("The other decoders", partial(decoding, [GREEN], other_decoders())),
    "vllm-omni-mimi": ("vllm-omni's streaming Mimi", partial(decoding, [GREEN], [PERSONAPLEX])),
    "sglang-omni-mimi": ("sglang-omni's streaming Mimi", partial(decoding, ["sglang-omni==0.1.9"], [PERSONAPLEX])),
    "moshi-mimi": ("moshi's streaming Mimi", partial(decoding, ["moshi==0.2.13"], ["mimi/seams"])),
}


def publish(name, options):
    """Run one part and write its page. Returns whether all of it finished."""
    title, build = PARTS[name]
    folder, started = Path(tempfile.mkdtemp(prefix=f"gpu-{name}-", dir=options.runs)).resolve(), time.monotonic()
    late = options.deadline and started >= options.deadline
    lines, problems = (None, ["the time limit came before it started"]) if late else build(folder, options)
    if lines:
        if problems:
            lines += ["## Did not finish, or did not pass", "", *(f"- {markdown.escape(p)}" for p in problems), ""]
        head = [f"# {title}, on {options.hardware}", "", f"Written by `make gpu-evidence PARTS={name}`.", ""]
        write_atomically(options.into / f"{name}.md", "\n".join([*head, *lines]))
    state = "not published" if not lines else "published in part" if problems else "published"
    summary = f"{name}: {state} after {time.monotonic() - started:.0f} s; its run and log are in {folder}"
    print(summary, *problems, sep="\n  ", flush=True)
    return not problems


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all of them by default")
    parser.add_argument("--weights", default="", help="a folder with a checkpoint's folder for each model")
    parser.add_argument("--into", type=Path, help="where the pages go")
    parser.add_argument("--runs", type=Path, default=ROOT / "seamproof-runs", help="where the runs and logs go")
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="then stop, and publish what finished")
    parser.add_argument("--device", default="cuda", help="cpu rehearses")
    parser.add_argument("--profile", default="release")
    parser.add_argument("--examples", type=int, default=40)
    parser.add_argument("--cores", type=int, default=usable_cores())
    options = parser.parse_args()
    options.deadline = options.time_limit and time.monotonic() + options.time_limit
    options.parts = list(dict.fromkeys(options.parts or PARTS))
    if unknown := set(options.parts) - set(PARTS):
        sys.exit(f"error: there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    places = {name: Path(options.weights, name).resolve() for name in FOLDERS.values() if options.weights}
    options.folders = {name: place for name, place in places.items() if place.is_dir()}
    if places and not options.folders:
        sys.exit(f"error: {options.weights} has none of the folders {', '.join(places)}")
    if options.device == "cpu" and not options.into:
        sys.exit("error: a rehearsal on the CPU is not published; pass --into DIR")
    options.into = options.into or PUBLISHED / "gpu"
    return options


def hardware(device):
    if device == "cpu":
        return "no GPU"
    import torch

    if not torch.cuda.is_available():
        sys.exit("error: torch finds no CUDA GPU; to rehearse without one, pass --device cpu --into DIR")
    return torch.cuda.get_device_name(device)


def main():
    options = read_options()
    # A shell's background job ignores Ctrl-C, and so would the commands that the time limit interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options.hardware = hardware(options.device)
    # One part seldom has work for more than a few cores, so several run side by side.
    at_once = max(1, min(len(options.parts), options.cores // CORES_A_PART))
    options.jobs = max(1, options.cores // at_once)
    for folder in (options.into, options.runs):
        folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(at_once) as threads:
        finished = list(threads.map(partial(publish, options=options), options.parts))
    sys.exit(0 if all(finished) else 1)


if __name__ == "__main__":
    main()
