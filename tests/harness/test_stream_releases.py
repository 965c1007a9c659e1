import json
import subprocess
import sys

import msgspec
import pytest

from seamproof.fixtures.named_streams import REGRESSIONS
from seamproof.harness.engines.checks import CHECKS
from seamproof.harness.engines.vllm_omni.streams.models import producers_in
from seamproof.reports.causes import by_cause
from seamproof.reports.changes import standing
from seamproof.reports.harm import describe
from seamproof.reports.model import Run
from support import kinds, seamproof

LOST, REPEATED, LEFT, INHERITED = ("lost",), ("repeated",), ("state-left",), ("lost", "state-left")
FINISH = ("finish",)

FAULTS_IN_0_30 = {
    "fish-speech": {LOST, REPEATED},
    "higgs-audio-v2": {LOST, ("wrong-value",)},
    "higgs-audio-v3": {LOST, ("invalid-frame",), ("wrong-context",), LEFT, INHERITED},
    "mimo-audio": {REPEATED, ("padding",)},
    "moss-tts": {LEFT},
    "qwen3-omni": {LEFT, INHERITED, ("state-left", "raised"), LOST, FINISH},
    "qwen3-tts": {LOST, FINISH},
    "voxtral-tts": {LOST},
}

# One process holds one target. This one runs each control, and the cases that were written for no model.
WITHOUT_NAMED_CASES = """
import json, sys
from seamproof.harness.loading.source import Source
from seamproof.harness.engines.vllm_omni.streams.models import producers_in
from seamproof.harness.engines.vllm_omni.streams.sweep import StreamJudge
from seamproof.harness.targets.resolve import resolve
from seamproof.sweeps.stream import pinned_cases

source, report = Source(resolve("vllm-omni==" + sys.argv[1]), native=False), {}
for model in sys.argv[2:]:
    for producer in producers_in(model.replace("-", "_")).values():
        judge = StreamJudge(producer, source)
        cases = [case for case in pinned_cases(judge.domain) if case.as_deployed and not case.lag_steps]
        found = {mismatch.kinds for case in cases for mismatch in judge.judge(case)}
        report[model] = {"found": sorted(found), "control": [mismatch.summary for mismatch in judge.control()]}
print(json.dumps(report))
"""


def check(version, *models, cwd, examples=0):
    chosen = [word for model in models for word in ("-c", f"{model}/stream")]
    return seamproof("check", f"vllm-omni=={version}", *chosen, "--examples", examples, "--jobs", 1, "--json", cwd=cwd)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("streams")


@pytest.fixture(scope="module")
def latest(folder):
    return check("0.30.0", "*", cwd=folder, examples=8)


def test_every_regression_belongs_to_a_model():
    assert set(REGRESSIONS) <= {check.model for check in CHECKS}


def test_0_30_shows_its_faults_and_no_others(latest):
    failed = {r["check"].partition("/")[0]: kinds(r) for r in latest.results(verdict="fail")}
    assert failed == FAULTS_IN_0_30
    assert len(latest.results(verdict="pass")) == 19 - len(FAULTS_IN_0_30)
    assert latest.status == 1


@pytest.mark.parametrize(
    ("model", "of_kinds", "got", "shipped"),
    [
        ("fish-speech", LOST, "5 frames: 0–3, 29", True),
        ("mimo-audio", REPEATED, "60 frames: 0–29, 0–29", True),
        ("higgs-audio-v3", INHERITED, "39 frames: 1–39", False),
    ],
)
def test_a_finding_says_which_frames_arrived(latest, model, of_kinds, got, shipped):
    (finding,) = (f for f in latest.result(check=f"{model}/stream")["findings"] if tuple(f["kinds"]) == of_kinds)
    assert f"got       {got}" in finding["named"]["detail"]
    assert finding["shipped"] is shipped


def test_a_case_of_many_requests_is_followed_into_the_target(latest):
    findings = latest.result(check="fish-speech/stream")["findings"]
    assert [each["where"][0]["function"] for each in findings] == ["slow_ar_to_dac_decoder_async_chunk"] * 2


def test_a_finding_keeps_the_worst_of_its_cases(latest):
    run = msgspec.convert(latest.document, Run)
    worst = {(c.check, *c.finding.kinds): describe(c.finding.worst_shipped) for c in standing(run)}
    assert worst["fish-speech/stream", "lost"] == "1.16 s lost", "25 frames of 2,048 samples at 44.1 kHz"
    assert worst["moss-tts/stream", "state-left"] == "no audio is affected"
    (parked,) = (f for f in latest.result(check="qwen3-tts/stream")["findings"] if f["kinds"] == ["lost"])
    assert parked["impact"]["lost"] == 80 < parked["worst"]["lost"]


def test_one_fault_of_the_adapter_is_grouped_and_two_leaks_of_producers_are_not(latest, tmp_path):
    def leaks(done):
        groups = by_cause(standing(msgspec.convert(done.document, Run)))
        return [{c.check.partition("/")[0] for c in g.members} for g in groups if g.members[0].finding.kinds == [*LEFT]]

    assert sorted(map(list, leaks(latest))) == [["higgs-audio-v3"], ["moss-tts"], ["qwen3-omni"]]
    models = {"cosyvoice3", "glm-tts", "step-audio2"}
    assert leaks(check("0.26.0", *sorted(models), cwd=tmp_path)) == [models]


def test_every_pipeline_that_ends_in_audio_is_listed(latest):
    result = latest.result(check="unchecked/stream")
    listed = result["setup"]
    assert (result["verdict"], len(listed)) == ("skip", 37)
    assert listed["arktts"] == "audio8-tts/seams, audio8-tts/stream"
    assert listed["aura_omni"] == listed["qwen3_tts"], "they have the same producer and the same stage"
    assert listed["minimax_music3"].startswith("unchecked: no check runs minimax_music3.ar2acoustic_async_chunk")
    assert listed["covo_audio"] == "unchecked: no producer streams to its audio stage"
    assert result["reason"] == "unchecked: " + ", ".join(name for name in listed if "unchecked" in listed[name])


@pytest.mark.parametrize("version", ["0.18.0", "0.20.0"])
def test_payloads_that_are_dictionaries_are_read(version, tmp_path):
    done = check(version, "mimo-audio", "voxtral-tts", cwd=tmp_path)
    assert all(0 < result["failed"] < result["cases"] for result in done.results())
    mimo = done.result(check="mimo-audio/stream")
    assert REPEATED in kinds(mimo)
    assert not {LOST, ("wrong-context",)} & kinds(mimo)


def test_a_saved_finding_replays(latest, folder):
    (finding,) = latest.result(check="moss-tts/stream", verdict="fail")["findings"]
    (case_file,) = folder.rglob(f"findings/{finding['id']}/case.json")
    replayed = seamproof("replay", case_file, cwd=folder)
    assert replayed.status == 1
    assert "_moss_tts_state" in replayed.out


def test_a_release_that_fixed_a_fault_no_longer_shows_it(latest, tmp_path):
    old, newer = check("0.24.0", "qwen3-omni", cwd=tmp_path), check("0.26.0", "qwen3-omni", "fish-speech", cwd=tmp_path)
    omni, fish = {"check": "qwen3-omni/stream"}, {"check": "fish-speech/stream"}
    assert [run.result(**omni)["named"]["finish-after-the-last-row"] for run in (old, newer)] == [False, True]
    assert [LOST in kinds(run.result(**omni)) for run in (old, newer)] == [True, False]
    assert FINISH in kinds(newer.result(**omni)), "a parked request gets no terminal chunk"
    assert [run.result(**omni)["named"]["short-beside-long"] for run in (newer, latest)] == [False, True]
    assert [run.result(**fish)["named"]["sender-behind-at-the-finish"] for run in (newer, latest)] == [False, True]


def test_a_release_without_the_producer_is_a_skip(tmp_path):
    results = check("0.22.0", "m[io]*", "voxtral-tts", cwd=tmp_path).results()
    verdicts = {(r["check"].partition("/")[0], r.get("path")): r["verdict"] for r in results}
    skipped = {key for key, verdict in verdicts.items() if verdict == "skip"}
    assert skipped == {("ming-tts", None), ("minicpmo-4-5", None), ("moss-tts", "raw")}
    assert set(verdicts.values()) == {"skip", "fail"}


def test_the_reference_has_no_streams(run):
    finished = run("check", "reference", "-c", "qwen3-omni/stream", "--json")
    assert finished.status == 2
    assert "no transfer adapter" in finished.result()["reason"]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("0.24.0", {"qwen3-omni": LOST}),
        ("0.30.0", {"fish-speech": LOST, "mimo-audio": REPEATED, "higgs-audio-v3": INHERITED}),
    ],
)
def test_general_cases_find_the_known_faults_and_the_planted_ones(version, expected):
    command = [sys.executable, "-c", WITHOUT_NAMED_CASES, version, *expected]
    report = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    for model, of_kinds in expected.items():
        assert list(of_kinds) in report[model]["found"]
        in_audio = {summary.startswith("right frames, wrong audio") for summary in report[model]["control"]}
        assert in_audio == ({False, True} if producers_in(model.replace("-", "_"))[None].player else {False})
