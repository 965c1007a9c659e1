"""What users stored in format 1 must keep working. Commit ed8d95b wrote these files, and they are never regenerated.

The top folder holds crop and tail cases. Each folder in it holds one of the other four case types.
"""

import json

import pytest

from seamproof.harness.running.messages import Task
from seamproof.harness.running.pool import Quiet
from seamproof.harness.running.run import Resources, checks_of
from seamproof.harness.targets.resolve import resolve
from seamproof.reports.model import Options
from seamproof.reports.store import load_case, load_run
from support import CROP, ROOT, TAIL

STORED = ROOT / "tests" / "reports" / "format-1"
RELEASE = "vllm-omni==0.30.0"
STREAMS = [f"{model}/stream" for model in ("fish-speech", "qwen3-omni", "higgs-audio-v3", "moss-tts")]

# For each folder: its target, the options of its run, and how many findings it has.
RUNS = {
    ".": ("vllm-omni==0.28.0", ("-c", CROP, "-c", TAIL, "-m", "trace"), 6),
    "sessions": (STORED / "sessions" / "engine.py", (), 2),
    "streams": (RELEASE, [word for check in STREAMS for word in ("-c", check)], 11),
    "stages": (RELEASE, ("-c", "fish-speech/crop", "-m", "trace"), 1),
    "feeds": (RELEASE, ("-c", "qwen3-tts/crop", "-m", "bitwise"), 2),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_whole(run, name):
    stored = json.loads((STORED / name / "result.json").read_text())
    findings = [finding for result in stored["results"] for finding in result["findings"]]
    assert len(load_run(STORED / name).distinct_findings()) == RUNS[name][2]
    done = run("report", STORED / name, "--out", "again")
    assert done.status == 1
    assert all(finding["summary"] in done.out for finding in {f["id"]: f for f in reversed(findings)}.values())


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_baseline_still_accepts_its_findings(run, name):
    target, options, findings = RUNS[name]
    baseline = ("--baseline", STORED / name / "baseline.toml")
    done = run("check", target, *options, "--examples", 0, "--jobs", 1, "--device", "cpu", *baseline, "--json")
    accepted = {finding["id"] for result in done.results() for finding in result["findings"] if finding["accepted"]}
    # No baseline accepts what was found after it was written: these streams had no parked ending.
    later = [finding for result in done.results() for finding in result["findings"] if not finding["accepted"]]
    assert all(finding["case"]["talks"][0]["parked"] for finding in later)
    assert (done.status, len(accepted)) == (int(name == "streams"), findings)


@pytest.mark.parametrize("name", RUNS)
def test_every_stored_case_fails_as_it_did(name, tmp_path):
    target = resolve(str(RUNS[name][0]))
    checks = {check.id: check for check in checks_of(target)}
    cases = [load_case(file) for file in sorted((STORED / name / "findings").rglob("case.json"))]
    tasks = [
        Task(check=checks[c.check], method=c.method, path=c.path, dtype=c.dtype, goal="replay", case=c.case)
        for c in cases
    ]
    with Resources(scratch=tmp_path, jobs=1).pool(target, Options(device="cpu"), 1) as pool:
        answers = pool.run(tasks, Quiet())
    assert len(cases) >= RUNS[name][2]
    for case, answer in zip(cases, answers, strict=True):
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
