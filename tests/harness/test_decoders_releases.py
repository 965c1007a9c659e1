"""The decoder checks on real releases."""

import pytest
import soundfile

from seamproof.harness.engines.vllm_omni.checks import DECODERS as CHECKS
from support import kinds, seamproof

NEWEST = "vllm-omni==0.30.0"
EVERY_CHECK = [argument for check in CHECKS for argument in ("-c", check.id)]
FORGOTTEN, PADDED = ("wrong-context", "wrong-value"), ("padding", "wrong-value")
OPTIONS = ("--jobs", 1, "--device", "cpu", "--json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("decoders")


@pytest.fixture(scope="module")
def newest(folder):
    """The named and pinned cases alone."""
    return seamproof("check", NEWEST, *EVERY_CHECK, "--examples", 0, "--out", "run", *OPTIONS, cwd=folder)


def finding(result, wanted):
    (only,) = (each for each in result["findings"] if tuple(each["kinds"]) == wanted)
    return only


def test_the_newest_release_has_these_faults_and_no_other(newest):
    found = {
        (result["check"], result["path"], tuple(each["kinds"]), each["shipped"])
        for result in newest.results()
        for each in result["findings"]
    }
    assert found == {
        ("fish-speech/crop", None, ("repeated",), True),
        ("mimo-audio/crop", None, ("padding",), False),
        ("mimo-audio/graph", None, ("padding",), True),
        ("moss-tts/graph", "chunks-v2", PADDED, True),
        ("moss-tts/graph", "chunks-v2", ("wrong-context",), True),
        *(
            (f"qwen3-tts/{subject}", "chunks", way, False)
            for subject in ("crop", "graph")
            for way in (FORGOTTEN, PADDED)
        ),
    }
    assert {result["verdict"] for result in newest.results()} == {"pass", "fail"}


def test_seeded_weights_and_emulated_graphs_are_labelled(newest):
    for result in newest.results():
        graphs = result["check"].endswith("/graph")
        assert result["setup"]["graphs"] == ("emulated" if graphs else "none")
        assert bool(result["counters"].get("graph_replays")) == graphs
        assert result["setup"]["weights"] == ("seeded" if result["method"] == "bitwise" else "none (tracer)")


def test_a_real_decoder_gives_each_finding_a_size_and_a_second_to_hear(newest, folder):
    for result in newest.results(method="bitwise"):
        for each in result["findings"]:
            worst, heard = each["worst"], folder / "run" / each["folder"] / "hear-expected.wav"
            assert worst["effect"] == "audio"
            assert (worst["snr_db"] is not None) == bool(worst["wrong"])
            assert soundfile.info(heard).duration >= 1


def test_a_fault_at_a_chunks_first_sample_is_heard_behind_its_context(newest, folder):
    found = finding(newest.result(check="fish-speech/crop", method="bitwise"), ("repeated",))
    right, wrong = (
        soundfile.read(folder / "run" / found["folder"] / f"hear-{side}.wav")[0] for side in ("expected", "actual")
    )
    at, rate = found["sample"]["fault"], found["sample"]["sample_rate"]
    assert found["worst"]["repeated"] == pytest.approx(1000 / rate, abs=1e-4)
    assert at > rate / 4
    assert (wrong[: at - 50] == right[: at - 50]).all()
    assert (wrong[at + 1 : at + 1001] == right[at : at + 1000]).all()


def test_a_saved_finding_replays(newest, folder):
    saved = finding(newest.result(check="moss-tts/graph", path="chunks-v2"), PADDED)
    replayed = seamproof("replay", f"run/findings/{saved['id']}/case.json", cwd=folder)
    assert replayed.status == 1
    assert "13 frames of padding" in replayed.out


def test_generated_chunks_find_the_forgotten_one(newest, run):
    fixed = finding(newest.result(check="qwen3-tts/crop", path="chunks"), FORGOTTEN)
    searched = run("check", NEWEST, "-c", "qwen3-tts/crop", "-m", "bitwise", "--examples", 15, *OPTIONS)
    assert finding(searched.result(path="chunks"), FORGOTTEN)["failed"] > fixed["failed"]


def test_a_release_that_sends_windows_passes_the_same_chunks(run):
    checks = ("-c", "qwen3-tts/crop", "-c", "fish-speech/crop")
    older = run("check", "vllm-omni==0.26.0", *checks, "--examples", 0, *OPTIONS)
    chunks = older.result(path="chunks")
    assert chunks["verdict"] == "pass"
    assert chunks["named"]["adaptive-chunks"]
    assert kinds(older.result(check="fish-speech/crop", method="trace")) == {("repeated",)}
    assert older.result(check="fish-speech/crop", method="bitwise")["verdict"] == "skip"


def test_a_target_without_the_models_is_never_a_pass(run):
    finished = run("check", "reference", *EVERY_CHECK, *OPTIONS)
    assert finished.status == 2
    assert all(result["reason"].startswith("this target has no ") for result in finished.results())


def test_a_stage_that_reads_flat_metadata_is_an_error_and_not_a_finding(run):
    result = run("check", "vllm-omni==0.18.0", "-c", "mimo-audio/crop", "-m", "trace", *OPTIONS).result()
    assert (result["verdict"], result["findings"]) == ("error", [])
    assert "flat metadata" in result["reason"]
