import pytest
import torch

from seamproof.oracles.cadence import Cadence, chunked
from seamproof.oracles.envelope import Envelope
from seamproof.oracles.geometry import Geometry
from seamproof.oracles.pushes import Chunking, pushed
from seamproof.oracles.schedule import Request, Schedule
from seamproof.oracles.stage_cases import StageCall, StageCase, Window
from seamproof.sweeps.stored import read_case

EXACT = torch.sin(torch.arange(4000, dtype=torch.float64))
CADENCE = Cadence((1,), 25)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_envelope_follows_the_precision(dtype):
    envelope = Envelope.measure(EXACT.to(dtype), EXACT)
    assert envelope.breach(EXACT.to(dtype)) is None
    assert (envelope.breach(EXACT + 1e-4) is None) == (dtype is torch.bfloat16)


def test_the_envelope_catches_one_wrong_sample_and_a_slight_error_in_all():
    envelope = Envelope.measure(EXACT.float(), EXACT)
    one = EXACT.clone()
    one[7] += 9 * envelope.rounding.peak
    assert "by up to" in envelope.breach(one)
    assert "by an RMS of" in envelope.breach(EXACT + 5 * envelope.rounding.rms)


def test_the_envelope_refuses_nan_and_other_lengths():
    envelope = Envelope.measure(EXACT.float(), EXACT)[:10]
    assert "not finite" in envelope.breach(torch.full((10,), torch.nan))
    assert envelope.breach(EXACT[:9]) == "9 samples, expected 10"


@pytest.mark.parametrize(("metadata", "owed"), [("complete", (20, 70)), ("no-request-info", (0, 100))])
def test_held_back_frames_are_not_owed(metadata, owed):
    call = StageCall((Window(10, 2, 3),), metadata)
    assert StageCase(Geometry(10), (call,)).owed(call, 0) == owed


def test_a_later_request_takes_over_a_free_id():
    steps = CADENCE.schedule(chunked((1,)), chunked((1, 25)), chunked((1,), joins_at=1)).steps()
    assert [[turn[:2] for turn in step.turns] for step in steps] == [
        [(0, "request-0"), (1, "request-1")],
        [(1, "request-1"), (2, "request-0")],
    ]


def test_stored_cases_of_the_older_types_are_read_as_schedules():
    feeds = [{"chunk_frames": [1, 2], "reference_frames": 5, "first_step": 3, "aborted": True}, {"chunk_frames": [1]}]
    fed = read_case({"cadence": {"first_frames": [1], "steady_frames": 25}, "feeds": feeds}, Schedule)
    assert fed == CADENCE.schedule(chunked((1, 2), 5, 3, aborted=True), chunked((1,)))
    speakers = [{"frames": 3, "joins_at": 2, "finish_after": True}]
    session = read_case({"chunking": {"chunk_frames": 4, "left_frames": 2}, "speakers": speakers}, Schedule)
    assert (session.requests, Chunking.of(session)) == ((pushed(3, 2, after=True),), Chunking(4, 2))


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (chunked((1, 25, 3)), True),
        (chunked((1, 25, 3), aborted=True), False),
        (chunked((1, 3, 25)), False),
        (chunked((2,)), False),
    ],
)
def test_only_a_final_chunk_may_fall_short_of_the_cadence(sent, kept):
    assert CADENCE.kept_by(sent) == kept


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Window(3, 2, 2), "room for its holdback"),
        (lambda: Cadence.of(CADENCE.schedule(chunked((25,) * 21))), "at most 512"),
        (lambda: Cadence.of(CADENCE.schedule(chunked((26,)))), "longer than the steady"),
        (lambda: Cadence.of(Chunking(2, 4).schedule(chunked((1,)))), "settings must be"),
        (lambda: Chunking.of(Chunking(2, 4).schedule(Request((2,)))), "one frame at each step"),
        (lambda: read_case({"chunking": {"chunk_frames": 1, "left_frames": 0}, "speakers": []}, Schedule), "1 to"),
    ],
)
def test_impossible_cases_are_refused(make, why):
    with pytest.raises(ValueError, match=why):
        make()


def test_bf16_audio_that_looks_like_pcm_may_pass_full_scale():
    exact = torch.linspace(0.5, 1.5, 100, dtype=torch.float64)
    envelope = Envelope.measure(exact[:40].bfloat16(), exact[:40]).around(exact)
    assert envelope.rounding.pcm
    assert envelope.breach(exact.bfloat16()) is None
