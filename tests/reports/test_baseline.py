import pytest

from seamproof.harness.errors import SeamproofError
from seamproof.harness.settings import read_settings
from seamproof.reports.baseline import accept, apply_baseline, baseline_notes, read_baseline
from seamproof.reports.model import ReportError
from seamproof.reports.verdicts import outcome
from support import a_run, finding, result


@pytest.fixture
def file(tmp_path):
    accept(a_run(result("fail", finding())), tmp_path / "baseline.toml", reason="déjà vu")
    return tmp_path / "baseline.toml"


@pytest.mark.parametrize(
    ("now", "status", "note"),
    [
        (result("fail", finding()), 0, None),
        (result("fail", finding(), finding(["padding"])), 1, None),
        (result("fail", finding(digest="other")), 1, "no longer matches"),
        (result("fail", finding(digest=None)), 1, "no longer matches"),
        (result(), 0, "no longer fails"),
        (result("error"), 2, None),
    ],
)
def test_only_the_accepted_wrong_outputs_pass(file, now, status, note):
    run = apply_baseline(a_run(now), read_baseline(file))
    assert outcome(run).status == status
    assert [note in text for text in baseline_notes(run)] == ([True] if note else [])


def test_accepting_more_keeps_comments_and_reasons(file):
    file.write_text("# ours\n" + file.read_text())
    accept(a_run(result("fail", finding(), finding(["padding"]))), file, reason="second")
    assert file.read_text().startswith("# ours")
    assert [entry.reason for entry in read_baseline(file)] == ["déjà vu", "second"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same_and_can_be_added_to(file, encoding):
    before = read_baseline(file)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_baseline(file) == before
    accept(a_run(result("fail", finding(["padding"]))), file, reason="second")
    assert len(read_baseline(file)) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reason", "reasn", "unknown field `reasn`"),
        ("déjà vu", " ", "has no reason"),
        ('"lost"', '"padding"', "not that of its check and kinds"),
        ("format = 1", "format = 2", "upgrade seamproof"),
        ("[[accepted]]", "[[accepted]", "not valid TOML.*line"),
    ],
)
def test_a_bad_edit_names_its_cause(file, old, new, message):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ReportError, match=message):
        read_baseline(file)


def test_settings_come_from_the_nearest_project_file(tmp_path):
    text = '[tool.seamproof]\r\ncheck = "qwen3-omni"\r\nbaseline = "known.toml"\r\nseed = 3\r\n'
    (tmp_path / "pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    settings = read_settings(tmp_path / "deep" / "inside")
    assert (settings.check, settings.seed, settings.baseline) == (["qwen3-omni"], 3, str(tmp_path / "known.toml"))


@pytest.mark.parametrize(
    ("line", "message"),
    [("profil = 'ci'", "did you mean profile"), ("jobs = 0", "jobs"), ("profile = 'CI'", "choose from quick, ci")],
)
def test_a_mistyped_setting_is_named(tmp_path, line, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.seamproof]\n{line}\n")
    with pytest.raises(SeamproofError, match=message):
        read_settings(tmp_path)
