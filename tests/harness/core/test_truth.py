import pytest
import torch

from seamproof.harness.core.truth import Truth
from seamproof.harness.errors import SeamproofError
from seamproof.oracles.schedule import Request, Words
from toy import CODEC, HOP, JOB, decode

REQUEST = Request((5, 4))


def test_a_request_is_decoded_once_however_it_is_cut():
    truth = Truth(decode, CODEC, None, JOB)
    exact = truth.envelope(REQUEST).exact
    decoded = truth.counters["reference_frames"]
    assert torch.equal(exact, decode(truth.said(REQUEST).codes))
    assert torch.equal(truth.envelope(Request((1, 8))).exact, exact)
    assert truth.counters["reference_frames"] == decoded


def test_rounding_admits_the_last_bit_and_not_a_ten_thousandth():
    envelope = Truth(decode, CODEC, None, JOB).envelope(REQUEST)
    assert not envelope.breach(envelope.exact.nextafter(torch.tensor(2.0)))
    assert envelope.breach(envelope.exact * 1.0001)


def test_no_real_frame_holds_the_end_code_and_the_marker_holds_nothing_else():
    truth = Truth(decode, CODEC, 7, JOB)
    said = truth.said(Request((300,), end_marker=True))
    assert (7 in said.codes, said.marker.tolist()) == (False, [[7], [7]])


def test_other_codes_differ_in_every_frame():
    truth = Truth(decode, CODEC, None, JOB)
    codes = truth.codes(Words(200))
    assert (truth.other_codes(codes) != codes).any(0).all()


def test_the_hop_and_rate_are_those_of_the_audio_that_is_owed():
    halved = Truth(lambda codes, reference: decode(codes)[::2], CODEC, None, JOB)
    assert (halved.hop_samples, halved.sample_rate) == (HOP // 2, 12_000)


@pytest.mark.parametrize(
    ("whole", "message"),
    [(lambda codes, _: decode(codes) / 0, "is not finite"), (lambda codes, _: codes[9], "failed: IndexError")],
)
def test_a_one_shot_decode_that_fails_is_an_error(whole, message):
    with pytest.raises(SeamproofError, match=message):
        Truth(whole, CODEC, None, JOB).envelope(REQUEST)
