"""The gate as teams use it: baselines, shards, git, pytest and the GitHub Action."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seamproof.harness.errors import SeamproofError
from seamproof.harness.targets.archives import cached
from seamproof.harness.targets.resolve import resolve
from support import CODE2WAV, GRAPH, HIGGS, ROOT, TAIL, kinds, with_seamproof

DROPS_A_SAMPLE = """
_crop = Qwen3OmniMoeCode2Wav.chunked_decode_streaming
Qwen3OmniMoeCode2Wav.chunked_decode_streaming = lambda *a, **k: [audio[:, 1:] for audio in _crop(*a, **k)]
"""


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(
        command, cwd=folder, env=with_seamproof(), capture_output=True, text=True, check=True
    ).stdout.strip()


def commit(folder, message):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message, "--allow-empty")
    return git(folder, "rev-parse", "HEAD")


def test_a_baseline_accepts_the_known_fault_and_no_new_one(run, checkout, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.seamproof]\ncheck = ["{TAIL}"]\nmethod = ["trace"]\nexamples = 10\njobs = 1\n'
    )
    assert run("check", "vllm-omni==0.30.0", "--out", "first").status == 1
    assert run("baseline", "first", "--reason", "not fixed upstream yet").status == 0
    gate = ("--baseline", "seamproof-baseline.toml")

    known = run("check", checkout.root, *gate, "--seed", 7, "-m", "grid", "-m", "trace")
    assert known.status == 0
    assert "KNOWN higgs-audio-v3/tail  lost" in known.out

    # A second way of losing frames has the id of the accepted one.
    checkout.append(
        HIGGS, "_revert = _revert_delay_pattern\n_revert_delay_pattern = lambda codes: _revert(codes)[:, :29]"
    )
    planted = run("check", checkout.root, *gate)
    assert planted.status == 1
    assert "FAIL higgs-audio-v3/tail  lost" in planted.out
    assert "no longer matches" in planted.out


def test_jobs_and_shards_do_not_change_what_a_seed_finds(run):
    # 260 examples make two parts, so the merge has findings to join. With the proof's part, one shard has none.
    sweeps = ("-c", GRAPH, "-m", "trace", "-m", "proof", "--examples", 260, "--seed", 5)
    common = ("check", "reference:static-output", *sweeps, "--json")

    def found(done):
        return [{**result, "seconds": 0} for result in done.results()]

    one = run(*common, "--jobs", 1)
    assert one.status == 1
    assert found(run(*common, "--jobs", 2)) == found(one)
    for index in range(1, 5):
        run(*common, "--shard", f"{index}/4", "--out", index)
    merged = run("report", 4, 3, 2, 1, "--json")
    assert (merged.status, found(merged)) == (1, found(one))
    assert "shard 3/4 is missing" in run("report", 1, 2, 4).err


def test_the_bisect_recipe_skips_what_cannot_be_checked(checkout):
    (recipe,) = re.findall(r"^git bisect run sh -c '(.*)'$", (ROOT / "docs" / "ci.md").read_text(), re.MULTILINE)
    root, file = checkout.root, checkout.package / CODE2WAV
    git(root, "init", "-q")
    good, source = commit(root, "good"), file.read_text()
    commit(root, "still good")
    file.write_text("def broken(:")
    commit(root, "does not load")
    file.write_text(source)
    commit(root, "loads again")
    checkout.append(CODE2WAV, DROPS_A_SAMPLE)
    bad = commit(root, "the fault")
    git(root, "bisect", "start", bad, good)
    assert f"{bad} is the first bad commit" in git(root, "bisect", "run", "sh", "-c", recipe)
    assert "# skip:" in git(root, "bisect", "log")
    assert not git(root, "status", "--porcelain")


def test_every_form_of_a_target_has_the_same_content(checkout, tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path / "cache"))
    tree = resolve(str(checkout.root))
    git(checkout.root, "init", "-q")
    commit(checkout.root, "first")
    wheel = Path(shutil.make_archive(tmp_path / "engine", "zip", checkout.root, "vllm_omni")).rename(
        tmp_path / "engine.whl"
    )
    monkeypatch.syspath_prepend(checkout.root)
    assert {resolve(spec).sha256 for spec in (str(wheel), str(checkout.package), "installed")} == {tree.sha256}
    checkout.append(CODE2WAV, "# uncommitted")
    assert resolve(f"{checkout.root}@HEAD").sha256 == tree.sha256 != resolve(str(checkout.root)).sha256
    assert (checkout.package / CODE2WAV).read_text().endswith("# uncommitted")


def test_a_revision_of_a_subfolder_is_unpacked_without_its_links(tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path / "cache"))
    (package := tmp_path / "project" / "engine" / "vllm_omni").mkdir(parents=True)
    (package / "größe.py").write_text("1")
    (package / "link.py").symlink_to("größe.py")
    git(top := tmp_path / "project", "init", "-q")
    commit(top, "first")
    assert [file.name for file in Path(resolve(f"{package.parent}@HEAD").location).iterdir()] == ["größe.py"]
    with pytest.raises(SeamproofError, match="revision HEAD holds no vllm_omni"):
        resolve(f"{top}@HEAD")


def test_a_cache_entry_that_was_changed_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path))

    def entry():
        return cached("releases", "one", lambda into: (into / "a.py").write_text("right")) / "a.py"

    entry().write_text("edited")
    assert entry().read_text() == "right"


def test_the_checks_are_ordinary_tests_under_xdist(tmp_path):
    (tmp_path / "test_engine.py").write_text(
        f"""
import pytest
from seamproof.harness.testing import checks

CHECKS = checks("reference:static-output", check=["{GRAPH}", "higgs-audio-v3"], method="trace", examples=2)

@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_engine(check, tmp_path):
    check.run(tmp_path)
"""
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n", "2", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.search(r"1 failed, 1 passed, \d+ skipped", done.stdout), done.stdout
    assert "FAIL qwen3-omni/graph  overwritten" in done.stdout
    assert "replay: seamproof replay" in done.stdout


@pytest.mark.locates
@pytest.mark.parametrize(
    ("target", "against", "status", "annotation"),
    [
        (
            "reference:specials-as-zero",
            "reference",
            1,
            "::error title=higgs-audio-v3/tail%3A invalid-frame,file=reference/",
        ),
        ("nowhere", "", 2, "::error title=seamproof::could not check"),
    ],
)
def test_the_action_step(tmp_path, target, against, status, annotation):
    inputs = {"TARGET": target, "AGAINST": against, "ARGS": "-c */tail\n-m trace --examples 0 --jobs 1", "OUT": "run"}
    files = {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "output"}
    environment = with_seamproof(**inputs, **files)
    done = subprocess.run(
        ["bash", ROOT / "scripts" / "gate.sh"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == status
    assert annotation in done.stdout
    assert (tmp_path / "summary").read_text().startswith("### seamproof")
    assert (tmp_path / "output").read_text() == f"status={status}\n"


def test_the_action_keeps_its_run_for_the_next_job(tmp_path):
    inputs = {"TARGET": "reference", "AGAINST": "", "ARGS": f"-c {GRAPH} -m trace --examples 0", "KEPT": "kept"}
    for job in ("first", "second"):
        files = {"OUT": job, "GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "output"}
        script, environment = ["bash", ROOT / "scripts" / "gate.sh"], with_seamproof(**inputs, **files)
        done = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        assert ("reusing 1 of 1 parts" in done.stderr) == (job == "second")
    assert (tmp_path / "output").read_text() == "kept=true\nstatus=0\n" * 2


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint(tmp_path):
    documented = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)
    assert documented
    for index, text in enumerate(documented):
        (tmp_path / f"{index}.yml").write_text(text)
    files = [*(ROOT / ".github" / "workflows").iterdir(), *tmp_path.iterdir()]
    done = subprocess.run(["actionlint", *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_new_fault_fails_compare_and_a_fix_satisfies_expect_fix(run):
    options = ("-c", GRAPH, "-m", "trace", "--examples", 0, "--jobs", 1)
    fixed = run("compare", "reference:static-output", "reference", *options, "--expect-fix")
    assert (fixed.status, "FIXED qwen3-omni/graph  overwritten" in fixed.out) == (0, True)
    broken = run("compare", "reference", "reference:static-output", *options, "--json")
    assert (broken.status, kinds(broken.result())) == (1, {("overwritten",)})
