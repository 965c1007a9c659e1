"""Each judge measures what a listener gets, on faults whose size is known."""

import pytest
import torch

from seamproof.oracles.bits import impact_in_place
from seamproof.oracles.crop import Span, spans_impact
from seamproof.oracles.frames import judge_delivery
from seamproof.oracles.geometry import Interval

# A sample is a millisecond.
RATE = 1000


@pytest.mark.parametrize(
    ("spans", "amounts"),
    [
        ([("own", 99, 200)], (0, 1, 0)),
        ([("own", 110, 200)], (10, 0, 0)),
        ([("own", 110, 210)], (10, 0, 10)),
        ([("own", 100, 150), ("foreign", 0, 50)], (0, 0, 50)),
        ([("own", 100, 160), ("own", 150, 200)], (0, 10, 0)),
        ([("own", 170, 200), ("own", 100, 170)], (0, 0, 70)),
        ([], (100, 0, 0)),
    ],
)
def test_samples_of_a_crop(spans, amounts):
    assert spans_impact([Span(*span) for span in spans], Interval(100, 200), RATE)[:4] == ("audio", *amounts)


@pytest.mark.parametrize(
    ("delivered", "frames"),
    [("ad", (2, 0, 0)), ("abcdcd", (0, 2, 0)), ("abxd", (0, 0, 1)), ("acbd", (0, 0, 2)), ("xd", (2, 0, 1))],
)
def test_frames_of_a_stream(delivered, frames):
    impact = judge_delivery(delivered, "abcd", heading=()).impact.timed(80, RATE)
    assert impact == ("audio", *(80 * number for number in frames), "ms", None)


def test_values_in_place():
    right = torch.ones(1000, dtype=torch.float64)
    wrong = right.clone()
    wrong[500:540] += 0.1
    assert impact_in_place(wrong, right, RATE) == ("audio", 0, 0, 40, "ms", pytest.approx(20))
    assert impact_in_place(right[:-5], right, RATE) == ("audio", 5, 0, 0, "ms", None)
