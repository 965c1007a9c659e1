import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shape_free_operations import CHANNELS, OPERATIONS, moved_bits, noise

from seamproof.harness.arithmetic import mode, pointwise, sums
from seamproof.harness.arithmetic.mode import natively, shape_free
from seamproof.harness.arithmetic.operations import RULES
from seamproof.harness.arithmetic.unseen import nothing_unseen
from seamproof.harness.errors import SeamproofError
from seamproof.oracles.bits import assert_bitwise_equal

DTYPES = (torch.float32, torch.bfloat16)


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=6)
@given(st.integers(1, 3), st.integers(0, 2), st.integers(1, 20), st.integers(0, 30), st.booleans())
def test_a_prefix_of_a_row_has_the_same_bits_in_any_batch_and_at_any_width(name, batch, row, frames, more, transposed):
    signal = noise(batch, frames + more, CHANNELS).mT if transposed else noise(batch, CHANNELS, frames + more)
    for dtype in DTYPES:
        assert moved_bits(OPERATIONS[name], signal.to(dtype), row % batch, frames) == 0


def test_that_property_fails_in_native_arithmetic():
    assert any(moved_bits(each, noise(3, CHANNELS, 50), 1, 1, nullcontext) for each in OPERATIONS.values())


@pytest.mark.parametrize("name", ["conv", "transposed", "linear", "elu", "sum", "attention, in a window"])
def test_tiles_and_blocks_change_no_bit(name):
    assert moved_bits(OPERATIONS[name], noise(2, CHANNELS, 4000 if "attention" not in name else 600), 1, 290) == 0


def test_every_rule_has_an_example_and_computes_what_torch_does(monkeypatch):
    used, by_rule, signal = set(), mode._by_rule, noise(2, CHANNELS, 11)
    monkeypatch.setattr(mode, "_by_rule", lambda rule, *rest: used.add(rule) or by_rule(rule, *rest))
    for name, operation in OPERATIONS.items():
        with shape_free():
            got, narrow = operation(signal), operation(signal.bfloat16())
        right = operation(signal.double()).float()
        torch.testing.assert_close(got, right, rtol=2e-5, atol=2e-5, msg=lambda text, name=name: f"{name}: {text}")
        assert narrow.dtype == torch.bfloat16, name
    assert [name for name, rule in RULES.items() if rule not in used] == []


# Few bits at far-apart sizes make ties and cancellation, which float64 alone gets wrong, common.
terms = st.builds(math.ldexp, st.integers(-3, 3), st.sampled_from([0, -8, -9, -24, -25, -52, -53, -60, 30, 55]))


@pytest.mark.parametrize("dtype", DTYPES)
@given(st.lists(st.tuples(terms, st.sampled_from([1.0, -1.0, 2.0**-40, 3.0])), min_size=1, max_size=12))
def test_sums_and_products_are_the_exact_value_rounded(dtype, pairs):
    def rounded(values):
        return torch.tensor(float(sum(map(Fraction, values))), dtype=torch.float64).float().to(dtype) + 0

    left, right = torch.tensor(pairs, dtype=dtype).T
    with shape_free():
        product, total, running = left @ right, left.sum(), left.cumsum(0)
    assert_bitwise_equal(product, rounded(a * b for a, b in pairs))
    assert_bitwise_equal(total, rounded(left.tolist()))
    assert_bitwise_equal(running, torch.stack([rounded(left[: n + 1].tolist()) for n in range(len(left))]))


def test_a_rounding_that_float64_flips_is_settled():
    # The exact sum lies just above a tie of float32, which one order of adding loses and another keeps.
    values = torch.tensor([2.0**60, 1.0, 2.0**-24, 2.0**-50, -(2.0**60), 2.0**-140])
    orders = [values[torch.randperm(6, generator=torch.Generator().manual_seed(seed))] for seed in range(20)]
    assert len({float(sum(each.tolist())) for each in orders}) > 1
    with shape_free():
        assert {(each @ torch.ones(6)).item() for each in orders} == {1 + 2.0**-23}


def test_what_is_not_finite_stays_so_and_stays_in_its_row():
    rows = torch.tensor([[1, math.inf], [math.inf, -math.inf], [math.nan, 1], [1, 2]])
    with shape_free():
        results = rows @ torch.ones(2), rows.sum(1)
    assert [str(each.tolist()) for each in results] == ["[inf, nan, nan, 3.0]"] * 2


@pytest.mark.parametrize("name", pointwise.LIBRARY)
def test_float64_kernels_are_as_close_to_math_as_is_assumed(name):
    values = (noise(3000) * 4 ** noise(3000).flip(0)).double()
    near = getattr(torch, name)(values)
    usable = near.isfinite() & (near.abs() > 1e-60)
    right = torch.tensor([getattr(math, name)(each) for each in values[usable].tolist()], dtype=torch.float64)
    assert ((near[usable] - right).abs() <= right.abs() * pointwise.KERNEL_ERROR / 16).all()


def test_a_kernel_that_errs_to_either_side_of_a_tie_gives_one_result():
    tie, one = 1 + 2.0**-24, torch.ones(2)
    wobble = torch.tensor([1 - 2.0**-50, 1 + 2.0**-50], dtype=torch.float64)
    assert len(set(sums.narrowed(tie * wobble, torch.float32).tolist())) == 2
    assert pointwise._rounded(lambda x: x * tie * wobble, lambda x: x * tie, one).tolist() == [1, 1]


def layer_norm_into_buffers(x):
    buffers = {f"out{number}": x.new_empty(0) for number in range(3)}
    torch.ops.aten.native_layer_norm.out(x, [3], None, None, 1e-5, **buffers)


@pytest.mark.parametrize(
    ("operation", "named"),
    [
        (torch.lgamma, "aten.lgamma is"),
        (lambda x: x.long().lgamma(), "aten.lgamma is"),
        (layer_norm_into_buffers, "aten.native_layer_norm with these arguments"),
        (lambda x: x.double() @ x.double(), "aten.dot in float64"),
        (lambda x: x.index_put((x.long(),), x, accumulate=True), "aten.index_put when it accumulates"),
    ],
)
def test_an_unknown_operation_is_an_error_that_names_it_even_if_it_is_swallowed(operation, named):
    with pytest.raises(SeamproofError, match=named), shape_free(), suppress(Exception):
        operation(torch.ones(3))
    with shape_free(), natively():
        operation(torch.ones(3))


def test_code_that_counts_on_the_layout_of_fused_attention_runs():
    heads = noise(2, 5, 4, 8).transpose(1, 2)

    def merged():
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(2, 5, 32)

    with shape_free():
        got = merged()
    torch.testing.assert_close(got, merged())


def test_a_layer_on_another_thread_is_refused():
    with (
        pytest.raises(SeamproofError, match="Tanh, which runs on another thread"),
        nothing_unseen(torch.device("cpu")),
        shape_free(),
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(torch.nn.Tanh(), torch.ones(1))


def test_a_mixture_of_dtypes_fails_as_it_does_natively():
    with pytest.raises(RuntimeError, match="dtype"), shape_free():
        torch.ones(2, 2) @ torch.ones(2, 2).bfloat16()
