import pytest
import torch

from seamproof.oracles.bits import assert_bitwise_equal, locate, tail_rms

NAN = torch.tensor([float("nan")])


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (torch.tensor([-0.0]), torch.tensor([0.0]), "1 of 1 samples differ"),
        (NAN, NAN, "NaN"),
        (torch.ones(2), torch.ones(2).bfloat16(), "dtype"),
        (torch.ones(2), torch.ones(1, 2), "shape"),
        (torch.ones(3).nextafter(torch.tensor([1.0, 1.0, 2.0])), torch.ones(3), "first at 2"),
    ],
)
def test_what_is_not_bitwise_equal(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_bitwise_equal(actual, expected)


def test_locate_prefers_the_nearest_place():
    row = torch.tensor([1.0, 2.0, 9.0, 1.0, 2.0, 8.0])
    assert [locate(row[:2], row, near=near) for near in (0, 4)] == [0, 3]
    assert locate(torch.tensor([2.0, 1.0]), row, near=0) is None


def test_tail_rms_hears_only_the_last_20_ms():
    assert tail_rms(torch.cat([torch.ones(100), torch.full((480,), 0.5)]), 24_000) == 0.5
