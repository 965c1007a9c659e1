"""The judge of `values`, and the kinds that its diagnosis gives."""

from functools import partial

import pytest
import torch

from seamproof.harness.core.values import Values
from seamproof.harness.errors import SeamproofError, Unsupported
from seamproof.oracles.schedule import Request, Schedule
from toy import JOB, Stream, subject

ONE = Schedule((Request((6, 2, 5)),))
REQUESTS = (Request((6, 2, 5)), Request((4, 4), voice=1))
TOGETHER, IN_TURN = Schedule(REQUESTS, 2), Schedule(REQUESTS, 1)


def judged(schedule, **options):
    return Values(subject(partial(Stream, **options)), JOB).judge(schedule)


@pytest.mark.parametrize("schedule", [ONE, TOGETHER, IN_TURN])
def test_a_right_stream_passes(schedule):
    assert judged(schedule) == []


@pytest.mark.parametrize(
    ("schedule", "options", "kinds", "words"),
    [
        (ONE, {"change": lambda audio: audio[1:]}, ("lost",), ""),
        (ONE, {"change": lambda audio: torch.cat([audio, audio])}, ("repeated",), ""),
        (ONE, {"change": lambda audio: audio * 0.99}, ("wrong-value",), ""),
        (ONE, {"context": 1}, ("wrong-context",), "reads only 1 frame back"),
        (IN_TURN, {"key": lambda name: "all"}, ("foreign", "state-left"), "had left before it came"),
    ],
)
def test_a_fault_has_the_kinds_that_second_runs_show(schedule, options, kinds, words):
    (found,) = judged(schedule, **options)
    assert (found.kinds, words in found.summary) == (kinds, True)


def test_a_case_that_is_shrunk_ends_where_it_goes_wrong():
    values = Values(subject(partial(Stream, 1)), JOB)
    assert values.judge(TOGETHER)
    assert next(values.simpler(TOGETHER)) == Schedule((Request((6, 2)),))


def test_the_control_catches_a_wrong_frame_unless_the_bar_is_too_low():
    assert Values(subject(), JOB).control()
    with pytest.raises(SeamproofError, match="lets a wrong frame pass"):
        Values(subject(approximate_db=1), JOB).control()


def test_a_case_outside_the_domain_is_refused():
    with pytest.raises(Unsupported, match="because of its requests"):
        judged(Schedule((Request((65,)),)))
