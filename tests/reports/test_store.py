import errno
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from seamproof.reports.annotations import workflow_annotations
from seamproof.reports.files import sha256_of
from seamproof.reports.model import ReportError
from seamproof.reports.schema import result_schema
from seamproof.reports.store import RunFolder, load_case, load_run
from seamproof.reports.terminal import print_run
from support import ROOT, TAIL, a_run, finding, result

MARKUP = "<img src=x onerror=alert(1)> ]]> ``` | [red]*a*[/red] _b_c_ [x](http://e) @all \x1b[2J\n::error::hi"


def save(run, path):
    with RunFolder(path) as folder:
        return folder.save(run)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def saved(tmp_path):
    evidence = tmp_path / "tensors.safetensors"
    evidence.write_bytes(b"bits")
    found = finding(folder=str(tmp_path), files={evidence.name: sha256_of(evidence)})
    save(a_run(result("fail", found), result("fail", finding(), method="grid")), tmp_path / "run")
    return tmp_path / "run"


def test_a_run_folder_holds_every_report_and_a_case_for_each_method(saved):
    assert {file.name for file in saved.iterdir()} == {
        "result.json",
        "junit.xml",
        "summary.md",
        "report.html",
        "findings",
    }
    assert [load_case(Path(found.folder)).method for _, found in load_run(saved).findings()] == ["trace", "grid"]
    assert (saved / "findings" / finding().id / "case.json").is_file()


def test_results_follow_the_published_schema(saved):
    published = (ROOT / "reports" / "result.schema.json").read_text()
    assert published == result_schema()
    document = json.loads((saved / "result.json").read_text())
    jsonschema.validate(document, json.loads(published))
    document["results"][0]["verdict"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json.loads(published))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("result.json", lambda data: data[:200], "cut short"),
        ("result.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "upgrade seamproof"),
        ("result.json", lambda data: data.replace(b'"fail"', b'"pass"'), "not a seamproof result"),
        ("result.json", lambda data: data.replace(b'"findings/', b'"../'), "outside its own folder"),
        (f"findings/{finding().id}/tensors.safetensors", lambda data: b"bats", "does not match its recorded hash"),
    ],
)
def test_damage_is_named(saved, name, edit, message):
    (saved / name).write_bytes(edit((saved / name).read_bytes()))
    with pytest.raises(ReportError, match=message):
        load_run(saved)


def test_a_full_disk_leaves_the_earlier_run_whole(saved, monkeypatch):
    before, write = contents(saved), Path.write_bytes

    def fill_up(path, data):
        if path.name == "report.html":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(ReportError, match="No space left"):
        save(a_run(result()), saved)
    assert contents(saved) == before


def test_a_new_run_replaces_the_old_one_and_nothing_else(saved):
    (saved / "notes.txt").write_text("mine")
    save(a_run(result()), saved)
    assert not (saved / "findings").exists()
    assert (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("again", [lambda saved: a_run(result()), load_run], ids=["another run", "the same run"])
def test_only_what_the_manifest_lists_is_removed(saved, again):
    names = ("findings/NOTES.md", f"findings/{finding().id}/mine.wav", "takes/a.wav", "earlier/1/notes")
    for file in (saved / name for name in names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    save(again(saved), saved)
    assert [(saved / name).read_text() for name in names] == ["mine"] * 4
    load_run(saved)


def test_a_run_stored_by_the_first_release_is_replaced_file_by_file(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "reports" / "format-1" / "feeds", tmp_path / "run")
    (stored / "findings" / "05e904" / "NOTES.md").write_text("mine")
    save(a_run(result()), stored)
    assert [file.name for file in (stored / "findings").rglob("*")] == ["05e904", "NOTES.md"]


def test_a_listed_file_stays_if_it_was_edited_or_is_an_input(saved):
    edited, read = (saved / "findings" / finding().id / name for name in ("case.json", "tensors.safetensors"))
    edited.write_text("mine")
    with RunFolder(saved, [read]) as folder:
        folder.save(a_run(result("fail", finding())))
    assert (edited.read_text(), read.read_bytes()) == ("mine", b"bits")
    assert [load_case(Path(found.folder)).id for _, found in load_run(saved).findings()] == [finding().id]


def test_nothing_is_removed_or_written_through_a_link(saved, tmp_path):
    (saved / "findings").rename(tmp_path / "elsewhere")
    (saved / "findings").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path / "elsewhere")
    with pytest.raises(ReportError, match="so it stays; this run is saved in"):
        save(a_run(result("fail", finding())), saved)
    assert contents(tmp_path / "elsewhere") == before
    assert load_run(next(saved.glob("unplaced-*"))).distinct_findings()


def test_ctrl_c_while_files_are_swapped_leaves_the_earlier_run_whole(saved, monkeypatch):
    before, rename = contents(saved), Path.rename

    def interrupt(path, target):
        if path.parts[-2:] == ("new", "report.html"):
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(a_run(result("fail", finding())), saved)
    assert contents(saved) == before


def test_folders_that_cannot_take_a_run_are_refused_at_once(tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    with pytest.raises(ReportError, match="not part of a readable run"):
        RunFolder(tmp_path)
    with pytest.raises(ReportError, match="cannot write to"):
        RunFolder(tmp_path / "summary.md" / "run")


def test_markup_from_a_target_stays_text_in_every_format(tmp_path):
    results = (
        result("fail", finding(summary=MARKUP, detail=[MARKUP], accepted=MARKUP)),
        result("error", check=TAIL, reason=MARKUP),
    )
    run = save(a_run(*results, label=MARKUP, command=MARKUP), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<img" not in page
    assert "&lt;img src=x" in page
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("name").startswith("<img src=x")
    rendered = MarkdownIt("commonmark").enable("table").render((tmp_path / "summary.md").read_text())
    assert not [tag for tag in ("<img", "<a ", "<em>") if tag in rendered]
    assert rendered.count("<th>") == 4 + 4
    terminal = io.StringIO()
    print_run(Console(file=terminal, markup=False), run)
    assert "\x1b" not in terminal.getvalue()
    assert "[red]*a*[/red]" in terminal.getvalue()
    assert all("\n" not in line for line in workflow_annotations(run))


def test_junit_counts(tmp_path):
    save(
        a_run(
            result(),
            result("fail", finding(), method="grid"),
            result("skip", method="proof"),
            result("error", check=TAIL),
        ),
        tmp_path,
    )
    counts = ElementTree.parse(tmp_path / "junit.xml").find("testsuite").attrib
    assert counts == {"name": "engine", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
