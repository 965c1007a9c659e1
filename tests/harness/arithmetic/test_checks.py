"""`--arithmetic` through the command."""

from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from seamproof.fixtures.named import mixed_batches
from seamproof.harness.registry import CHECKS
from seamproof.harness.running.plan import plan
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.crop_cases import Graphs
from seamproof.oracles.geometry import Geometry
from seamproof.reports.model import Options
from support import CROP, answers, kinds, seamproof

DECODERS = Path(__file__).with_name("decoders.py")
IN_BF16 = ("--dtype", "bfloat16", "--examples", 1, "--jobs", 1, "--device", "cpu", "--json")
BOTH = ("--arithmetic", "native", "--arithmetic", "shape-free")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("arithmetic")


@pytest.fixture(scope="module")
def done(folder):
    return seamproof("check", DECODERS, *BOTH, *IN_BF16, "--out", "run", cwd=folder)


def both(done, check):
    return [done.result(check=check, arithmetic=name) for name in ("native", "shape-free")]


def test_every_result_states_its_arithmetic(done):
    assert {(r["arithmetic"], r["setup"]["arithmetic"]) for r in done.results()} == {(name,) * 2 for name in BOTH[1::2]}


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("row", "wrong-value", "depends on its place, here row 1 of 2"),
        ("width", "padding", "depends on the width"),
        ("noise", "wrong-value", "depends on its place, here row 1 of 2"),
    ],
)
def test_a_fault_that_the_native_reference_shares_is_caught(done, name, kind, cause):
    native, shape_free = both(done, f"{name}/decoder")
    assert (native["verdict"], kinds(shape_free)) == ("pass", {(kind,)})
    assert cause in shape_free["findings"][0]["summary"]


def test_a_right_decoder_passes_by_bits_alone(done):
    _, shape_free = both(done, "right/decoder")
    assert (shape_free["verdict"], list(shape_free["counters"])) == ("pass", ["bitwise_comparisons"])


def test_a_native_measurement_says_when_its_difference_is_logic(done):
    assert both(done, "width/decoder")[0]["measurements"][-1]["unit"].endswith("so it is logic")


def test_an_unknown_operation_is_an_error(done):
    native, shape_free = both(done, "unknown/decoder")
    assert (native["verdict"], shape_free["verdict"]) == ("pass", "error")
    assert shape_free["reason"].startswith("aten.sinc is not known to be shape-free")


def test_a_stream_is_exact_unless_it_regroups_and_is_then_settled_in_float32(done):
    exact, regrouped = (both(done, f"{name}/seams")[1] for name in ("windows", "overlapadd"))
    assert (exact["verdict"], regrouped["verdict"]) == ("pass", "pass")
    assert "envelope_comparisons" not in exact["counters"]
    assert 0 < regrouped["counters"]["cases_settled_in_float32"] < regrouped["cases"]
    assert [result["verdict"] for result in both(done, "fading/seams")] == ["pass", "fail"]


def test_a_saved_case_replays_in_the_arithmetic_that_found_it(done, folder):
    (finding,) = done.result(check="row/decoder", arithmetic="shape-free")["findings"]
    again = seamproof("replay", folder / "run" / finding["folder"], DECODERS, "--json", cwd=folder)
    assert (again.status, again.result()["arithmetic"]) == (1, "shape-free")


@pytest.mark.parametrize(("name", "cause"), [("reordered", "kernel rounding: "), ("crosstalk", "logic: ")])
def test_a_native_finding_says_whether_it_is_kernel_rounding_or_logic(done, name, cause):
    native, shape_free = both(done, f"{name}/decoder")
    assert native["findings"]
    assert all(finding["detail"][-1].startswith(f"cause     {cause}") for finding in native["findings"])
    assert shape_free["verdict"] == ("fail" if name == "crosstalk" else "pass")


@pytest.mark.parametrize(("release", "verdict"), [("0.28.0", "fail"), ("0.30.0", "pass")])
def test_the_singleton_decides_the_founding_crop(tmp_path, release, verdict):
    options = Options(checks=(CROP,), methods=("bitwise",), dtypes=("bfloat16",), arithmetics=("shape-free",))
    cases = (mixed_batches(Geometry(1920, 555), graphs)["29-beside-50"] for graphs in (None, Graphs((64,), (2,))))
    tasks = [
        replace(task, goal="replay", cases=msgspec.json.decode(msgspec.json.encode([case])))
        for task, case in zip(plan(CHECKS, options), cases, strict=True)
    ]
    eager, graph = (each.result for each in answers(resolve(f"vllm-omni=={release}"), options, tasks, tmp_path))
    assert (eager.verdict, graph.verdict, graph.counters["graph_replays"]) == (verdict, verdict, 1)


def test_only_the_release_profile_runs_both():
    def planned(**options):
        return {(task.method, task.arithmetic) for task in plan(CHECKS, Options(checks=(CROP,), **options))}

    assert planned(profile="release") - planned(profile="ci") == {("bitwise", "shape-free")}
    assert planned(arithmetics=("shape-free",)) == {("trace", "native"), ("bitwise", "shape-free")}


@pytest.mark.parametrize(
    ("options", "message"),
    [(["shapefree"], "did you mean shape-free?"), (["shape-free", "-m", "trace"], "needs a real decoder")],
)
def test_an_arithmetic_that_cannot_be_used_is_refused(run, options, message):
    done = run("check", "reference", "--arithmetic", *options)
    assert (done.status, message in done.err) == (2, True)
