"""What users stored in format 1 must keep working. Commit ed8d95b wrote these files, and they are never regenerated.

The top folder holds crop and tail cases. Each folder in it holds one of the other four case types.
"""

import json
import shutil
from pathlib import Path

import pytest

from seamproof.harness.running.messages import Task
from seamproof.harness.running.run import checks_of
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Schedule
from seamproof.reports.baseline import accept, apply_baseline, baseline_notes, read_baseline
from seamproof.reports.model import Options
from seamproof.reports.store import load_case, load_run
from seamproof.reports.verdicts import outcome
from seamproof.sweeps.stored import read_case
from support import CROP, ROOT, TAIL, a_run, answers, finding, kinds, result

STORED = ROOT / "tests" / "reports" / "format-1"
RELEASE = "vllm-omni==0.30.0"

# For each folder: its target, the options of its run, and how many findings it has.
RUNS = {
    ".": ("vllm-omni==0.28.0", ("-c", CROP, "-c", TAIL, "-m", "trace"), 6),
    "sessions": (STORED / "sessions" / "engine.py", (), 2),
    "streams": (RELEASE, (), 11),
    "stages": (RELEASE, ("-c", "fish-speech/crop", "-m", "trace"), 1),
    "feeds": (RELEASE, ("-c", "qwen3-tts/crop", "-m", "bitwise"), 2),
}
# The `stream` checks now run the whole engine, on other cases.
UNCHANGED = [name for name in RUNS if name != "streams"]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_whole(run, name):
    stored = json.loads((STORED / name / "result.json").read_text())
    findings = [each for own in stored["results"] for each in own["findings"]]
    assert len(load_run(STORED / name).distinct_findings()) == RUNS[name][2]
    done = run("report", STORED / name, "--out", "again")
    assert done.status == 1
    assert all(finding["summary"] in done.out for finding in {f["id"]: f for f in reversed(findings)}.values())


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_stored_baseline_still_accepts_its_findings(run, name):
    target, options, findings = RUNS[name]
    baseline = ("--baseline", STORED / name / "baseline.toml")
    done = run("check", target, *options, "--examples", 0, "--jobs", 1, "--device", "cpu", *baseline, "--json")
    accepted = {finding["id"] for result in done.results() for finding in result["findings"] if finding["accepted"]}
    assert (done.status, len(accepted)) == (0, findings)


@pytest.mark.parametrize("name", UNCHANGED)
def test_every_stored_case_fails_as_it_did(name, tmp_path):
    target = resolve(str(RUNS[name][0]))
    checks = {check.id: check for check in checks_of(target)}
    cases = [load_case(file) for file in sorted((STORED / name / "findings").rglob("case.json"))]
    tasks = [
        Task(check=checks[c.check], method=c.method, path=c.path, dtype=c.dtype, goal="replay", cases=[c.case])
        for c in cases
    ]
    assert len(cases) >= RUNS[name][2]
    for case, answer in zip(cases, answers(target, Options(device="cpu"), tasks, tmp_path), strict=True):
        assert case.id in [finding.id for finding in answer.result.findings], answer.result.reason


@pytest.mark.parametrize(
    "arguments",
    [
        [STORED / "findings" / "5d3b84" / "case.json"],
        [STORED / "sessions" / "findings" / "ccfb06" / "case.json", RUNS["sessions"][0]],
    ],
    ids=["release", "adapter"],
)
def test_the_command_replays_a_stored_case(run, arguments):
    assert run("replay", *arguments).status == 1


def stream_case(finding_id):
    return read_case(load_case(STORED / "streams/findings" / finding_id / "case.json").case, Schedule)


def test_a_stored_stream_case_is_the_schedule_that_it_describes():
    backlog, limited, segments, reused = map(stream_case, ["5766e4", "992ec4", "94eb8e", "087200"])
    assert (backlog.slots, [(r.words.frames, r.joins_at) for r in backlog.requests]) == (48, [(30, 0), *[(26, 4)] * 47])
    assert dict(limited.settings) == {"deploy": "higgs_multimodal_qwen3.yaml", "token_limit": 1}
    assert ([r.words.frames for r in segments.requests], dict(segments.settings)["segments"]) == ([1, 4, 2], "resumed")
    assert ([(r.words.frames, r.ending) for r in reused.requests], reused.gone_before(1)) == (
        [(30, "abort"), (9, "with")],
        [0],
    )
    with pytest.raises(ValueError, match="cannot be given a request with no frames"):
        stream_case("66b89b")


def test_the_command_replays_a_stored_stream_case_on_the_whole_engine(run):
    done = run("replay", STORED / "streams/findings/992ec4/case.json", "--json")
    assert (done.status, done.result()["method"], kinds(done.result())) == (1, "values", {("lost",)})


def test_a_stored_stream_entry_is_named_and_its_reason_is_carried_over(tmp_path):
    file = Path(shutil.copy(STORED / "streams/baseline.toml", tmp_path))
    found = [finding([kind], "fish-speech/stream", pinned_sketch=[(1.0, 1e-8)]) for kind in ("lost", "shifted")]
    now = a_run(
        result("fail", *found, check="fish-speech/stream", method="values", drawn="new", setup={"engine": "real"})
    )
    held = apply_baseline(now, read_baseline(file))
    assert outcome(held).status == 1
    assert [note.split()[2] for note in baseline_notes(held) if "no longer plays" in note] == ["5766e4", "b9e355"]
    assert [entry.reason for entry in accept(now, file, reason=None)] == ["stored for the format test"] * 2
    assert (outcome(apply_baseline(now, entries := read_baseline(file))).status, len(entries)) == (0, 12)
