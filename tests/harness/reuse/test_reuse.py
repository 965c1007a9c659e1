"""`--reuse`, and `compare` between its targets: nothing is run twice, and no fault is hidden."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from seamproof.harness.reuse import setting
from seamproof.harness.running.memory import Memory
from seamproof.harness.running.messages import Done
from seamproof.harness.running.plan import plan
from seamproof.harness.running.run import Resources, builtin_checks
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Request, Schedule
from seamproof.reports.files import sha256_of
from seamproof.reports.model import Options
from support import ROOT, SEAMPROOF, Checkout, seamproof

CHEAP = ("--examples", 0, "--jobs", 1, "--json")
GRAPH = ("-c", "qwen3-omni/graph", "-m", "trace", *CHEAP)
RED = ("reference:own-length-trim", "-c", "qwen3-omni/crop", "-m", "bitwise", *CHEAP)
# The command, in a process that can start no other and must not import torch.
ALONE = """
import atexit, os, sys
from seamproof.harness.cli.app import main
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and "-P" in arguments[1] and os._exit(3))
atexit.register(lambda: "torch" in sys.modules and os._exit(4))
main()
"""
without_workers = partial(seamproof, program=(sys.executable, "-P", "-c", ALONE))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A red run with audio, and its folder."""
    folder = tmp_path_factory.mktemp("first")
    return seamproof("check", *RED, "--out", "run", cwd=folder), folder / "run"


@pytest.fixture
def earlier(first, tmp_path):
    return shutil.copytree(first[1], tmp_path / "run")


@pytest.mark.locates
def test_a_run_is_reused_whole_into_its_own_folder_and_with_no_worker(first, earlier, tmp_path):
    fresh = first[0].results()[0]
    for _ in range(2):
        done = without_workers("check", *RED, "--reuse", "run", "--out", "run", cwd=tmp_path)
        again = done.results()[0]
        assert (done.status, again["reused"].startswith(f"{RED[0]} at 20")) == (1, True)
        assert {**again, "reused": None, "findings": []} == {**fresh, "findings": []}
        finding = again["findings"][0]
        for key in ("case", "digest", "where", "sample", "sketch"):
            assert finding[key] == fresh["findings"][0][key]
        assert sha256_of(earlier / finding["folder"] / "actual.wav") == fresh["findings"][0]["files"]["actual.wav"]
    assert len(list((earlier / "reuse").iterdir())) == 1
    assert without_workers("baseline", "run", "--reason", "known", cwd=tmp_path).status == 0
    gate = ("--reuse", "run", "--baseline", "seamproof-baseline.toml")
    assert without_workers("check", *RED, *gate, cwd=tmp_path).status == 0
    same = without_workers("compare", RED[0], *RED, *gate[:2], cwd=tmp_path)
    assert (same.status, same.results()[0]["findings"][0]["inherited"]) == (0, True)


def test_compare_keeps_what_it_needs_to_say_the_same_again(tmp_path):
    command = ("compare", "reference:static-output", "reference", *GRAPH, "--expect-fix", "--out", "run")
    assert seamproof(*command, cwd=tmp_path).status == 0
    assert without_workers(*command, "--reuse", "run", cwd=tmp_path).status == 0
    # A fix that was compared is not run again once it is the base.
    assert without_workers("check", "reference", *GRAPH, "--reuse", "run", cwd=tmp_path).status == 0


def test_an_adapter_file_always_runs_again(earlier, tmp_path):
    adapter = ROOT / "tests/reports/format-1/sessions/engine.py"
    done = without_workers("check", adapter, "--reuse", "run", cwd=tmp_path)
    assert (done.status, "an adapter file always runs again" in done.err) == (3, True)


def edit_result(run, change):
    document = json.loads((run / "result.json").read_text())
    change(document)
    (run / "result.json").write_text(json.dumps(document))


def rewrite_record(run, change):
    """As if the run had written it so: the result's hash of it is right."""
    (file,) = (run / "reuse").iterdir()
    with zipfile.ZipFile(file) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    edit_result(run, lambda document: document["files"].update({f"reuse/{file.name}": sha256_of(file)}))


def link_out(run):
    (run / "reuse").symlink_to((run / "reuse").rename(run.parent / "outside"))


DAMAGE = {
    "there is no finished run there": lambda run: (run / "result.json").unlink(),
    "is cut short or damaged": lambda run: os.truncate(run / "result.json", 500),
    "actual.wav: No such file": lambda run: next(run.rglob("actual.wav")).unlink(),
    ".zip does not match its recorded hash": lambda run: os.truncate(next(run.glob("reuse/*")), 500),
    "is damaged, or was written by another seamproof": partial(rewrite_record, change=lambda name, data: b"[]"),
    "lies outside its own folder": link_out,
    "points to evidence outside its own folder": partial(
        edit_result, change=lambda document: document["results"][0]["findings"][0].update(folder="../elsewhere")
    ),
    "an earlier seamproof or another command made it": lambda run: shutil.copytree(
        ROOT / "tests/reports/format-1", run, dirs_exist_ok=True
    ),
}


def loaded(folder, scratch, **options):
    """What the command says of the folder. It takes nothing from it."""
    said = []
    memory = Memory(Options(**options), resolve("reference"), scratch, said.append)
    memory.load(folder)
    assert memory.is_empty
    (line,) = said
    assert line.startswith(f"not reusing {folder}: ")
    return line


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_or_foreign_folder_is_ignored_with_a_line_that_says_why(earlier, tmp_path, words):
    DAMAGE[words](earlier)
    assert words in loaded(earlier, tmp_path)


def test_a_run_in_another_setting_is_ignored(earlier, tmp_path, monkeypatch):
    # The command's import path, and not pytest's.
    code = "import sys; print(*sys.path, sep='\\n')"
    entries = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True).stdout.splitlines()
    monkeypatch.setattr(sys, "path", [SEAMPROOF, *entries])
    assert loaded(earlier, tmp_path, seed=1).endswith("it differs from this run in its --seed")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    assert loaded(earlier, tmp_path).endswith("in its variable ATEN_CPU_CAPABILITY")
    (tmp_path / "site-packages" / "vllm-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(setting, "OWN_CODE", setting.OWN_CODE[:-1])
    assert "in its seamproof code, installed packages" in loaded(earlier, tmp_path)


@pytest.mark.parametrize(
    ("folder", "listed"), [("site-packages", "codec"), ("site-packages", "other"), ("target", "codec")]
)
def test_an_edit_to_an_installed_package_sets_a_run_aside(tmp_path, monkeypatch, folder, listed):
    (tmp_path / folder / "codec-1.dist-info").mkdir(parents=True)
    (module := tmp_path / folder / "codec.py").write_text("HOP = 1")
    (record := tmp_path / folder / "codec-1.dist-info" / "RECORD").write_text(f"{listed}.py,sha256=recorded,7")
    monkeypatch.setattr(sys, "path", [SEAMPROOF, str(tmp_path / folder)])
    before = setting.setting(Options(), {})
    module.write_text("HOP = 2")
    os.utime(module, ns=(0, record.stat().st_mtime_ns + 1))
    assert setting.setting(Options(), {}) != before


def test_a_record_whose_contents_are_wrong_is_not_believed(earlier, tmp_path):
    rewrite_record(earlier, lambda name, data: data.replace(b'"failed":', b'"failed":1'))
    done = without_workers("check", *RED, "--reuse", "run", cwd=tmp_path)
    assert (done.status, "because their record is incomplete" in done.err) == (3, True)


def test_a_deploy_file_that_was_given_to_one_model_answers_for_no_wider_run(tmp_path):
    """A file that names no pipeline is taken for the only model that was chosen, and is an error among several."""
    target, options = resolve("reference"), Options(checks=("audex",), deploys=("own.yaml",))
    task, memory = plan(builtin_checks(target), options)[0], Memory(options, target, tmp_path, print)
    memory.keep(target, task, Done(task.result("pass", cases=1), needs=[]))
    assert isinstance(memory.recall(target, task), Done)
    memory.options = replace(options, checks=("audex", "qwen3-tts"))
    assert not isinstance(memory.recall(target, task), Done)


MODELS = "model_executor/models"
SHARED = f"{MODELS}/output_templates.py"
HIGGS_STAGE, AUDIO8_STAGE = (
    f"{MODELS}/higgs_audio_v2/higgs_audio_v2_code2wav.py",
    f"{MODELS}/audio8_tts/audio8_tts_codec_decoder.py",
)
AUDIO8, HIGGS = "audio8-tts/crop", "higgs-audio-v2/crop"
OPTIONS = Options(checks=(AUDIO8, HIGGS), methods=("trace",), examples=0, device="cpu")
# A module that both models use reads a file once, and keeps what it read.
KEEPS = """
import functools, pathlib
_limit = functools.cache(lambda: (pathlib.Path(__file__).parent / "limit.yaml").exists())
_Output = OmniOutput
OmniOutput = lambda **fields: _limit() or _Output(**fields)
"""


def answers(target, scratch, memory=None):
    with Resources(scratch=scratch, jobs=1, memory=memory).pool(target, OPTIONS, 1) as pool:
        return [done.result for done in pool.run(plan(builtin_checks(target), OPTIONS))]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A tree, and what one worker remembers of two models in it."""
    folder = tmp_path_factory.mktemp("release")
    target = resolve(str(Checkout(folder / "tree").append(SHARED, KEEPS).root))
    memory = Memory(OPTIONS, target, folder, print)
    assert [result.verdict for result in answers(target, folder, memory)] == ["pass", "pass"]
    return Path(target.location), memory


def edited(release, tmp_path, name, change):
    """A copy in which one file is changed, with its time of modification put back."""
    package = shutil.copytree(release[0], tmp_path / "tree" / release[0].name, symlinks=True, copy_function=os.link)
    file = package / name
    text, status = (file.read_text(), file.stat()) if file.exists() else ("", None)
    file.unlink(missing_ok=True)
    if change:
        file.parent.mkdir(exist_ok=True)
        file.write_text(change(text))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns) if status else (0, 0))
    return resolve(str(package))


@pytest.mark.parametrize(
    ("name", "change", "again"),
    [
        ("entrypoints/openai/api_server.py", str.upper, []),
        (HIGGS_STAGE, str.upper, [HIGGS]),
        (HIGGS_STAGE, None, [HIGGS]),
        (AUDIO8_STAGE.replace(".py", "/__init__.py"), str, [AUDIO8]),
        (f"{MODELS}/voxtral_tts/voxtral_tts.py", lambda text: f"{text}#", []),
        ("../README.md", str, []),
        ("../tables.bin", str, [AUDIO8, HIGGS]),
        (SHARED, str.upper, [AUDIO8, HIGGS]),
        (f"{MODELS}/limit.yaml", str, [AUDIO8, HIGGS]),
    ],
)
def test_a_change_runs_again_the_models_that_it_can_reach(release, tmp_path, name, change, again):
    target = edited(release, tmp_path, name, change)
    tasks = plan(builtin_checks(target), OPTIONS)
    assert [task.check.id for task in tasks if not isinstance(release[1].recall(target, task), Done)] == again


def test_a_mutant_gets_the_verdicts_of_a_fresh_run(release, tmp_path):
    target = edited(release, tmp_path, AUDIO8_STAGE, lambda text: text.replace("left_context_size", "other"))
    reusing, fresh = answers(target, tmp_path, release[1]), answers(target, tmp_path)
    assert [(result.verdict, bool(result.reused)) for result in reusing] == [("fail", False), ("pass", True)]
    assert [(each.failed, each.findings) for each in reusing] == [(each.failed, each.findings) for each in fresh]


def test_a_target_that_cannot_be_imported_twice_is_shared_by_its_models(release, tmp_path):
    once = "\nimport torch\ntorch.library.define('engine::send', '() -> ()')\n"
    target = edited(release, tmp_path, SHARED, lambda text: text + once)
    assert [result.verdict for result in answers(target, tmp_path)] == ["pass", "pass"]


def test_an_answer_of_the_whole_engine_is_reused_until_a_file_that_its_engine_read_changes(checkout, tmp_path):
    target, options = resolve(str(checkout.root)), Options(checks=("audex/stream",), device="cpu")
    case = to_builtins(Schedule((Request((3,)),)))
    task = replace(plan(builtin_checks(target), options)[0], goal="replay", cases=[case])
    memory = Memory(options, target, tmp_path, print)
    with Resources(scratch=tmp_path, jobs=1, memory=memory).pool(target, options, 1) as pool:
        assert pool.run([task])[0].result.verdict == "pass"
    for name, reused in {
        f"{MODELS}/voxtral_tts/voxtral_tts.py": True,
        "model_executor/stage_input_processors/audex.py": False,
        "worker/gpu_generation_model_runner.py": False,
        "deploy/audex_tts.yaml": False,
    }.items():
        copy = edited([checkout.package], tmp_path / Path(name).stem, name, lambda text: f"{text}#")
        assert isinstance(memory.recall(copy, task), Done) == reused, name
