"""What users stored in format 1 must keep working. These files are never regenerated."""

from seamproof.reports.store import load_run
from support import CROP, ROOT, TAIL

STORED = ROOT / "tests" / "reports" / "format-1"


def test_a_stored_run_opens_whole(run):
    assert len(load_run(STORED).distinct_findings()) == 6
    done = run("report", STORED, "--out", "again")
    assert (done.status, "[7680:55680]" in done.out) == (1, True)


def test_a_stored_baseline_still_accepts_its_findings(run):
    options = ("-c", CROP, "-c", TAIL, "-m", "trace", "--examples", 0, "--jobs", 1)
    done = run("check", "vllm-omni==0.28.0", *options, "--baseline", STORED / "baseline.toml")
    assert (done.status, "6 findings accepted" in done.out) == (0, True)


def test_a_stored_case_still_replays(run):
    assert run("replay", STORED / "findings" / "5d3b84" / "case.json").status == 1
