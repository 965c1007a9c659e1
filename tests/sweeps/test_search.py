import subprocess
import sys

import pytest
from hypothesis import find, given
from hypothesis import strategies as st

from seamproof.oracles.crop_cases import CropDomain, Request
from seamproof.oracles.geometry import Geometry
from seamproof.oracles.tail_cases import EOC
from seamproof.sweeps.crop import crop_cases, geometries
from seamproof.sweeps.grids import crop_grid, tail_grid
from seamproof.sweeps.search import descend, ignore_source_constants, search
from seamproof.sweeps.simplify import simpler_crops, simpler_tails
from seamproof.sweeps.tail import tail_cases, utterances

QWEN = Geometry(1920, 555)


def searched(strategy, ways, **options):
    generated, shrunk = [], []
    search(
        strategy,
        on_generated=lambda case: generated.append(case) or ways(case),
        on_shrunk=lambda case: shrunk.append(case) or ways(case),
        **{"seed": 0, "examples": 60, "shrink_budget": 400, **options},
    )
    return generated, shrunk


def test_each_way_of_failing_shrinks_to_its_own_minimum():
    generated, shrunk = searched(st.integers(0, 10_000), lambda n: ["large"] if n >= 5000 else ["middle"] * (n >= 700))
    assert len(set(generated)) == len(generated) == 60
    assert {700, 5000} <= {*generated, *shrunk}


def test_the_seed_decides_everything_and_the_budget_holds():
    first, again, other = (
        searched(st.integers(), lambda n: ["x"] * (n > 10**6), seed=s, shrink_budget=5) for s in (1, 1, 2)
    )
    assert first == again != other
    assert len(first[1]) == 5


# Prints whether Hypothesis draws the one constant of an imported module from among a trillion others.
DRAWS_THE_BAIT = """
import bait
from hypothesis import strategies as st
from seamproof.sweeps.search import ignore_source_constants, search
{}
drawn, numbers = set(), st.tuples(*[st.integers(7 * 10**12, 8 * 10**12)] * 100)
search(numbers, on_generated=lambda case: drawn.update(case) or (), on_shrunk=None, seed=0, examples=4, shrink_budget=0)
print(bait.CONSTANT in drawn)
"""


@pytest.mark.parametrize("ignored", [True, False])
def test_source_constants_are_not_drawn(tmp_path, ignored):
    (tmp_path / "bait.py").write_text("CONSTANT = 7_654_321_987_654")
    code = DRAWS_THE_BAIT.format("ignore_source_constants()" if ignored else "")
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == str(not ignored)


def test_a_hypothesis_that_has_renamed_what_is_replaced_is_refused(monkeypatch):
    monkeypatch.delattr("hypothesis.internal.conjecture.providers.is_local_module_file")
    with pytest.raises(RuntimeError, match="a seed would not decide"):
        ignore_source_constants()


def test_an_error_ends_the_search_at_once():
    calls = []
    with pytest.raises(ZeroDivisionError):
        searched(st.integers(), lambda n: calls.append(n) or 1 / 0)
    assert len(calls) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_crop_fault_shrinks_to_the_smallest_batch(seed):
    def fails(case):
        return any(r.context_frames and r.frames < c.width_frames for c in case.calls for r in c.requests)

    generated, shrunk = searched(
        crop_cases(geometry=geometries(QWEN)), lambda case: ["x"] * fails(case), seed=seed, examples=10
    )
    best = min(filter(fails, generated + shrunk), key=lambda case: case.size)
    assert descend(best, simpler_crops, fails, budget=400).size == (1, 2, 3, 1, False)


@given(
    crop_cases(geometry=geometries(QWEN), domain=CropDomain(contexts=False, mixed_widths=False, missing_metadata=False))
)
def test_simpler_cases_are_smaller_and_stay_in_their_domain(case):
    for simpler in simpler_crops(case):
        assert simpler.size < case.size
        assert all(set(call.requests) == {Request(call.width_frames)} for call in simpler.calls)


@given(tail_cases(entries=["prompt", "chunk"]))
def test_simpler_tails_are_smaller(case):
    assert all(simpler.size <= case.size for simpler in simpler_tails(case))


def test_crop_cases_reach_the_corners_of_their_domain():
    generated, _ = searched(crop_cases(geometry=geometries(QWEN)), lambda case: [], examples=400)
    calls = [call for case in generated for call in case.calls]
    assert {len(call.requests) for call in calls} == set(range(1, 9))
    assert max(call.width_frames for call in calls) > 1000
    assert {call.metadata for call in calls} == {"complete", "no-token-counts", "no-request-info"}
    assert any(request.context_frames is None for call in calls for request in call.requests)
    assert any(case.geometry.trim_samples > case.geometry.hop_samples for case in generated)


def test_utterances_put_real_frames_after_a_special():
    found = find(utterances(), lambda u: any(m.value == EOC and m.frame < u.frames - 1 for m in u.marks))
    assert found.frames == 2


def test_an_impossible_request_raises():
    with pytest.raises(ValueError, match="entry point"):
        find(tail_cases(entries=[]), bool)


def test_grid_sizes():
    blocks = [block for sheet in crop_grid(QWEN, graphs=True) for block in sheet.blocks()]
    assert len(set(blocks)) == len(blocks)
    assert sum(block.frames + 1 for block in blocks) == 823_296
    assert len(set(tail_grid(["prompt", "chunk"]))) == 300
