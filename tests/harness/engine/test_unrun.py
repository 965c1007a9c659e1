import builtins
from importlib.machinery import SourceFileLoader
from pathlib import Path

import pytest
from msgspec.structs import replace

from seamproof.harness.loading import probes
from seamproof.harness.running.messages import Done
from seamproof.harness.running.unrun import changed_lines, not_run
from seamproof.harness.targets.resolve import resolve
from seamproof.reports.overview import overview
from seamproof.reports.words import comparison_notes
from support import a_run, result

RUNNER = '''\
def crop(audio, on_gpu):
    """Its docstring stays."""
    if on_gpu:
        return audio[1:]
    return audio[2:]
'''
DEPLOY = "connectors:\n  one:\n    extra:\n      on_gpu: 1\nplatforms:\n  npu:\n    runner: v1\n"
FILES = {"runner.py": RUNNER, "other.py": RUNNER, "my_tts/kernel.py": RUNNER, "a.yaml": DEPLOY, "b.yaml": DEPLOY}


def tree(root, edit=str):
    for name, text in FILES.items():
        (root / "vllm_omni" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "vllm_omni" / name).write_text(edit(text))
    return resolve(str(root))


@pytest.fixture
def compared(tmp_path, monkeypatch):
    """What is left unrun by a check of my-tts that calls `runner.crop` on a CPU, with a.yaml."""
    monkeypatch.setattr(SourceFileLoader, "get_code", SourceFileLoader.get_code)
    monkeypatch.setattr(builtins, probes._CALL, None, raising=False)
    monkeypatch.setattr(probes, "_watched", {})

    def compare(edit):
        before, after, scope = tree(tmp_path / "before"), tree(tmp_path / "after", edit), {}
        probes.watch(root := Path(after.location).parent, changed := changed_lines(before, after))
        exec(probes.compiled((file := root / "vllm_omni/runner.py").read_bytes(), str(file)), scope)
        assert (scope["crop"]("", False), scope["crop"].__doc__) == ("", "Its docstring stays.")
        passed = result(check="my-tts/seams", setup={"deploys": "a.yaml", "other_deploys": "b.yaml"})
        return not_run(before, after, changed, [Done(passed, ran=probes.taken(root))])

    return compare


def test_a_changed_branch_that_did_not_run_is_named_on_the_models_path_only(compared):
    found = compared(lambda text: text.replace("[1:]", "[3:]"))
    assert found == {"my-tts": ["vllm_omni/my_tts/kernel.py:4", "vllm_omni/runner.py:4"]}
    passed = a_run(result(check="my-tts/seams"))
    run = replace(passed, earlier=[passed], not_run=found)
    assert [row.verdict for row in overview(run).rows] == ["partial"]
    assert [(fails, "vllm_omni/runner.py:4" in note) for fails, note in comparison_notes(run)] == [(False, True)]


def test_a_changed_line_that_ran_is_not_named(compared):
    assert compared(lambda text: text.replace("[2:]", "[3:]")) == {"my-tts": ["vllm_omni/my_tts/kernel.py:5"]}


def test_reformatting_changes_no_line(compared):
    assert compared(lambda text: "# A comment.\n" + text.replace("audio[1:]", "(\n  audio[ 1 : ]\n)")) == {}


@pytest.mark.parametrize(
    ("old", "new", "places"),
    [
        ("on_gpu: 1", "on_gpu: 2", ["b.yaml:4"]),
        ("on_gpu: 1", "on_gup: 1", ["a.yaml:4", "b.yaml:4"]),
        ("runner: v1", "runner: v2", ["a.yaml:7", "b.yaml:7"]),
    ],
)
def test_a_changed_setting_that_nothing_read_is_named(compared, old, new, places):
    assert compared(lambda text: text.replace(old, new)) == {"my-tts": [f"vllm_omni/{each}" for each in places]}
