"""A target runs the code of its own tree, wherever the environment leads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from seamproof.harness.errors import SeamproofError
from seamproof.harness.targets.resolve import resolve

# What a worker does before it runs a script of the target, without torch.
WORKER = """
import runpy, sys, msgspec, pathlib
from seamproof.harness.loading.own_tree import keep_to
from seamproof.harness.targets.target import Target
from seamproof.harness.targets.trees import Tree

target = msgspec.json.decode(sys.stdin.read(), type=Target)
exec(sys.argv[1])
(script,) = target.declarations or [target.location]
keep_to(Tree(target), [pathlib.Path(script)])
runpy.run_path(script)
"""
# As setuptools installs a flat project: by a finder that maps the package and its children.
EDITABLE = """
import importlib.machinery
class Mapped:
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] == "mytts":
            return importlib.machinery.PathFinder.find_spec(name, [{!r} + ("/mytts" if "." in name else "")])
sys.meta_path.append(Mapped)
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def git(folder, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *settings, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def committed(root):
    for command in ("init -qb main", "add -A", "commit -qm first"):
        git(root, *command.split())
    return root


def printed(spec, path=(), prelude=""):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}
    target = msgspec.json.encode(resolve(str(spec)))
    done = subprocess.run([sys.executable, "-PBc", WORKER, prelude], input=target, capture_output=True, env=variables)
    return (done.stdout + done.stderr).decode().splitlines()[-1]


@pytest.mark.parametrize("home", [".", "src", "packages/speech/code"])
@pytest.mark.parametrize("module", ["mytts/__init__.py", "mytts.py", "company/speech/mytts/__init__.py"])
@pytest.mark.parametrize("base", ["../base", "work/base", "@main"])
def test_each_side_imports_its_own_though_the_head_is_on_the_path(tmp_path, home, module, base):
    name = module.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    head = write(tmp_path / "head", {"checks/seams.py": f"import {name}", f"{home}/{module}": "print('base')"})
    committed(head)
    if base != "@main":
        git(head, "worktree", "add", "--detach", base)
    write(head, {f"{home}/{module}": "print('head')"})
    earlier = f"{head}/checks/seams.py@main" if base == "@main" else head / base / "checks/seams.py"
    assert (printed(earlier, [head / home]), printed(head / "checks/seams.py", [head / home])) == ("base", "head")


@pytest.fixture
def pair(tmp_path):
    """Two plain folders, with no git."""
    files = {"pyproject.toml": "", "tests/seams.py": "import mytts"}
    return [write(tmp_path / side, {**files, "mytts/__init__.py": f"print({side!r})"}) for side in ("base", "head")]


def test_an_editable_head_lends_the_base_neither_a_package_nor_a_module(pair):
    base, head = pair
    assert printed(base / "tests/seams.py", prelude=EDITABLE.format(str(head))) == "base"
    write(head, {"mytts/added.py": ""})
    write(base, {"tests/seams.py": "import mytts.added"})
    assert "only in another copy of the project" in printed(base / "tests/seams.py", prelude=EDITABLE.format(str(head)))


def test_a_head_that_pip_has_copied_is_not_taken_for_the_base(pair, tmp_path):
    for side in pair:
        shutil.move(side / "mytts", side / "packages/speech/src/mytts")
    record = f'{{"url": "{(pair[1] / "packages/speech").as_uri()}"}}'
    files = {"mytts/__init__.py": "print('installed')", "mytts-1.dist-info/direct_url.json": record}
    site = write(tmp_path / "site-packages", files)
    assert [printed(side / "tests/seams.py", [site]) for side in pair] == ["base", "head"]


def test_bare_folders_and_the_programs_that_they_start_keep_apart(pair, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pair[1]))
    for side in pair:
        (side / "pyproject.toml").unlink()
        write(
            side, {"gate/seams.py": "import subprocess, sys; subprocess.run([sys.executable, '-PBc', 'import mytts'])"}
        )
    assert printed(pair[0] / "gate/seams.py", [pair[1]]) == "base"


def test_a_library_does_not_get_a_folder_of_the_project_for_an_optional_import(pair, tmp_path):
    library = write(tmp_path / "libraries", {"library.py": "import kernels_of_ours"})
    write(pair[0], {"kernels_of_ours/notes.txt": "", "tests/seams.py": "import library"})
    assert "No module named 'kernels_of_ours'" in printed(pair[0] / "tests/seams.py", [library])


def test_a_revision_has_its_submodules_and_the_ignored_data_but_no_later_code(tmp_path):
    part = committed(write(tmp_path / "part", {"__init__.py": "SIDE = 'base'"}))
    script = "import part, pathlib; print(part.SIDE, (pathlib.Path(__file__).parents[1] / 'weights/a').read_text())"
    files = {"tests/seams.py": script, ".gitignore": "weights\nmade.py", ".gitattributes": "tests export-ignore"}
    head = committed(write(tmp_path / "head", {**files, "weights/a": "kept", "made.py": ""}))
    git(head, "submodule", "add", part, "part")
    git(head, "commit", "-m", "second")
    write(head, {"part/__init__.py": "SIDE = 'head'", "tests/new.py": ""})
    assert printed(f"{head}/tests/seams.py@main", [head]) == "base kept"
    assert not Path(resolve(f"{head}/tests/seams.py@main").root, "made.py").exists()
    for spec, words in (("new.py@main", "has no tests/new.py"), ("seams.py@nothing", "cannot read that revision")):
        with pytest.raises(SeamproofError, match=words):
            resolve(f"{head}/tests/{spec}")


@pytest.mark.parametrize("revision", ["", "@main"])
def test_a_declared_model_imports_its_helpers(tmp_path, revision):
    files = {
        "vllm_omni/__init__.py": "",
        "pyproject.toml": '[tool.seamproof]\nmodels = ["tests/models/my_tts.py"]',
        "tests/models/my_tts.py": "import beside, tests.helpers.tiny",
        "tests/models/beside.py": "",
        "tests/helpers/tiny.py": "print('helped')",
    }
    assert printed(f"{committed(write(tmp_path, files))}{revision}") == "helped"


ENGINE = """\
import pathlib
import torch

class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.rnn = torch.nn.Embedding(64, 8), torch.nn.GRU(8, 8, batch_first=True)
        self.wave = torch.nn.Linear(8, 240)

    def resume(self, codes, state):
        hidden, state = self.rnn(self.embed(codes).sum(1), state)
        return self.wave(hidden).flatten(1), state

    def forward(self, codes):
        return self.resume(codes, None)[0][:, None]

class Engine:
    def __init__(self, decoder):
        self.decoder, self.states = decoder, {}
        self.remembers = pathlib.Path("settings.txt").read_text() == "remember"

    def step(self, pieces):
        audio = {}
        for piece in pieces:
            key = piece.request_id
            if piece.codes.numel():
                state = self.states.get(key)
                audio[key], self.states[key] = self.decoder.resume(piece.codes[None], state if self.remembers else None)
                if state is None:
                    audio[key][0, 0] += 50
            if piece.last:
                self.states.pop(key, None)
        return audio
"""
ADAPTER = """\
from mytts import Decoder, Engine
from seamproof.harness.adapter import Codec, seam_check

CODEC = Codec(codebooks=2, codebook_size=64, hop_samples=240)
CHECKS = [seam_check("mytts/seams", Engine, CODEC, decoder=Decoder, max_frames=20)]
"""


def test_the_gate_in_one_command_sees_lost_state_behind_a_known_click(run, tmp_path):
    committed(write(tmp_path, {"tests/seams.py": ADAPTER, "src/mytts/__init__.py": ENGINE, "settings.txt": "remember"}))
    options, env = ("--examples", 0, "--jobs", 1, "--json"), {"PYTHONPATH": "src"}
    gate = ("compare", "tests/seams.py@main", "tests/seams.py", *options)
    same = run(*gate, "--out", "run", env=env)
    assert same.status == 0
    assert same.result()["findings"][0]["where"][0]["file"] == "../src/mytts/__init__.py"
    assert ",file=src/mytts/__init__.py,line=" in run("report", "run", "--annotations").out
    assert run("baseline", "run", "--reason", "a click").status == 0
    assert run("report", "run", "--baseline", "seamproof-baseline.toml", "--out", "known").status == 0

    write(tmp_path, {"settings.txt": "forget"})
    broken = run(*gate, "--reuse", "run", env=env)
    assert (broken.status, broken.result()["findings"][0]["worse"]["detail"][-1][:5]) == (1, "worse")
    held = run("check", "tests/seams.py", *options[:-1], "--baseline", "seamproof-baseline.toml", env=env)
    assert (held.status, "no longer matches" in held.out) == (1, True)
