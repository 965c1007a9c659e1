"""Running the real command, and making targets to run it on."""

import ast
import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

import forked
from seamproof.harness.cli import app
from seamproof.harness.registry import CHECKS
from seamproof.harness.running.messages import Mutant, Task
from seamproof.harness.running.plan import plan
from seamproof.harness.running.process import worker_variables
from seamproof.harness.running.run import Resources, builtin_checks
from seamproof.harness.targets.resolve import resolve
from seamproof.reports.model import Finding, Options, Result, Run, Target, finding_id

ROOT = Path(__file__).parent.parent
SEAMPROOF = str(Path(sys.executable).with_name("seamproof"))
# Locating takes a second for each failing sweep, and decides no verdict. A forked worker does it only if this is set.
LOCATES = "PYTEST_LOCATES"

CROP, GRAPH, TAIL = "qwen3-omni/crop", "qwen3-omni/graph", "higgs-audio-v3/tail"
CODE2WAV = "model_executor/models/qwen3_omni/qwen3_omni_code2wav.py"
PACKER = "model_executor/models/qwen3_omni/qwen3_omni.py"
WRAPPER = "model_executor/models/qwen3_tts/cuda_graph_decoder_wrapper.py"
HIGGS = "model_executor/stage_input_processors/higgs_audio_v3.py"


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @cached_property
    def document(self):
        return json.loads(self.out)

    def results(self, **wanted):
        return [r for r in self.document["results"] if all(r[key] == value for key, value in wanted.items())]

    def result(self, **wanted):
        (only,) = self.results(**wanted)
        return only


def _variables():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


# Tests run side by side, and threads that spin while they wait for a core are many times slower than one.
os.environ["OMP_NUM_THREADS"] = "1"
# torch would set it on an import that only some tests make.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{tempfile.gettempdir()}/torchinductor_tests")
_USUAL_VARIABLES = _variables()


@cache
def _forking():
    """The address of forking.py, and what must live as long as it does."""
    folder = tempfile.TemporaryDirectory()
    address, program = f"{folder.name}/socket", Path(folder.name, "seamproof")
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{forked.__file__}" "{address}" "$@"\n')
    program.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        words = [sys.executable, ROOT / "tests" / "forking.py", str(listener.fileno())]
        server = subprocess.Popen(words, env=worker_variables(), stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    return address, folder, server


def with_seamproof(**variables):
    """The variables of a script whose `seamproof` runs in a fork, and whose other programs are this environment's."""
    folders = Path(_forking()[0]).parent, Path(SEAMPROOF).parent, os.environ["PATH"]
    return {**os.environ, "PATH": os.pathsep.join(map(str, folders)), **variables}


def _in_a_fork(function, *arguments):
    with open(os.devnull) as nothing, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        status = forked.call(_forking()[0], [each.fileno() for each in (nothing, out, err)], function, *arguments)
        out.seek(0)
        err.seek(0)
        return Finished(status, out.read(), err.read())


def command(folder, words):
    os.chdir(folder)
    sys.argv = words
    app.main()


def save_answers(target, options, tasks, scratch, file):
    with Resources(scratch=scratch, jobs=1).pool(target, options, 1) as pool:
        found = pool.run([replace(task, check=task.check or pool.ready().checks[0]) for task in tasks])
    Path(file).write_bytes(pickle.dumps(found))


def answers(target, options, tasks, scratch):
    """One worker serves all the tasks. One with no check is for an adapter file's first."""
    with tempfile.NamedTemporaryFile() as file:
        done = _in_a_fork("save_answers", target, options, tasks, scratch, file.name)
        assert done.status == 0, done.err
        return pickle.load(file)


def seamproof(*arguments, cwd, env=None, program=(SEAMPROOF,)):
    """Run the command. Whatever else happens, it must not show a traceback.

    Libraries read variables when they are imported. So with `env`, or any that has changed, it starts as for a user.
    """
    words = [*program, *map(str, arguments)]
    if env is None and program == (SEAMPROOF,) and _variables() == _USUAL_VARIABLES:
        done = _in_a_fork("command", cwd, words)
    else:
        ran = subprocess.run(words, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True)
        done = Finished(ran.returncode, ran.stdout, ran.stderr)
    assert "Traceback" not in done.out + done.err, done.err
    return done


def kinds(result):
    return {tuple(finding["kinds"]) for finding in result["findings"]}


class Checkout:
    """A private copy of a release to edit. Edits go by name, so no upstream line has to be quoted."""

    def __init__(self, root, version="0.30.0", engine="vllm-omni"):
        release = Path(resolve(f"{engine}=={version}").location)
        self.root, self.package = Path(root), Path(root, release.name)
        shutil.copytree(release, self.package, ignore=shutil.ignore_patterns("diffusion", "benchmarks", "assets"))
        if (release / "diffusion").is_dir():
            # It is large and no test edits it, but the registry of pipelines imports from it.
            (self.package / "diffusion").symlink_to(release / "diffusion")

    def append(self, file, code):
        with (self.package / file).open("a") as module:
            module.write("\n\n" + textwrap.dedent(code))
        return self

    def rename(self, names, within="."):
        """Change each of `names` wherever it stands in the code under `within`, or in that one file."""
        place = self.package / within
        for path in place.rglob("*.py") if place.is_dir() else [place]:
            text = path.read_text()
            if any(old in text for old in names):
                path.write_text(re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], text))
        return self

    def replace(self, file, function, code):
        """Put `code` in the place of the function or method called `function`."""
        path = self.package / file
        lines = path.read_text().splitlines()
        (node,) = (
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.FunctionDef) and n.name == function
        )
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        lines[first - 1 : node.end_lineno] = textwrap.indent(textwrap.dedent(code), " " * node.col_offset).splitlines()
        path.write_text("\n".join(lines) + "\n")
        return self


def declare(root, project=None):
    """Give a tree the model that the manual declares."""
    blocks = dict(re.findall(r'title="(.+?)"\n(.*?)```', (ROOT / "docs/models.md").read_text(), re.DOTALL))
    (root / "vllm_omni").mkdir(exist_ok=True)
    (root / "tests").mkdir()
    (root / "tests/my_audex.py").write_text(blocks["my_audex.py"])
    (root / "pyproject.toml").write_text(project or blocks["models.toml"])
    return root


def verdicts_of_variants(target, check, method, module, function, variants, scratch):
    """Run one sweep with each of `variants` in the place of `function`, all in one worker."""
    options = Options(checks=(check,), methods=(method,), examples=40, device="cpu")
    task = replace(plan(CHECKS, options)[0], first_failure=True)
    if method == "grid":
        task = replace(task, part=14, parts=127)
    tasks = [
        replace(task, mutant=Mutant(name, module, function, textwrap.dedent(code))) for name, code in variants.items()
    ]
    found = answers(resolve(target), options, tasks, scratch)
    return {name: answer.result for name, answer in zip(variants, found, strict=True)}


def finding(kinds=("lost",), check=CROP, **fields):
    fields = {"summary": "a sample is missing", "case": {"frames": 1}, "digest": "d1", **fields}
    return Finding(id=finding_id(check, kinds), kinds=list(kinds), **fields)


def result(verdict="pass", *findings, check=CROP, method="trace", **fields):
    counts = {"cases": 10, "failed": len(findings)} if verdict in ("pass", "fail") else {"reason": "a reason"}
    return Result(check=check, method=method, verdict=verdict, findings=list(findings), **{**counts, **fields})


def a_run(*results, label="engine", **fields):
    target = Target(label=label, spec=label, kind="tree", sha256=label)
    return Run(**{"target": target, "environment": {}, "results": list(results), **fields})


def play(target, schedules, scratch, *, located=(), **options):
    """The result of each check of `schedules` on its own schedules alone. Only those of `located` go past a failure."""
    target = resolve(str(target))
    checks = {check.id: check for check in builtin_checks(target)}
    tasks = [
        Task(check=checks[check], method="values", dtype="float32", goal="replay", cases=to_builtins(own))
        for check, own in schedules.items()
    ]
    tasks = [replace(task, first_failure=task.check.id not in located) for task in tasks]
    found = answers(target, Options(device="cpu", **options), tasks, scratch)
    return {task.check.id: done.result for task, done in zip(tasks, found, strict=True)}
