import pytest

from seamproof.reports.merge import join_parts, merge_shards
from seamproof.reports.model import Options, ReportError
from seamproof.reports.verdicts import changes, demand_named, outcome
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
