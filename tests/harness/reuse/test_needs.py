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

# What the target's code does, and the file whose change must then be noticed. `HERE` is the adapter's folder.
WAYS = {
    "read": ("open(HERE / 'a.txt').read()", "a.txt"),
    "looked for": ("(HERE / 'absent.txt').exists()", "absent.txt"),
    "asked about": ("os.access(HERE / 'absent.txt', os.R_OK)", "absent.txt"),
    "opened in vain": ("open(HERE / 'absent.txt')", "absent.txt"),
    "listed": ("list((HERE / 'data').glob('*.yaml'))", "data/new.yaml"),
    "from an open folder": ("os.open('b.yaml', 0, dir_fd=os.open(HERE / 'data', 0))", "data/b.yaml"),
    "imported": ("import helper", "helper.py"),
    "imported in vain": ("import optional", "optional.py"),
    "on the import path in vain": ("sys.path.append(f'{HERE}/vendor'); import optional", "vendor/optional.py"),
    "a package takes a module's place": ("import shadowed", "shadowed/__init__.py"),
    "native code": ("ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(HERE / 'c.bin')", "c.bin"),
    "through a temporary link": (
        "os.symlink(HERE / 'a.txt', link := tempfile.mkdtemp(dir=HERE.parent.parent) + '/a'); open(link)",
        "a.txt",
    ),
    "in a fork": ("os.waitpid(os.fork() or os._exit(not open(HERE / 'data/b.yaml')), 0)", "data/b.yaml"),
}
FIXED_IN_PLACE = {
    "outside": ("open(HERE.parent.parent / 'outside.txt').read()", "../../outside.txt"),
    "weights outside": ("safetensors.safe_open(HERE.parent.parent / 'w.safetensors', 'np')", "../../w.safetensors"),
    "native code, in the project": ("ssl.create_default_context(cafile=HERE.parent / 'd.bin')", "../d.bin"),
}
OTHERS = {
    "variable": "os.getenv('CHUNK_FRAMES')",
    "program": "subprocess.run(['true'])",
    "branch": "import seamproof.harness.weights.downloads as d; d._root = None; d.fetch_file('a/b', 'main', '', id)",
    "ctypes": "ctypes.CDLL(None).fopen",
}
ADAPTER = """
import ctypes, os, pathlib, ssl, subprocess, sys, tempfile
import safetensors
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
sys.path.insert(0, places.anchors["target"])
do = runpy.run_path(target.location)["do"]
recorder, found = Recorder(target, places, "/nowhere"), {}
for recorder.scope, code in ways.items():
    do(code)
    found[recorder.scope] = recorder.needs()
print(msgspec.json.encode(found).decode())
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """An adapter's folder, and the needs of each way."""
    here = tmp_path_factory.mktemp("needs") / "project" / "tests"
    (here / "data").mkdir(parents=True)
    names = ["a.txt", "c.bin", "data/b.yaml", "helper.py", "shadowed.py", "../pyproject.toml"]
    for name in [*names, *(file for _, file in FIXED_IN_PLACE.values())]:
        (here / name).write_text("1")
    (here / "adapter.py").write_text(ADAPTER)
    target = resolve(str(here / "adapter.py"))
    ways = {name: code for name, (code, _) in (WAYS | FIXED_IN_PLACE).items()} | OTHERS
    question = msgspec.json.encode((target, places_of(target, Options()), ways))
    done = subprocess.run([sys.executable, "-PBc", WORKER], input=question, stdout=subprocess.PIPE, check=True)
    assert str(here.parent).encode() not in done.stdout
    return here, msgspec.json.decode(done.stdout, type=dict[str, Needs])


def changes(folder, needs, **variables):
    states = States(places_of(resolve(str(folder / "adapter.py")), Options()), {**os.environ, **variables})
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
    copy = shutil.copytree(here, tmp_path / "copy")
    alter(copy / "unrelated.py")
    assert changes(copy, needs[way]) == []
    alter(copy / WAYS[way][1])
    assert changes(copy, needs[way])


@pytest.mark.parametrize("way", FIXED_IN_PLACE)
def test_a_file_outside_the_target_holds_only_for_a_target_in_the_same_place(recorded, way, tmp_path):
    here, needs = recorded
    assert changes(here, needs[way]) == []
    assert changes(shutil.copytree(here, tmp_path / "copy"), needs[way])
    alter(here / FIXED_IN_PLACE[way][1])
    assert changes(here, needs[way]) == [f"{FIXED_IN_PLACE[way][1]} differs"]


def test_a_variable_counts_if_it_was_read(recorded):
    here, needs = recorded
    assert changes(here, needs["variable"], OTHER="1") == []
    assert changes(here, needs["variable"], CHUNK_FRAMES="1") == ["the variable CHUNK_FRAMES differs"]


def test_what_cannot_be_watched_never_holds(recorded):
    here, needs = recorded
    assert "the target started a program" in changes(here, needs["program"])
    assert "the weights are those of a branch, and not of one commit" in changes(here, needs["branch"])
    assert changes(here, needs["ctypes"]) == ["the target called native code through ctypes"]
