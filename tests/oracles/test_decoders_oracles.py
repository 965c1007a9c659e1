import pytest
import torch

from seamproof.oracles.envelope import Envelope
from seamproof.oracles.feeds import Cadence, Feed, FeedCase, Turn
from seamproof.oracles.geometry import Geometry
from seamproof.oracles.stage_cases import StageCall, StageCase, Window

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
    case = FeedCase(CADENCE, (Feed((1,)), Feed((1, 25)), Feed((1,), first_step=1)))
    assert list(case.steps()) == [[Turn(0, 0, 0), Turn(1, 0, 1)], [Turn(1, 1, 1), Turn(2, 0, 0)]]


@pytest.mark.parametrize(
    ("feed", "kept"),
    [(Feed((1, 25, 3)), True), (Feed((1, 25, 3), aborted=True), False), (Feed((1, 3, 25)), False), (Feed((2,)), False)],
)
def test_only_a_final_chunk_may_fall_short_of_the_cadence(feed, kept):
    assert CADENCE.kept_by(feed) == kept


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Window(3, 2, 2), "room for its holdback"),
        (lambda: Feed(()), "needs chunks"),
        (lambda: Feed((25,) * 21), "at most 512"),
        (lambda: FeedCase(CADENCE, (Feed((26,)),)), "longer than the steady"),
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
