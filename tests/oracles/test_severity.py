import pytest
import torch

from seamproof.oracles.crop import Span, wrong_samples
from seamproof.oracles.frames import judge_delivery
from seamproof.oracles.geometry import Interval
from seamproof.oracles.mismatch import Audio, Mismatch
from seamproof.oracles.severity import account, worsened


def wrong(kinds, by=None):
    return Mismatch(tuple(kinds.split(",")), "", wrong_by=by)


def off_by(error):
    tensors = {"expected": torch.zeros(4), "actual": torch.full([4], error)}
    return Mismatch(("wrong-value",), "", audio=Audio(24_000, tensors))


@pytest.mark.parametrize(
    ("before", "after", "blamed"),
    [
        ([], [wrong("lost", 1)], ["lost"]),
        ([], [wrong("wrong-value", 0.0)], ["wrong-value"]),
        ([wrong("lost", 100)], [wrong("lost", 101)], ["lost"]),
        ([wrong("lost", 1)], [wrong("lost", 1)] * 2, ["lost"]),
        ([wrong("lost", 2)], [wrong("lost", 1)], []),
        ([wrong("lost", 1)], [], []),
        ([wrong("state-left")], [wrong("state-left"), wrong("lost", 1)], ["lost"]),
        ([wrong("state-left"), wrong("lost", 1)], [wrong("lost", 2)], ["lost"]),
        ([wrong("lost", 1)], [wrong("lost", 1), wrong("state-left")], ["state-left"]),
        ([wrong("lost", 9)], [wrong("raised")], ["raised"]),
        ([wrong("raised")], [wrong("lost", 9)], []),
        ([wrong("lost", 1)], [wrong("wrong-context", 3)], []),
        ([wrong("lost,state-left", 3), wrong("lost", 1)], [wrong("lost", 2)], []),
        ([wrong("shifted,padding", 1110)], [wrong("lost", 48_000)], ["lost"]),
        ([wrong("lost", 0.100)], [wrong("lost", 0.111)], []),
        ([wrong("lost", 0.100)], [wrong("lost", 0.113)], ["lost"]),
        ([wrong("lost", 0.1)], [wrong("lost", float("nan"))], ["lost"]),
        ([off_by(0.1)], [off_by(0.105)], []),
        ([off_by(0.1)], [off_by(0.2)], ["wrong-value"]),
    ],
)
def test_what_counts_as_worse(before, after, blamed):
    assert worsened(account(after), account(before)) == blamed


@pytest.mark.parametrize(
    ("spans", "samples"),
    [
        ([("own", 10, 20)], 0),
        ([("own", 12, 22)], 4),
        ([("own", 10, 17)], 3),
        ([("own", 10, 20), ("own", 18, 20)], 2),
        ([("own", 15, 20), ("own", 10, 15)], 1),
        ([("foreign", 10, 20)], 20),
    ],
)
def test_wrong_samples(spans, samples):
    assert wrong_samples([Span(*span) for span in spans], Interval(10, 20)) == samples


@pytest.mark.parametrize(("delivered", "frames"), [("abc", 1), ("a", 3), ("abcdd", 1), ("axcd", 1), ("abcdxy", 2)])
def test_wrong_frames(delivered, frames):
    assert judge_delivery(delivered, "abcd", heading=()).wrong_by == frames
