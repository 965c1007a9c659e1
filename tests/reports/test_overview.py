"""What a report says first: a row for each model, what a listener gets, and which findings share a cause."""

import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from seamproof.reports.causes import by_cause
from seamproof.reports.changes import standing
from seamproof.reports.harm import describe
from seamproof.reports.html import render_html
from seamproof.reports.markdown import render_markdown
from seamproof.reports.merge import merge_shards
from seamproof.reports.model import GRADES, NO_EVIDENCE, Impact, Place, Seam, Worse
from seamproof.reports.overview import overview
from seamproof.reports.store import load_run
from seamproof.reports.terminal import print_run
from support import CROP, GRAPH, ROOT, TAIL, a_run, finding, result

A_SAMPLE, A_SECOND = Impact("audio", repeated=0.0227), Impact("audio", lost=1161)
LEAK, RAISES = Impact("none"), Impact("fails")


def harmful(impact, kind="lost", check=CROP, shipped=True, **fields):
    return finding([kind], check, shipped=shipped, worst=impact, worst_shipped=impact if shipped else None, **fields)


def rows(run):
    return [row.cells for row in overview(run).rows]


def renderings(run, folder):
    terminal = io.StringIO()
    print_run(Console(file=terminal, markup=False, soft_wrap=True), run)
    return terminal.getvalue(), render_markdown(run), render_html(run, folder)


@pytest.mark.parametrize(
    ("impact", "grade", "text"),
    [
        (LEAK, "silent", "no audio is affected"),
        (A_SAMPLE, "slight", "0.0227 ms repeated"),
        (Impact("audio", wrong=9000, snr_db=70), "slight", "9.00 s wrong at 70 dB SNR"),
        (Impact("context", wrong=40), "unmeasured", "40 ms decoded in the wrong context"),
        (Impact("audio", wrong=160, snr_db=19), "serious", "160 ms wrong at 19 dB SNR"),
        (Impact("audio", lost=1, wrong=2, unit="frames"), "serious", "1 frame lost, 2 frames wrong"),
        (A_SECOND, "serious", "1.16 s lost"),
        (RAISES, "fails", "the request fails"),
    ],
)
def test_impacts_do_not_look_alike(impact, grade, text):
    assert (GRADES[impact.gravity[0]], describe(impact)) == (grade, text)


def test_a_row_has_the_worst_that_a_shipped_config_reaches_by_any_method():
    slight, unreached = harmful(A_SAMPLE, "repeated"), harmful(RAISES, "raised", shipped=False)
    traced = harmful(Impact("audio", wrong=80), "padding", shipped=False)
    heard = replace(traced, shipped=True, worst=Impact("audio", wrong=40, snr_db=3))
    heard.worst_shipped = heard.worst
    run = a_run(result("fail", slight, unreached, traced), result("fail", heard, method="bitwise"))
    assert rows(run) == [["fail", "qwen3-omni", f"40 ms wrong at 3 dB SNR (crop {heard.id}); 2 more", "–"]]
    assert run.overall(traced).worst == Impact("audio", wrong=80, snr_db=3)
    assert rows(a_run(result("fail", unreached)))[0][:3] == ["fail", "qwen3-omni", "none; 1 outside the shipped config"]


def test_a_finding_whose_reach_is_not_known_is_not_set_aside():
    unknown, unreached = harmful(A_SECOND, shipped=None), harmful(A_SECOND, shipped=False)
    assert "1.16 s lost" in rows(a_run(result("fail", unreached), result("fail", unknown, method="grid")))[0][2]


@pytest.mark.parametrize(
    ("results", "fields", "verdict", "gaps"),
    [
        ([result()], {}, "pass", "–"),
        ([result("skip")], {}, "unchecked", "everything: a reason"),
        ([result("error")], {}, "error", "crop (error)"),
        ([result(), result("skip", check=GRAPH)], {}, "partial", "graph (skipped)"),
        ([result(), result("error", method="grid")], {}, "error", "crop grid (error)"),
        ([result("fail", finding(accepted="old"), reason="it hung")], {}, "error", "crop (error)"),
        ([result()], {"shard": (1, 2)}, "partial", "the other shards"),
        ([result()], {"left_out": {CROP: ["proof"], GRAPH: ["trace"]}}, "pass", "check graph; method proof"),
        ([result(setup={"weights": "none (tracer)"})], {}, "pass", "a real decoder"),
        ([result(setup={"weights": "seeded", "graphs": "emulated"})], {}, "pass", "pretrained weights; real graphs"),
        ([result(setup={"weights": "pretrained", "graphs": "real"})], {}, "pass", "–"),
        ([], {"earlier": [a_run(result())]}, "unchecked", "everything: the target does not declare it"),
        ([result()], {"earlier": [a_run(result(), result(check=GRAPH))]}, "partial", "graph (gone)"),
        ([result()], {"earlier": [a_run(result("error"))]}, "error", "crop on the earlier target (error)"),
    ],
)
def test_a_row_says_what_was_not_checked(results, fields, verdict, gaps):
    ((got, _, _, unchecked),) = rows(a_run(*results, **fields))
    assert (got, unchecked) == (verdict, gaps)


def test_what_fails_the_gate_is_not_hidden_behind_a_graver_finding_that_is_known():
    old, slight = harmful(A_SECOND), harmful(A_SAMPLE, "repeated")
    known, before = replace(old, accepted="filed"), [a_run(result("fail", old))]
    worse = replace(old, worse=Worse(was_right=True, summary="more is missing", case={}))
    lost, repeated = f"1.16 s lost (crop {old.id})", f"0.0227 ms repeated (crop {slight.id})"
    fell = a_run(result(seam=Seam(20)), earlier=[a_run(result(seam=Seam(40)))])
    for run, verdict, text in [
        (a_run(result("fail", known)), "known", f"known: {lost}"),
        (a_run(result("fail", known, slight)), "fail", f"known: {lost}; {repeated}"),
        (a_run(result("fail", old), earlier=before), "open", f"still open: {lost}"),
        (a_run(result("fail", old, slight), earlier=before), "new", f"still open: {lost}; new: {repeated}"),
        (a_run(result("fail", worse), earlier=before), "worse", f"worse: {lost}"),
        (a_run(result(), earlier=before), "pass", "none in 10 cases; 1 fixed"),
        (a_run(result("skip"), earlier=before), "unchecked", "1 not rechecked"),
        (fell, "worse", "none in 10 cases; a seam fell from 40.0 dB to 20.0 dB"),
    ]:
        assert rows(run)[0][::2] == [verdict, text]


def test_merged_shards_keep_the_worst_of_any_part():
    def shard(index, impact):
        part = result("fail", harmful(impact, rank=[index]), parts=[index], total_parts=2)
        return a_run(part, shard=(index + 1, 2), left_out={CROP: ["proof"]})

    ((_, _, worst, gaps),) = rows(merge_shards([shard(0, Impact("audio", lost=1)), shard(1, A_SECOND)]))
    assert (worst.partition(" (")[0], gaps) == ("1.16 s lost", "method proof")


def test_every_format_leads_with_the_models_gravest_first(tmp_path):
    place = Place("engine/crop.py", 12, "crop", "cuts samples off the start")
    run = a_run(
        result(check="a-clear/crop", reused="an earlier run"),
        result("fail", harmful(LEAK, "state-left", TAIL), check=TAIL),
        result("fail", harmful(A_SECOND, where=[place])),
        result("skip", check="unchecked/stream", reason="unchecked: one, two"),
    )
    assert [row[1] for row in rows(run)] == ["qwen3-omni", "higgs-audio-v3", "a-clear", "other pipelines"]
    terminal, markdown, page = renderings(run, tmp_path)
    for text in (terminal, markdown, page):
        assert "1 with serious harm to audio, 1 with findings that affect no audio, 1 with no finding; 2 other" in text
        assert "1 of 4 results were not run again, but reused from an earlier run" in text
        assert "engine/crop.py:12, in crop: cuts samples off the start" in text
    assert terminal.index("a-clear/crop") < terminal.index("look at") < terminal.index("MODELS")
    for text in (markdown, page):
        assert text.index("other pipelines") < text.index("look at") < text.index("a-clear/crop")


def test_the_page_keeps_a_finding_that_only_an_early_target_had(tmp_path):
    old = harmful(A_SECOND)
    run = a_run(result(), earlier=[a_run(result("fail", old)), a_run(result())])
    assert rows(run)[0][::2] == ["pass", "none in 10 cases"]
    assert f'id="finding-{old.id}"' in render_html(run, tmp_path)


def test_a_result_from_before_impacts_is_not_called_harmless():
    models = overview(load_run(ROOT / "tests" / "reports" / "format-1" / "streams"))
    assert {(row.verdict, row.grade) for row in models.rows} == {("fail", "unmeasured")}
    assert all("harm not recorded" in row.cells[2] for row in models.rows)
    assert "This result does not record which checks and methods were left out" in models.notes


ADAPTER = Place("adapter.py", 10, "send", "stores in counts")


def seen(model, *places, kind="lost", dtype=None, **fields):
    check, fields = f"{model}/stream", {"summary": "1 frame never delivered: 0", **fields}
    return result("fail", finding([kind], check, where=list(places), **fields), check=check, dtype=dtype)


def groups(*results):
    return ["".join(change.check[0] for change in group.members) for group in by_cause(standing(a_run(*results)))]


@pytest.mark.parametrize(
    ("other", "together"),
    [
        (seen("b", ADAPTER), True),
        (seen("b", replace(ADAPTER, file="b.py"), ADAPTER, summary="25 frames never delivered: 0–3, 9"), True),
        (seen("b"), False),
        (seen("b", replace(ADAPTER, line=11)), False),
        (seen("b", replace(ADAPTER, reason="computes a value for b.py:3")), False),
        (seen("b", ADAPTER, kind="repeated"), False),
        (seen("b", ADAPTER, summary="1 sample missing"), False),
        (seen("b", ADAPTER, case={"frames": 1, "aborted": True}), False),
        (seen("b", ADAPTER, accepted="filed"), False),
    ],
)
def test_findings_share_a_cause_only_on_evidence(other, together):
    assert groups(seen("a", ADAPTER), other) == (["ab"] if together else ["a", "b"])


def test_weak_evidence_joins_nothing():
    entry, elsewhere = replace(ADAPTER, reason=NO_EVIDENCE), replace(ADAPTER, line=99)
    assert groups(seen("a", entry), seen("b", entry)) == ["a", "b"]
    assert groups(seen("a", ADAPTER), seen("b", ADAPTER, elsewhere), seen("c", elsewhere)) == ["ab", "c"]
    decoded = [seen(model, ADAPTER, dtype="float32", summary=f"{n} samples missing") for n, model in enumerate("ab")]
    assert groups(*decoded) == ["a", "b"]


def test_a_group_is_shown_once_and_names_every_member(tmp_path):
    run = a_run(*(seen(model, ADAPTER, worst=A_SECOND) for model in "abc"))
    terminal, markdown, page = renderings(run, tmp_path)
    assert (terminal.count("look at"), markdown.count("look at"), page.count("<article")) == (1, 1, 1)
    for _, each in run.findings():
        assert f'id="finding-{each.id}"' in page
    assert all(f"  {model}/stream: at worst 1.16 s lost" in text for model in "bc" for text in (terminal, markdown))
