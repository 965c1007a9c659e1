"""Reports within GitHub's limits, and run folders after a run that could not end."""

import subprocess
import sys
import time

import pytest

from seamproof.reports.annotations import workflow_annotations
from seamproof.reports.markdown import render_markdown
from seamproof.reports.model import Impact
from support import a_run, finding, result


def many(count, **fields):
    """Each loses more audio than the one before."""
    found = (finding(check=f"m{n}/seams", worst=Impact("audio", lost=n + 1), **fields) for n in range(count))
    return a_run(*(result("fail", each, check=f"m{n}/seams") for n, each in enumerate(found)))


@pytest.mark.parametrize(("accepted", "level"), [(None, "error"), ("known", "warning")])
def test_the_gravest_findings_are_among_the_ten_annotations_that_are_shown(accepted, level):
    titles = [line.partition("/")[0] for line in workflow_annotations(many(30, accepted=accepted))]
    assert titles[:10] == [f"::{level} title=m{n}" for n in range(29, 19, -1)]


def test_a_summary_stays_under_a_mebibyte_and_keeps_the_gravest():
    text = render_markdown(many(60, detail=["é" * 100] * 150))
    assert len(text.encode()) < 1 << 20
    assert ("Finding: m59/seams" in text, "Finding: m0/seams" in text, "are left out" in text) == (True, False, True)
    assert text.count("```") % 2 == 0


@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_command_leaves_no_draft_unless_that_holds_the_earlier_run(tmp_path, replacing):
    code = f"""
import os, pathlib
from seamproof.reports.store import RunFolder
with RunFolder(pathlib.Path("run")) as folder:
    (folder.scratch / {"old" if replacing else "new"!r}).mkdir()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    deadline = time.monotonic() + (0.5 if replacing else 30)
    while (left := list((tmp_path / "run").iterdir())) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(left) == replacing
