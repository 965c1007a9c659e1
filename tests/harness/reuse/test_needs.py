"""Each way in which code can learn about its surroundings is recorded, and holds for a copy at another path."""

import os
import shutil
import subprocess
import sys

import msgspec
import pytest

from seamproof.harness.reuse.needs import Needs, States
from seamproof.harness.reuse.setting import places_of
from seamproof.harness.targets.resolve import resolve
from seamproof.reports.model import Options

# What the target's code does, and the file whose change must then be noticed. `HERE` is its package.
WAYS = {
    "read": ("open(HERE / 'a.md').read()", "a.md"),
    "looked for": ("(HERE / 'absent.md').exists()", "absent.md"),
    "looked for outside": ("(HERE.parent.parent / 'absent.txt').exists()", "../../absent.txt"),
    "asked about": ("os.access(HERE / 'absent.md', os.R_OK)", "absent.md"),
    "opened in vain": ("open(HERE / 'absent.md')", "absent.md"),
    "listed": ("list((HERE / 'data').glob('*.yaml'))", "data/new.yaml"),
    "from an open folder": ("os.open('b.yaml', 0, dir_fd=os.open(HERE / 'data', 0))", "data/b.yaml"),
    "imported": ("import helper", "helper.py"),
    "imported in vain": ("import optional", "optional.py"),
    "on the import path in vain": ("sys.path.append(f'{HERE}/vendor'); import optional", "vendor/optional.py"),
    "a package takes a module's place": ("import shadowed", "shadowed/__init__.py"),
    "native code": ("ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(HERE / 'c.bin')", "c.bin"),
    "through a temporary link": (
        "os.symlink(HERE / 'a.md', link := tempfile.mkdtemp(dir=HERE.parent.parent) + '/a'); open(link)",
        "a.md",
    ),
    "native code, beside the package": ("ssl.create_default_context(cafile=HERE.parent / 'd.bin')", "../d.bin"),
    "on a thread": ("ThreadPoolExecutor().submit((HERE / 'data/b.yaml').read_text).result()", "data/b.yaml"),
    "in a fork that reports it": (
        "near, far = multiprocessing.Pipe()\n"
        "with accounted(): child = os.fork()\n"
        "child or (open(HERE / 'helper.py'), far.send(noted()), os._exit(0))\n"
        "adopt(near.recv())",
        "helper.py",
    ),
}
FIXED_IN_PLACE = {
    "outside": ("open(HERE.parent.parent / 'outside.txt').read()", "../../outside.txt"),
    "weights outside": ("safetensors.safe_open(HERE.parent.parent / 'w.safetensors', 'np')", "../../w.safetensors"),
    "outside, on a thread": (
        "ThreadPoolExecutor().submit((HERE.parent.parent / 'shared.txt').read_text).result()",
        "../../shared.txt",
    ),
}
OTHERS = {
    "variable": "os.getenv('CHUNK_FRAMES')",
    "program": "subprocess.run(['true'])",
    "program on a thread": "ThreadPoolExecutor().submit(subprocess.run, ['true']).result()",
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
    "branch": "from seamproof.harness.weights.hub import Repository; Repository('not a name', 'main', id).fetch('a')",
    "ctypes": "ctypes.CDLL(None).fopen",
}
ENGINE = """
import ctypes, multiprocessing.connection, os, pathlib, ssl, subprocess, sys, tempfile
from concurrent.futures import ThreadPoolExecutor
import safetensors
from seamproof.harness.reads import accounted, adopt, noted
HERE = pathlib.Path(__file__).parent

def do(code):
    try:
        exec(compile(code, __file__, "exec"))
    except Exception:
        pass
"""
WORKER = """
import runpy, sys, msgspec
from seamproof.harness.reuse.needs import Places
from seamproof.harness.reuse.recorder import Recorder
from seamproof.harness.targets.target import Target

target, places, ways = msgspec.json.decode(sys.stdin.read(), type=tuple[Target, Places, dict[str, str]])
sys.path.insert(0, places.package)
do = runpy.run_path(f"{places.package}/engine.py")["do"]
recorder, found = Recorder(places, "/nowhere"), {}
for recorder.scope, code in ways.items():
    do(code)
    found[recorder.scope] = recorder.needs()
print(msgspec.json.encode(found).decode())
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A tree's package, and the needs of each way."""
    here = tmp_path_factory.mktemp("needs") / "project" / "vllm_omni"
    (here / "data").mkdir(parents=True)
    names = ["a.md", "c.bin", "data/b.yaml", "helper.py", "shadowed.py", "unrelated.py", "../d.bin"]
    for name in [*names, *(file for _, file in FIXED_IN_PLACE.values())]:
        (here / name).write_text("1")
    (here / "engine.py").write_text(ENGINE)
    target = resolve(str(here.parent))
    ways = {name: code for name, (code, _) in (WAYS | FIXED_IN_PLACE).items()} | OTHERS
    question = msgspec.json.encode((target, places_of(target, Options()), ways))
    done = subprocess.run([sys.executable, "-PBc", WORKER], input=question, stdout=subprocess.PIPE, check=True)
    assert str(here.parent).encode() not in done.stdout
    return here, msgspec.json.decode(done.stdout, type=dict[str, Needs])


def changes(folder, needs, **variables):
    states = States(places_of(resolve(str(folder.parent)), Options()), {**os.environ, **variables})
    return [need.change for need, state in needs if states.of(need) != state]


def alter(file):
    """An existing file keeps its size and its time of modification."""
    status = file.stat() if file.exists() else None
    file.parent.mkdir(exist_ok=True)
    file.write_text("2")
    if status:
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_differs_only_in_what_was_used(recorded, way, tmp_path):
    here, needs = recorded
    copy = shutil.copytree(here.parent, tmp_path / "copy") / here.name
    alter(copy / "unrelated.py")
    alter(copy / "../page.md")
    assert changes(copy, needs[way]) == []
    alter(copy / WAYS[way][1])
    assert changes(copy, needs[way])


@pytest.mark.parametrize("way", FIXED_IN_PLACE)
def test_a_file_outside_the_target_holds_only_for_a_target_in_the_same_place(recorded, way, tmp_path):
    here, needs = recorded
    assert changes(here, needs[way]) == []
    assert changes(shutil.copytree(here.parent, tmp_path / "copy") / here.name, needs[way])
    alter(here / FIXED_IN_PLACE[way][1])
    assert changes(here, needs[way]) == [f"{FIXED_IN_PLACE[way][1][3:]} differs"]


def test_a_variable_counts_if_it_was_read(recorded):
    here, needs = recorded
    assert changes(here, needs["variable"], OTHER="1") == []
    assert changes(here, needs["variable"], CHUNK_FRAMES="1") == ["the variable CHUNK_FRAMES differs"]


def test_what_cannot_be_watched_never_holds(recorded):
    here, needs = recorded
    for way in ("program", "program on a thread", "fork"):
        assert "the target started a program" in changes(here, needs[way])
    assert "the weights are those of a branch, and not of one commit" in changes(here, needs["branch"])
    assert changes(here, needs["ctypes"]) == ["the target called native code through ctypes"]
