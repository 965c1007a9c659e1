"""Red and green on the real, unmodified code of real releases."""

import json
import os
import re
import shutil
import subprocess

import pytest
import soundfile
import torch
from safetensors.torch import load_file

from support import CROP, GRAPH, TAIL, kinds, seamproof

RED, GREEN = "vllm-omni==0.28.0", "vllm-omni==0.30.0"
FEW = ("--examples", 5, "--jobs", 1, "--json")
TAIL_KINDS = {("invalid-frame",), ("lost",), ("invalid-frame", "wrong-context")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("releases")


@pytest.fixture(scope="module")
def red(folder):
    return seamproof("check", RED, "-c", CROP, "-c", TAIL, "--out", "red", *FEW, cwd=folder)


def test_demo(run, tmp_path):
    done = run("demo", "--out", "demo")
    assert done.status == 0
    for line in (
        r"qwen3-omni/crop +bitwise eager float32 +fail \d+/\d+ +pass",
        r"higgs-audio-v3/tail +grid +fail 192/300 +fail \d+/612 +pass 612",
        r"got +\[7680:55680\]  48,000 samples\n  expected  \[7125:55125\]  48,000 samples",
        r"got +145 frames.*\n  expected  144 frames",
        # The error grows from nothing, so the sample at which it outgrows rounding depends on the CPU's kernels.
        r"\(vllm-omni 0.32.0rc1\)(\n  .*)+ seam \d+ (.*\n  )+pretrained weights on cpu.*(\n  .*)+\n+OK",
        r"the same speech: pretrained weights on cpu, worst seam [\d.]+ dB \(rounding\)",
        "red was red and green was green",
    ):
        assert re.search(line, done.out), done.out
    takes = re.findall(r"(?:the stream|one-shot decode): +(\S+)", done.out)
    assert [soundfile.info(tmp_path / take).duration for take in takes] == [12, 12]
    reported = run("report", "demo", "--json")
    # The newest release's producer reads one row a step, and is given no more.
    (tail,) = (r for r in reported.document["earlier"][-1]["results"] if (r["check"], r["method"]) == (TAIL, "trace"))
    assert (reported.status, kinds(tail)) == (0, TAIL_KINDS)


def test_every_method_and_path_catches_the_crop_fault(red):
    assert red.status == 1
    assert len(red.results(check=CROP)) == 4
    for result in red.results(check=CROP):
        (found,) = (each for each in result["findings"] if each["kinds"] == ["shifted", "padding"])
        assert found["shipped"] or result["path"] == "graph", "only batch one is captured in serving"
        assert found["case"]["calls"][0]["requests"] == [
            {"frames": 2, "context_frames": 1},
            {"frames": 3, "context_frames": 0},
        ]
        assert "got       [7680:55680]  48,000 samples" in found["named"]["detail"]


def test_the_tail_fault_has_three_faces_and_is_heard(red):
    assert kinds(red.result(check=TAIL, method="trace")) == TAIL_KINDS
    heard = {each["name"]: each["value"] for each in red.result(check=TAIL, method="bitwise")["measurements"]}
    assert heard["decoder frames"] == heard["decoder frames of the right codes"] + 1
    assert heard["change"] != 0


def test_a_result_states_its_conditions_and_no_path_of_the_machine(red, folder):
    setup = red.result(check=CROP, method="bitwise", path="graph")["setup"]
    stated = {
        "weights": "seeded",
        "dtype": "float32",
        "tf32": False,
        "threads": 1,
        "hop_samples": 1920,
        "trim_samples": 555,
    }
    assert stated.items() <= setup.items()
    assert setup["graphs"] == ("real" if torch.cuda.is_available() else "emulated")
    assert red.document == json.loads((folder / "red" / "result.json").read_text())
    assert not re.search(r'[" ]/(tmp|home|root|usr)/|://', red.out)


def test_evidence_holds_the_shift_and_the_poison_control(red, folder):
    found = red.result(check=CROP, method="bitwise", path="eager")["findings"][0]
    tensors = load_file(folder / "red" / found["folder"] / "tensors.safetensors")
    assert torch.equal(tensors["actual"][:, :-555], tensors["expected"][:, 555:])
    assert torch.equal(tensors["actual"][:, :-555], tensors["poisoned"][:, :-555])
    assert not torch.equal(tensors["actual"], tensors["poisoned"])


@pytest.mark.parametrize("method", ["trace", "bitwise"])
def test_a_saved_finding_replays_red_and_then_green(red, folder, run, tmp_path, method):
    found = red.result(check=CROP, method=method, path="eager")["findings"][0]
    shutil.copy(folder / "red" / found["folder"] / "case.json", tmp_path)
    again = run("replay", "case.json", "--json")
    assert (again.status, again.result(path="eager")["findings"][0]["id"]) == (1, found["id"])
    assert run("replay", "case.json", GREEN).status == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser_at_phone_width(red, folder, tmp_path):
    # The page runs no script, so a page around it does the looking.
    (tmp_path / "look.html").write_text(
        f"""<iframe src="{(folder / "red" / "report.html").as_uri()}" width="360" height="640" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.body.textContent = 'SEEN' + JSON.stringify({{
            overflow: root.scrollWidth - root.clientWidth,
            first: page.body.innerText.split('\\n')[0],
            modelsTop: page.getElementById('models').getBoundingClientRect().top,
            seconds: [...page.querySelectorAll('audio')].map(player => player.src.length),
            drawn: ['.lane rect', '.trace .line', '.map path'].map(what => page.querySelector(what).getBBox().width),
            fetched: this.contentWindow.performance.getEntriesByType('resource').length,
        }})"></iframe>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        (tmp_path / "look.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"SEEN(\{.*\})", dom)[1])
    assert (seen["overflow"], seen["first"], seen["fetched"]) == (0, "FAIL vllm-omni 0.28.0", 0)
    assert seen["modelsTop"] < 250
    assert min(seen["seconds"]) > 1000
    assert all(seen["drawn"])


def test_the_fixed_release_passes_the_whole_grid_and_is_proved(run):
    done = run("check", GREEN, "-c", CROP, "-c", GRAPH, "-m", "grid", "-m", "proof", "--json")
    assert done.status == 0
    assert [done.result(method="grid")[key] for key in ("verdict", "cases", "failed")] == ["pass", 823_296, 0]
    assert [result["verdict"] for result in done.results(method="proof")] == ["pass", "pass"]
    assert "every width" in done.result(check=CROP, method="proof")["setup"]["domain"]


def test_the_faulty_release_fails_a_share_of_the_grid_and_is_refuted(run):
    assert ("shifted", "padding") in kinds(
        run("check", RED, "-c", CROP, "-m", "grid", "--shard", "1/8", "--json").result()
    )
    assert run("check", RED, "-c", CROP, "-m", "proof", "--jobs", 1, "--json").result()["verdict"] == "fail"


def test_the_fixed_release_is_bitwise_exact_in_bfloat16(run):
    done = run("check", GREEN, "-c", CROP, "-c", GRAPH, "-m", "bitwise", "--dtype", "bfloat16", *FEW)
    assert [result["verdict"] for result in done.results()] == ["pass"] * 3
    assert all(result["counters"]["graph_replays"] for result in done.results(path="graph"))


def test_where_faults_came_and_went(run):
    releases = [f"vllm-omni==0.{minor}.0" for minor in (20, 24, 26)]
    checks = ("-c", CROP, "-c", GRAPH, "-c", "qwen3-omni/offline", "-m", "trace")
    done = run("compare", *releases, *checks, "--examples", 0, "--jobs", 1, "--json")
    runs = [*done.document["earlier"], done.document]

    def verdicts(check):
        return [{result["verdict"] for result in each["results"] if result["check"] == check} for each in runs]

    assert verdicts(CROP) == verdicts("qwen3-omni/offline") == [{"fail"}] * 3
    assert verdicts(GRAPH) == [{"fail"}, {"pass"}, {"pass"}]
    assert done.status == 0


def test_transformers_loses_samples_at_frame_300(run):
    (found,) = run("check", "transformers==5.27.1", *FEW).result()["findings"]
    assert found["named"]["detail"][-2].endswith("576,810 samples")
    assert found["named"]["detail"][-1].endswith("577,365 samples")


def test_sglang_omni_streams_every_sample(run):
    assert run("check", "sglang-omni==0.1.9", "-c", "qwen3-omni/stream", *FEW).result()["verdict"] == "pass"


def test_list_says_what_a_release_supports(run):
    done = run("list", "vllm-omni==0.18.0")
    assert re.search(rf"{CROP} .* supported", done.out)
    assert re.search(rf"{TAIL} .* skip: this target has no Higgs", done.out)
    assert re.search(r"fish-speech/seams .* skip: this target has no such pipeline", done.out)


def test_list_names_every_pipeline_that_ends_in_audio_with_its_checks_or_a_reason(run):
    done = run("list", "vllm-omni==0.32.0rc1", env={"COLUMNS": "300"})
    assert (done.status, "error:" in done.out) == (0, False), done.out
    for line in (
        r"qwen3-tts/stream +values +has its pipeline",
        r"arktts +audio8-tts/seams, audio8-tts/stream",
        r"aura_omni +unchecked: no model file runs its talker; qwen3-tts has the same producer",
        r"minimax_music3 +unchecked: no model file runs minimax_music3.ar2acoustic_async_chunk",
        r"qwen3_tts_fused +unchecked: .* its one stage",
        r"taomate_h3 +unchecked: what it streams is not audio",
        r"covo_audio +unchecked: it names no producer",
    ):
        assert re.search(line, done.out), line


@pytest.mark.native
def test_native_and_isolated_imports_agree(run):
    program = (os.environ["SEAMPROOF_NATIVE_PYTHON"], "-c", "from seamproof.harness.cli.app import main; main()")
    seen = {}
    for imports in ("native", "isolated"):
        options = ("--imports", imports, "-m", "trace", "-m", "bitwise", "--timeout", 600, *FEW)
        done = run("check", "installed", *options, program=program)
        assert done.document["environment"]["imports"] == imports
        seen[imports] = [
            (r["check"], r["method"], r["path"], r["verdict"], r["failed"], kinds(r)) for r in done.results()
        ]
    assert seen["native"] == seen["isolated"]
