"""Locating in a user's own code, and what it must never do."""

import ast
import os
import runpy
import subprocess
import textwrap
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from seamproof.harness import confinement
from seamproof.harness.core.sweep import Sweep
from seamproof.harness.locating import apart
from seamproof.harness.locating.inquiry import Failure
from seamproof.harness.locating.locate import locate
from seamproof.harness.mutation.aim import Aim, aim, right_lines
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.mismatch import Mismatch
from seamproof.reports.model import NO_EVIDENCE, Place

pytestmark = pytest.mark.locates

LOST = ("lost",)
ADAPTER = """\
import torch
from cropping import crop
from seamproof.harness.adapter import Codec, crop_check, seam_check

class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(16, 8)

    def forward(self, codes):
        return self.embed(codes).sum(1).flatten(1)[:, None]

class Engine:
    def __init__(self, decoder):
        self.decoder = decoder

    def step(self, pieces):
        audio = {}
        for piece in pieces:
            most = 3  # The fault of the seams.
            if piece.codes.numel():
                audio[piece.request_id] = self.decoder(piece.codes[None, :, :most])
        return audio

CODEC = Codec(codebooks=2, codebook_size=16, hop_samples=8)
CHECKS = [
    crop_check("own/crop", crop, CODEC, decoder=Decoder),
    seam_check("own/seams", Engine, CODEC, decoder=Decoder, max_frames=20),
]
"""
CROPPING = """\
def crop(decode, codes, context_frames, frames):
    starts = [context * 7 for context in context_frames]
    audio = decode(codes)
    rows = []
    for row, length in enumerate(frames):
        rows.append(audio[row, :, starts[row] : length * 8])
    return rows
"""


def test_each_method_names_a_line_of_an_adapter_and_annotates_it_from_the_top_of_the_repository(run, tmp_path):
    folder = tmp_path / "engine" / "checks"
    folder.mkdir(parents=True)
    subprocess.run(["git", "init", "-q", tmp_path / "engine"], check=True)
    (folder / "own.py").write_text(ADAPTER)
    (folder / "cropping.py").write_text(CROPPING)
    methods = ("-m", "trace", "-m", "bitwise", "-m", "values")
    done = run("check", folder / "own.py", *methods, "--examples", 0, "--jobs", 1, "--out", "run", "--json")
    named = {r["method"]: [(p["file"], p["line"]) for p in r["findings"][0]["where"]] for r in done.results()}
    assert named["trace"][0] == named["bitwise"][0] == ("cropping.py", 2)
    assert ("own.py", 20) in named["values"]
    assert ",file=checks/cropping.py,line=2::" in run("report", "run", "--annotations").out
    assert "look at   cropping.py:2, in crop: " in (tmp_path / "run" / "report.html").read_text()


def test_a_tree_or_a_revision_in_a_subfolder_knows_its_way_from_the_top(tmp_path):
    (package := tmp_path / "python" / "vllm_omni").mkdir(parents=True)
    (package / "__init__.py").write_text("")
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    specs = (package, package.parent, f"{package.parent}@HEAD")
    assert {resolve(str(spec)).record().folder for spec in specs} == {"python"}


@dataclass(frozen=True)
class Case:
    frames: int

    @property
    def position(self):
        return 1, self.frames


def located(folder, code, device="cpu"):
    """The places in a function `keep`, which owes every frame that it is given, and the runs in this process."""
    (file := folder / "own.py").write_text(textwrap.dedent(code))
    keep, runs = runpy.run_path(str(file))["keep"], []

    def judge(case):
        runs.append(case)
        frames = list(range(case.frames))
        return [] if keep(frames[:]) == frames else [Mismatch(LOST, "frames are missing")]

    sweep = Sweep(case_type=Case, judge=judge, control=list, axes=("", ""), pinned=lambda: map(Case, range(1, 9)))
    source = SimpleNamespace(target=resolve(str(file)))
    job = SimpleNamespace(source=source, method="trace", device=torch.device(device), alive=lambda note: None)
    return locate([Failure(LOST, Case(4))], sweep, job, 1).get(LOST), runs


def test_edits_that_never_end_do_no_harm(tmp_path):
    code = """\
        def keep(frames):
            most = 3
            count = 0
            while count < len(frames):
                count += 1
            return frames[:min(count, most)]
    """
    places, runs = located(tmp_path, code)
    assert (2 in [place.line for place in places], runs) == (True, [])


def test_the_end_of_a_generator_and_a_copy_of_a_list_are_no_evidence(tmp_path):
    code = """\
        from collections.abc import Iterator
        def each_of(frames) -> Iterator[int]:
            frames[:] = frames[:]
            for frame in frames:
                yield frame
        def keep(frames):
            return [frame for frame in each_of(frames) if str(frame) != "3"]
    """
    places, _ = located(tmp_path, code, device="cuda")
    assert [place.reason for place in places] == [NO_EVIDENCE]


# Each is tried when locating reverses a condition. `get` is evaluated ahead of time, by screening.
WRITES = [
    "torch.save(torch.ones(3), KEPT)",
    "torch.save(torch.ones(3), KEPT + '.new')",
    "safetensors.torch.save_file({}, KEPT)",
    "libc.truncate(KEPT.encode(), 0)",
    "libc.open(KEPT.encode(), os.O_RDONLY | os.O_TRUNC)",
    "libc.unlink(KEPT.encode())",
    "libc.rename(KEPT.encode(), (KEPT + '.old').encode())",
    "libc.chmod(KEPT.encode(), 0)",
    "os.fchmod(os.open(KEPT, os.O_RDONLY), 0)",
    "os.utime(KEPT, (0, 0))",
    "os.link(KEPT, tempfile.gettempdir() + '/link'), open(tempfile.gettempdir() + '/link', 'w')",
    "os.write(OPEN.fileno(), b'x')",
    "OPEN.truncate(1)",
    "MAP.write(b'x')",
    "libc.system(f'echo > {KEPT}'.encode())",
    "(thread := threading.Thread(target=torch.save, args=(1, KEPT))).start(), thread.join()",
    "ORDERS[os.getpid()].put(1), time.sleep(0.02)",
    "kept = len(frames) > 99 and SAVER.get()",
]


@pytest.mark.parametrize("write", WRITES)
def test_an_edit_cannot_change_a_file_and_the_fault_is_still_located(tmp_path, write):
    (folder := tmp_path / "takes").mkdir()
    (kept := folder / "kept").write_text("as it was")
    before = kept.stat()
    code = f"""\
        import ctypes, mmap, os, queue, tempfile, threading, time, safetensors.torch, torch
        KEPT, libc, ORDERS = {str(kept)!r}, ctypes.CDLL(None), {{}}
        OPEN = open(KEPT, "r+b", buffering=0)
        MAP = mmap.mmap(OPEN.fileno(), 0)
        class Saver:
            def get(self):
                torch.save(1, KEPT)
        SAVER = Saver()
        def start():
            orders = ORDERS[os.getpid()] = queue.Queue()
            threading.Thread(target=lambda: (orders.get(), SAVER.get()), daemon=True).start()
        def keep(frames):
            os.getpid() in ORDERS or start()
            most = 3
            if {"True" if "SAVER" in write else "len(frames) > 99"}:
                {write}
            return frames[:most]
    """
    places, _ = located(tmp_path, code)
    assert (list(folder.iterdir()), kept.read_text()) == ([kept], "as it was")
    assert (kept.stat().st_mode, kept.stat().st_ctime_ns) == (before.st_mode, before.st_ctime_ns)
    assert any(" pass" in place.reason and "with `" in place.reason for place in places)


def test_where_the_kernel_cannot_refuse_writes_no_edit_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "_WITH_TRUNCATE", 1000)
    code = (
        f"def keep(frames):\n    if not frames:\n        open({str(tmp_path / 'new')!r}, 'w')\n    return frames[:3]\n"
    )
    places, _ = located(tmp_path, code)
    assert (places[0].line, (tmp_path / "new").exists()) == (4, False)


@pytest.mark.parametrize("ending", ["os._exit(3)", "time.sleep(60)"])
def test_a_target_that_dies_or_hangs_only_loses_its_places(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(apart, "_SILENT_SECONDS", 0.5)
    assert located(tmp_path, f"import os, time\ndef keep(frames):\n    {ending}\n") == (None, [])


def test_on_a_gpu_only_the_failing_case_runs_again_and_nothing_is_forked(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "fork")
    places, runs = located(tmp_path, "def keep(frames):\n    most = 3\n    return frames[:most]\n", "cuda")
    assert ([place.line for place in places], runs) == ([3, 2], [Case(4)])


def test_a_value_that_is_fetched_and_never_passed_on_is_found(tmp_path):
    code = "def keep(frames):\n    held = frames.pop()\n    return join(frames, None)\n"
    places, _ = located(tmp_path, code + "def join(new, old):\n    return [*new, old]\n")
    assert (3, True) in [(place.line, "with `held` for `None`" in place.reason) for place in places]


def test_with_no_evidence_the_entry_point_is_named(tmp_path):
    places, _ = located(tmp_path, "\ndef keep(frames):\n    return []\n")
    assert places == [Place("own.py", 2, "keep", NO_EVIDENCE)]


def test_only_the_changed_statement_is_right_and_a_dropped_one_is_known_by_its_gap_and_its_users():
    (function,) = ast.parse("def f(a):\n b = 1\n c = 2\n d = 3\n e = 4\n g = 5\n h = 6\n i = 7\n return c").body
    assert right_lines(function, 3, dropped=False) == {3}
    assert right_lines(function, 3, dropped=True) == {2, 3, 4, 9}
    places = [Place("other.py", 3, "f"), Place("f.py", 6, "f"), Place("f.py", 3, "f")]
    assert aim(places, "f.py", range(3, 4), {3}, dropped=False) == Aim(False, right=3, near=2)
