"""Whatever is wrong, the user gets one clear line, no traceback, and never exit status 0."""

import json
import signal
import subprocess
import zipfile

import pytest
import torch

from support import CODE2WAV, CROP, GRAPH, HIGGS, SEAMPROOF, TAIL, WRAPPER

GRID = ("-c", TAIL, "-m", "grid", "--jobs", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "vllm-omni==0.99.0"], "there is no release vllm-omni==0.99.0; the package index has"),
        (["check", "vllm-omni==latest"], "not one exact version"),
        (["check", "numpy==2.0"], "there are no checks for 'numpy'"),
        (["check", "."], "holds no vllm_omni/"),
        (["check", "nowhere"], "no such target"),
        (["check", "installed"], "is not installed"),
        (["check", ".@main"], "git cannot read that revision"),
        (["check", "reference:typo"], "no planted fault 'typo'"),
        (["check", "reference", "-c", "qwen3-omni/corp"], "did you mean qwen3-omni/crop?"),
        (["check", "reference", "-m", "gird"], "did you mean grid?"),
        (["check", "reference", "-c", TAIL, "-m", "proof"], "none of the chosen checks has the method proof"),
        (["check", "reference", "--shard", "0/2"], "is not I/N"),
        (["check", "reference", "--jobs", "0"], "--jobs"),
        (["check", "reference", "--device", "tpu"], "there is no device"),
        (["check", "reference", "--weights", "qwen=seeded"], "names the model 'qwen'"),
        (["check", "reference", "--weights", "./missing"], "existing folder"),
        (["check", "reference", "--baseline", "missing.toml"], "cannot read missing.toml"),
        (["compare", "reference"], "at least two targets"),
        (["check", "reference", "-c", "unchecked", "--weights", "some/repo"], "runs no real decoder"),
        (["check", "reference", "--weights", "unchecked=."], "runs no real decoder"),
        (["compare", "reference", "reference", "--allow-removed", "audio8_tts"], "did you mean audio8-tts"),
        (["replay", "missing.json"], "cannot read missing.json"),
        (["report", "."], "cannot read result.json"),
        (["chekc"], "No such command"),
    ],
)
def test_bad_usage(run, arguments, message):
    done = run(*arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("option", [("--device", "cuda"), ("--profile", "release")])
def test_nothing_falls_back_from_the_gpu(run, option):
    done = run("check", "reference", *option, "--jobs", 1)
    assert (done.status, "needs a CUDA GPU" in done.err) == (2, True)


def misbehaving(statement):
    return f"def talker2code2wav(source_outputs, prompt):\n    {statement}"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("del talker2code2wav_async_chunk", "has no talker2code2wav_async_chunk"),
        ("def talker2code2wav(a, b, c, d): pass", "does not know how to call talker2code2wav(a, b, c, d)"),
        ("import sys; sys.exit(0)", "called sys.exit(0)"),
        (misbehaving("import os; os._exit(0)"), "exited with status 0"),
        (misbehaving("import ctypes; ctypes.string_at(0)"), "was killed (Segmentation fault)"),
        (misbehaving("source_outputs[0].request_id"), "seamproof does not supply"),
        (
            "import absent_package\n" + misbehaving("return [] if absent_package.FLAG else []"),
            "value of absent_package.FLAG",
        ),
        (
            "import absent_package\n" + misbehaving("try: absent_package.run()\n    except: return []"),
            "absent_package.run",
        ),
        ("import absent_package\n@absent_package.wrap\n" + misbehaving("return []"), "value of absent_package.wrap"),
        (
            "import absent_package\n@absent_package.config\nclass Sizes: pass\n" + misbehaving("Sizes(frames=1)"),
            "value of absent_package.config",
        ),
    ],
)
def test_a_target_that_cannot_be_checked(checkout, run, code, message):
    done = run("check", checkout.append(HIGGS, code).root, *GRID, "--imports", "isolated")
    assert done.status == 2
    assert message in done.out
    assert str(checkout.root) not in done.out


def test_a_hang_is_stopped_and_finished_results_are_kept(checkout, run):
    checkout.append(HIGGS, misbehaving("while True: pass"))
    done = run(
        "check",
        checkout.root,
        "-c",
        GRAPH,
        "-c",
        TAIL,
        "-m",
        "trace",
        "--examples",
        0,
        "--timeout",
        8,
        "--jobs",
        1,
        "--json",
    )
    assert (done.status, done.result(check=GRAPH)["verdict"]) == (2, "pass")
    assert "no progress for 8 s" in done.result(check=TAIL)["reason"]


def test_a_finding_outranks_a_later_crash_and_printing_does_no_harm(checkout, run):
    checkout.append(HIGGS, "import os\nprint('{noise')\ndef talker2code2wav_async_chunk(a, b, c, d): os._exit(3)")
    done = run("check", checkout.root, *GRID, "--json")
    assert (done.status, done.result()["verdict"]) == (1, "fail")
    assert "exited with status 3" in done.result()["reason"]


def test_ctrl_c_leaves_a_readable_run(checkout, run, tmp_path):
    checkout.append(HIGGS, misbehaving("while True: pass"))
    command = [
        SEAMPROOF,
        "check",
        checkout.root,
        "-c",
        GRAPH,
        "-c",
        TAIL,
        "-m",
        "trace",
        "--examples=0",
        "--jobs=1",
        "--out=run",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("[1/2]"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    results = json.loads((tmp_path / "run" / "result.json").read_text())["results"]
    assert [(result["verdict"], result["reason"]) for result in results] == [
        ("pass", None),
        ("error", "the run was interrupted"),
    ]
    assert process.returncode == run("report", "run").status == 2


def test_a_missing_crop_is_an_error(checkout, run):
    done = run("check", checkout.replace(CODE2WAV, "chunked_decode_streaming", "pass").root, "-c", CROP, "--jobs", 1)
    assert (done.status, "has no chunked_decode_streaming" in done.out) == (2, True)


def test_a_crop_that_its_own_packer_cannot_call_is_a_finding(checkout, run):
    checkout.replace(CODE2WAV, "chunked_decode_streaming", "def chunked_decode_streaming(self, codes, left): pass")
    done = run("check", checkout.root, "-c", CROP, "-m", "trace", "--examples", 0, "--jobs", 1)
    assert (done.status, "raised TypeError" in done.out) == (1, True)


def test_a_wrapper_that_goes_eager_in_silence_is_not_a_pass(checkout, run):
    checkout.replace(WRAPPER, "_capture", "def _capture(self, *arguments): raise RuntimeError")
    done = run("check", checkout.root, "-c", GRAPH, "-m", "trace", "--jobs", 1)
    assert (done.status, "no graph was replayed" in done.out) == (2, True)


def test_a_package_with_nothing_to_check_is_not_a_pass(run, tmp_path):
    (tmp_path / "vllm_omni").mkdir()
    done = run("check", ".", "-m", "trace", "--jobs", 1, "--json")
    assert (done.status, done.results(verdict="pass")) == (2, [])


@pytest.mark.parametrize(
    ("name", "message"), [("vllm_omni/../../escape.py", "leaves its folder"), ("other/a.py", "holds no")]
)
def test_a_wheel_cannot_write_outside_the_cache(run, tmp_path, name, message):
    with zipfile.ZipFile(tmp_path / "bad.whl", "w") as wheel:
        wheel.writestr(name, "")
    done = run("check", "bad.whl", env={"SEAMPROOF_CACHE": str(tmp_path / "cache")})
    assert (done.status, message in done.err) == (2, True)
    assert not list(tmp_path.rglob("*.py"))


def test_with_no_downloads_the_demo_says_so_and_uses_planted_faults(run, tmp_path):
    empty = dict.fromkeys(["SEAMPROOF_CACHE", "HF_HUB_CACHE"], str(tmp_path / "cache"))
    done = run("demo", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "HF_HUB_OFFLINE": "1", **empty})
    assert "Leaving out the pretrained decoder's stream" in done.out
    assert done.status == 0
    assert done.out.startswith("No package index")
    assert "(reference:own-length-trim)" in done.out
    assert "(reference:specials-as-zero)" in done.out
