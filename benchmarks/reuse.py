"""What reuse saves on a copy of vllm-omni 0.30.0, and whether it ever hides a fault: `python benchmarks/reuse.py`.

Times are processor seconds, of the command and its workers, since those do not depend on what else the machine runs.
"""

import argparse
import ast
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

from seamproof.harness.editing.operators import functions, mutations
from seamproof.harness.targets.resolve import resolve

PROCESSORS = "model_executor/stage_input_processors"
UNRELATED, FISH = "entrypoints/openai/api_server.py", f"{PROCESSORS}/fish_speech.py"
STAGE = "model_executor/models/audio8_tts/audio8_tts_codec_decoder.py"
DEPLOY = "deploy/voxtral_tts.yaml"
CHECKS = ("audio8-tts/crop", "higgs-audio-v3/tail", "voxtral-tts/crop")
FEW = [*(f"--check={check}" for check in CHECKS), "--method=trace", "--examples=5"]
MUTATED = {
    f"{PROCESSORS}/higgs_audio_v3.py": "async_chunk",
    "model_executor/models/voxtral_tts/voxtral_tts.py": "forward",
    STAGE: "forward",
}


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seamproof(*arguments):
    """The processor seconds, the exit status and the last target's results."""
    before = processor_seconds()
    program = Path(sys.executable).with_name("seamproof")
    done = subprocess.run([program, *map(str, arguments), "--json"], capture_output=True, check=False)
    if not done.stdout:
        raise SystemExit(done.stderr.decode())
    return processor_seconds() - before, done.returncode, json.loads(done.stdout)["results"]


def verdicts(results):
    """All of each result, but for how long it took and where it came from."""
    return [
        {**each, "seconds": 0, "reused": None, "findings": list(map(finding, each["findings"]))} for each in results
    ]


def finding(document):
    """Its saved case names the target, and so is another file for another tree."""
    return {**document, "files": {name: each for name, each in document["files"].items() if not name.endswith(".json")}}


def reused(results):
    return f"{sum(bool(each['reused']) for each in results)} of {len(results)}"


@contextmanager
def changed(package, name, change):
    """`change` takes the file's text, or None, and gives the same. A file keeps its time of modification."""
    file = package / name
    text, status = (file.read_text(), file.stat()) if file.exists() else (None, None)

    def put(content):
        if content is None:
            file.unlink()
            return
        file.parent.mkdir(exist_ok=True)
        file.write_text(content)
        if status:
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    put(new := change(text))
    assert new != text, f"the change to {name} changes nothing"
    yield
    put(text)
    with suppress(OSError):
        file.parent.rmdir()


def commented(text):
    return f"{text}# A comment.\n"


def speed(base, tree, jobs):
    full, status, results = seamproof("check", base, "--out", "full", *jobs)
    print("| All of 0.30.0, quick | Processor time | Of the full run | Results reused | Goal |\n|---|---|---|---|---|")
    print(f"| `check` | {full:.0f} s | | | |", flush=True)
    for what, file, command, goal in (
        ("`check --reuse`, an unrelated change", UNRELATED, ["check", tree, "--reuse", "full"], "0.1"),
        ("`compare --reuse`, an unrelated change", UNRELATED, ["compare", base, tree, "--reuse", "full"], ""),
        ("`compare`, an unrelated change", UNRELATED, ["compare", base, tree], "1.2"),
        ("`check --reuse`, a change to Fish's producer", FISH, ["check", tree, "--reuse", "full"], ""),
    ):
        with changed(tree / "vllm_omni", file, commented):
            seconds, again, found = seamproof(*command, *jobs)
        print(f"| {what} | {seconds:.1f} s | {seconds / full:.3f} | {reused(found)} | {goal} |", flush=True)
        assert (again, verdicts(found)) == (status, verdicts(results)) if command[0] == "check" else again == 0, what


def mutant(part_of_name, chooser):
    def change(text):
        found = [node for name, node in functions(ast.parse(text)).items() if part_of_name in name]
        node = max(found, key=lambda each: each.end_lineno - each.lineno)
        code = chooser.choice(list(mutations(node, range(node.lineno, node.end_lineno + 1)))).code
        lines, first = text.splitlines(), min(each.lineno for each in (node, *node.decorator_list))
        lines[first - 1 : node.end_lineno] = textwrap.indent(code, " " * node.col_offset).splitlines()
        return "\n".join(lines) + "\n"

    return change


def edits(package, mutants):
    chooser, deploy, files = random.Random(0), (package / DEPLOY).read_text(), list(MUTATED)
    smaller = deploy.replace("codec_chunk_frames: 25", "codec_chunk_frames: 15")
    yield "A deploy file changed, at the same size", DEPLOY, lambda text: smaller
    yield "A deploy file added", DEPLOY.replace(".yaml", "_small.yaml"), lambda text: smaller
    yield "A deploy file removed", DEPLOY, lambda text: None
    yield "A module changed, at the same size", files[0], lambda text: text.replace(" - ", " + ")
    yield "A package added in a module's place", files[1].replace(".py", "/__init__.py"), lambda text: "\n"
    yield "A module removed", STAGE, lambda text: None
    for number in range(mutants):
        file = files[number % len(files)]
        yield f"A mutant of {Path(file).name}", file, mutant(MUTATED[file], chooser)


def faults(base, tree, jobs, mutants):
    _, _, unchanged = seamproof("check", base, *FEW, "--out", "few", *jobs)
    print("| Change | Results that it altered | Results reused | Equal to a fresh run |\n|---|---|---|---|")
    hidden = 0
    for what, file, change in edits(tree / "vllm_omni", mutants):
        with changed(tree / "vllm_omni", file, change):
            _, status, fresh = seamproof("check", tree, *FEW, *jobs)
            _, again, found = seamproof("check", tree, *FEW, "--reuse", "few", *jobs)
        altered = sum(a != b for a, b in zip(verdicts(unchanged), verdicts(fresh), strict=True))
        hidden += not (equal := (again, verdicts(found)) == (status, verdicts(fresh)))
        print(f"| {what} | {altered} | {reused(found)} | {'yes' if equal else 'NO'} |", flush=True)
    if hidden:
        raise SystemExit(f"reuse changed the results of {hidden} runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=["speed", "faults"])
    parser.add_argument("--mutants", type=int, default=10)
    parser.add_argument("--jobs", default="1")
    options = parser.parse_args()
    release, jobs = Path(resolve("vllm-omni==0.30.0").location), ["--jobs", options.jobs]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        base, tree = (shutil.copytree(release, Path(name, release.name)).parent for name in ("base", "changed"))
        if options.table != "faults":
            speed(base, tree, jobs)
            print()
        if options.table != "speed":
            faults(base, tree, jobs, options.mutants)


if __name__ == "__main__":
    main()
