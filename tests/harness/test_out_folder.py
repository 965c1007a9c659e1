"""`--out` on a folder that holds something: nothing of the user's is lost, and no finished run to an unfinished one."""

import signal
import subprocess

import numpy as np
import pytest
import soundfile

from seamproof.reports.store import RunFolder, load_run
from support import SEAMPROOF, TAIL, a_run, finding, result

SWEEP = ("-c", TAIL, "-m", "trace", "--examples", "100000", "--jobs", "1")


@pytest.fixture
def finished(tmp_path):
    with RunFolder(tmp_path / "run") as folder:
        folder.save(a_run(result("fail", finding())))
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("command", "cue", "stop"),
    [
        (("check", "reference"), "[1/", signal.SIGINT),
        (("compare", "reference", "reference"), "[1/", signal.SIGTERM),
    ],
)
def test_an_interrupted_run_is_kept_apart_from_a_finished_one(finished, command, cue, stop):
    before = {file: file.read_bytes() for file in finished.rglob("*.*")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([SEAMPROOF, *command, *SWEEP, "--out", finished], **pipes) as process:
        next(line for line in process.stderr if line.startswith(cue))
        process.send_signal(stop)
        out, _ = process.communicate()
    assert process.returncode == 2
    assert {file: file.read_bytes() for file in before} == before
    (partial,) = finished.glob("interrupted-*")
    assert f"saved in {partial}" in out
    assert "the run was interrupted" in {each.reason for each in load_run(partial).results}


def test_takes_in_the_run_folder_outlive_their_comparison(run, finished):
    (finished / "takes").mkdir()
    takes = [finished / "takes" / name for name in ("a.wav", "b.wav")]
    for seed, take in enumerate(takes):
        soundfile.write(take, np.random.default_rng(seed).uniform(-0.5, 0.5, 800), 8000)
    assert run("audio", *takes, "--out", finished).status == 1
    # These two are the run's own, and the new run would write its excerpts in their place.
    excerpts = sorted(finished.glob("findings/*/*.wav"))
    before = [file.read_bytes() for file in (*takes, *excerpts)]
    assert run("audio", *excerpts, "--out", finished).status == 1
    assert run("report", finished).status == 1
    assert [file.read_bytes() for file in (*takes, *excerpts)] == before
