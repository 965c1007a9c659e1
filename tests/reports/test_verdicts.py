import pytest

from seamproof.reports.annotations import workflow_annotations
from seamproof.reports.baseline import apply_baseline
from seamproof.reports.changes import changes
from seamproof.reports.merge import join_parts, merge_shards
from seamproof.reports.model import Accepted, Options, ReportError, Seam, Worse
from seamproof.reports.verdicts import demand_named, outcome
from seamproof.reports.words import history
from support import CROP, TAIL, a_run, finding, result

LOST, PADDING = finding(["lost"]), finding(["padding"])
OTHER = result(check=TAIL)


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ([result(), result("skip", check=TAIL)], 0),
        ([result("fail", finding(accepted="known"))], 0),
        ([result("fail", LOST), result("error", check=TAIL)], 1),
        ([result(), result("error", check=TAIL)], 2),
        ([result("fail", finding(accepted="known"), reason="it hung")], 2),
        ([result("skip")], 2),
        ([], 2),
    ],
)
def test_exit_status(results, status):
    assert outcome(a_run(*results)).status == status


def test_a_pass_needs_cases():
    with pytest.raises(ValueError, match="needs cases"):
        result(cases=0)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (Options(), "skip"),
        (Options(checks=("*",)), "skip"),
        (Options(checks=(CROP,)), "error"),
        (Options(checks=("qwen3-omni",)), "error"),
    ],
)
def test_a_skip_of_what_was_named_is_an_error(options, verdict):
    assert demand_named([result("skip"), OTHER], options)[0].verdict == verdict


@pytest.mark.parametrize(
    ("before", "after", "expect_fix", "statuses", "status"),
    [
        (result("fail", LOST), result(), True, ["fixed"], 0),
        (result("fail", LOST), result("fail", LOST), False, ["still open"], 0),
        (result("fail", LOST), result("fail", LOST), True, ["still open"], 1),
        (result("fail", LOST), result("fail", PADDING), False, ["fixed", "new"], 1),
        (result("fail", LOST), result("skip"), False, ["not rechecked"], 2),
        (result("fail", LOST), result("error"), True, ["not rechecked"], 2),
        (result("fail", LOST), result(method="grid"), False, ["not rechecked"], 2),
        (result("error"), result(), False, [], 2),
    ],
)
def test_compare(before, after, expect_fix, statuses, status):
    run = a_run(after, OTHER, earlier=[a_run(before, OTHER)], expect_fix=expect_fix)
    assert ([change.status for change in changes(run)], outcome(run).status) == (statuses, status)


def test_compare_says_when_exit_status_0_leaves_faults_open():
    assert "leaves 1 finding open" in outcome(a_run(result("fail", LOST), earlier=[a_run(result("fail", LOST))])).text


def test_history_shows_where_a_fault_came_and_went():
    runs = [a_run(each) for each in (result("skip"), result(), result("fail", LOST), result())]
    assert [states for _, _, states in history(runs)] == [["unknown", "absent", "present", "absent"]]


def part(index, *findings, verdict=None):
    return result(verdict or ("fail" if findings else "pass"), *findings, parts=[index], total_parts=2)


def test_parts_join_to_the_simplest_case_in_any_order():
    parts = [part(0, finding(rank=[5], case={"frames": 5})), part(1, finding(rank=[2], case={"frames": 2}))]
    (joined,) = join_parts(parts)
    assert [joined] == join_parts(reversed(parts))
    assert (joined.cases, joined.findings[0].case, joined.findings[0].failed) == (20, {"frames": 2}, 2)


@pytest.mark.parametrize("verdict", ["error", "skip"])
def test_a_part_that_did_not_run_is_not_a_pass(verdict):
    assert join_parts([part(0), part(1, verdict=verdict)])[0].verdict == verdict


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "shard 2/2 is missing"),
        (a_run(part(0), shard=(1, 2)), "given twice"),
        (a_run(part(1), shard=(2, 2), label="other"), "differ in their targets"),
        (a_run(part(1), shard=(2, 2), options=Options(seed=1)), "differ in their options"),
        (a_run(shard=(2, 2)), "each part"),
        (a_run(part(1)), "only runs made with --shard"),
    ],
)
def test_merging_refuses_anything_but_a_full_set(second, message):
    with pytest.raises(ReportError, match=message):
        merge_shards([a_run(part(0), shard=(1, 2)), *filter(None, [second])])


def test_merged_results_stand_in_the_order_of_a_single_run():
    first = a_run(result(place=0), result(check=TAIL, place=2), shard=(1, 2))
    second = a_run(result(method="grid", place=1), shard=(2, 2))
    assert [each.place for each in merge_shards([second, first]).results] == [0, 1, 2]


def compared(before, after, **options):
    expect_fix = options.pop("expect_fix", False)
    return a_run(*after, earlier=[a_run(*before)], options=Options(**options), expect_fix=expect_fix)


GOT_WORSE = finding(worse=Worse(was_right=True, summary="more is missing", case={"frames": 2}))


def test_a_finding_that_got_worse_fails_in_any_method_and_no_baseline_accepts_it():
    run = compared([result("fail", LOST)], [result("fail", LOST), result("fail", GOT_WORSE, method="grid")])
    run = apply_baseline(run, [Accepted(id=LOST.id, check=CROP, kinds=LOST.kinds, digest="d1", reason="known")])
    assert ([change.status for change in changes(run)], outcome(run).status) == (["worse"], 1)
    assert not any(found.accepted for _, found in run.findings())
    assert next(workflow_annotations(run)).startswith("::error")


def test_what_is_left_of_a_fault_is_not_new_and_not_fixed():
    both, rest = finding(["lost", "padding"]), finding(["lost"], inherited=True)
    sides = [result("fail", both)], [result("fail", rest)]
    assert outcome(compared(*sides)).status == 0
    assert outcome(compared(*sides, expect_fix=True)).status == 1
    assert outcome(compared(*sides, expect_fixed=(both.id,))).status == 1


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (result(seam=Seam(40)), result(seam=Seam(38.9)), 1),
        (result(seam=Seam(40)), result(seam=Seam(39.1)), 0),
        (result(seam=Seam(130, True)), result(seam=Seam(110, True)), 0),
        (result(seam=Seam(130, True)), result(seam=Seam(60)), 1),
        (result("fail", LOST, seam=Seam(40)), result(seam=Seam(20), common_seams=(Seam(40), Seam(40))), 0),
        (result("fail", LOST, seam=Seam(-3)), result(seam=Seam(20), common_seams=(Seam(40), Seam(20))), 1),
    ],
)
def test_a_seam_that_falls_fails(before, after, status):
    assert outcome(compared([before], [after])).status == status


@pytest.mark.parametrize(
    ("before", "after", "allowed", "status"),
    [
        ([result(), OTHER], [result("skip"), OTHER], (), 2),
        ([result(), OTHER], [OTHER], (), 2),
        ([result(), result(path="graph")], [result(), result("skip", path="graph")], (), 2),
        ([result(), OTHER], [result("skip"), OTHER], (TAIL,), 2),
        ([result(), OTHER], [result("error"), OTHER], (CROP,), 2),
        ([result(), OTHER], [result("skip"), OTHER], (CROP,), 0),
        ([result("fail", LOST)], [result("skip")], ("qwen3-omni",), 0),
        ([result("skip")], [result("skip")], (CROP,), 2),
        ([result("skip"), OTHER], [result(), OTHER], (), 0),
        ([result(), OTHER], [result("skip", reason="undecided: a time-out"), OTHER], (), 0),
    ],
)
def test_a_check_that_no_longer_runs(before, after, allowed, status):
    assert outcome(compared(before, after, allow_removed=allowed)).status == status


@pytest.mark.parametrize(
    ("after", "name", "status"),
    [
        (result(), LOST.id, 0),
        (result(), CROP, 0),
        (result("fail", PADDING), LOST.id, 0),
        (result("fail", PADDING), CROP, 1),
        (result("fail", PADDING), PADDING.id, 1),
        (result(), TAIL, 1),
        (result(), "abcdef", 1),
        (result("skip"), LOST.id, 2),
    ],
)
def test_expect_fixed(after, name, status):
    run = compared([result("fail", LOST, PADDING), OTHER], [after, OTHER], expect_fixed=(name,))
    assert outcome(run).status == status


@pytest.mark.parametrize(
    ("options", "used", "said"),
    [
        (Options(weights=("pretrained",)), "seeded", "1 passed; 1 check ran on seeded weights"),
        (Options(profile="release"), "seeded", "1 passed; 1 check ran on seeded weights"),
        (Options(weights=("some/repo",)), "the adapter's own", "1 passed; 1 check ran on the adapter's own weights"),
        (
            Options(weights=("pretrained",)),
            "none (tracer)",
            "1 passed; no real decoder ran, so --weights had no effect",
        ),
        (Options(weights=("pretrained",)), "pretrained", "1 passed"),
        (Options(), "seeded", "1 passed"),
    ],
)
def test_the_closing_line_says_what_did_not_get_the_weights(options, used, said):
    assert outcome(a_run(result(setup={"weights": used}), options=options)).text == said
