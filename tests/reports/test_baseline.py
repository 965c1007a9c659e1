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


def decoded(pinned=(), sweep=(), drawn="cases", **fields):
    sketches = {
        name: [(total, 1e-8) for total in sums] for name, sums in (("pinned_sketch", pinned), ("sketch", sweep))
    }
    return a_run(result("fail", finding(**sketches, **fields), method="values", drawn=drawn))


@pytest.mark.parametrize(
    ("now", "status", "note"),
    [
        (decoded([1.00001, 2], [3, 4.00001]), 0, None),
        (decoded([1, 2.01], [3, 4]), 1, "no longer matches"),
        (decoded([1, 2], [3.01, 4]), 1, "no longer matches"),
        (decoded([1, 2.01], [5, 6], drawn="others"), 1, "no longer matches"),
        (decoded([1, 2], [5, 6], drawn="others"), 0, "written for other cases"),
    ],
)
def test_a_real_decoder_is_held_to_its_errors_up_to_rounding(tmp_path, now, status, note):
    accept(decoded([1, 2], [3, 4]), file := tmp_path / "baseline.toml", reason="a click")
    run = apply_baseline(now, read_baseline(file))
    assert outcome(run).status == status
    assert [note in text for text in baseline_notes(run)] == ([True] if note else [])


def test_an_entry_from_before_sketches_is_named_until_it_is_given_them(file):
    file.write_text(file.read_text().replace("sketches = {}", ""))
    run = apply_baseline(decoded([1], [3]), read_baseline(file))
    assert (outcome(run).status, finding().id in baseline_notes(run)[0]) == (0, True)
    (entry,) = accept(run, file, reason=None)
    assert (entry.reason, baseline_notes(apply_baseline(run, read_baseline(file)))) == ("déjà vu", [])
    assert outcome(apply_baseline(decoded([1], [4]), read_baseline(file))).status == 1


@pytest.mark.parametrize("now", [finding(digest="other cases"), finding(["lost", "padding"])])
def test_a_reason_goes_over_to_the_finding_that_now_stands_for_its_entry(file, now):
    assert [entry.reason for entry in accept(a_run(result("fail", now)), file, reason=None)] == ["déjà vu"]
    with pytest.raises(ReportError, match="--reason"):
        accept(a_run(result("fail", finding(["finish"]))), file, reason=None)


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
