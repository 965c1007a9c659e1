import pytest
import torch

from seamproof.oracles.crop import Span, astray_samples, wrong_samples
from seamproof.oracles.frames import judge_delivery
from seamproof.oracles.geometry import Interval
from seamproof.oracles.mismatch import Audio, Mismatch
from seamproof.oracles.severity import account, worsened
from seamproof.oracles.spotting import find_spots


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
        ([wrong("lost", 9.0), wrong("shifted", 0.1)], [wrong("lost", 9.0), wrong("shifted", 0.2)], ["shifted"]),
        ([off_by(0.1)], [off_by(0.105)], []),
        ([off_by(0.1)], [off_by(0.2)], ["wrong-value"]),
    ],
)
def test_what_counts_as_worse(before, after, blamed):
    assert list(worsened(account(after), account(before))) == blamed


SPEECH, NOISE, OTHER_NOISE = torch.randn(3, 4800, generator=torch.Generator().manual_seed(0)).double()


def faulty(*faults, late=0):
    audio = SPEECH.roll(late)
    for start, stop, level, *noise in faults:
        audio[start:stop] += level * (noise[0][start:stop] if noise else 1)
    spots = find_spots(SPEECH.numpy(), audio.numpy(), rounding_rms=1e-7, allowed_rms=4e-7)
    return account([Mismatch(("wrong-value",), "", wrong_by=1.0, spots=spots)])


CLICK = (0, 1, 50)


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        (faulty(CLICK), faulty(CLICK, (2400, 4800, 1e-4, NOISE)), True),
        (faulty(CLICK), faulty(CLICK, (100, 101, 0.01)), True),
        (faulty(CLICK), faulty((7, 8, 50)), True),
        (faulty(CLICK), faulty((0, 1, 5), (960, 961, 1)), True),
        (faulty(CLICK, (960, 961, 1)), faulty(CLICK, (960, 961, 1.2)), True),
        (faulty(late=9), faulty((2400, 4800, 0.01, NOISE), late=9), True),
        (faulty((0, 1, float("nan"))), faulty((0, 1, float("nan")), (3000, 3001, 0.1)), True),
        (faulty(CLICK), faulty(CLICK, (0, 4800, 1e-7, NOISE)), False),
        (faulty(CLICK), faulty((0, 1, 49)), False),
        (faulty(CLICK, (960, 961, 1)), faulty(CLICK), False),
        (faulty(CLICK, (960, 4800, 0.1, NOISE)), faulty(CLICK, (960, 4800, 0.05, OTHER_NOISE)), False),
    ],
)
def test_a_fault_is_held_to_its_place_and_size_while_the_peak_stays(before, after, worse):
    assert bool(worsened(after, before)) == worse


@pytest.mark.parametrize(
    ("before", "after", "worse"), [("bcd", "abd", True), ("cd", "abc", True), ("cd", "acd", False)]
)
def test_losing_another_frame_is_worse_than_the_known_loss(before, after, worse):
    old, new = (account([judge_delivery(each, "abcd", heading=())]) for each in (before, after))
    assert bool(worsened(new, old)) == worse


def test_astray_samples():
    spans = [Span("own", 8, 15), Span("own", 13, 17), Span("own", 19, 22)]
    assert sorted(astray_samples(spans, Interval(10, 20))) == [(8, 10), (13, 15), (17, 19), (20, 22)]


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
