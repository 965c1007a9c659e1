import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seamproof.oracles import takes
from seamproof.oracles.takes import first_difference

RATE = 24_000


def noise(samples, seed=0, channels=1):
    return np.random.default_rng(seed).integers(1, 20_000, (samples, channels)).astype(np.int16)


def silence(samples):
    return np.zeros((samples, 1), np.int16)


def joined(*parts):
    return np.concatenate(parts)


A, OTHER = noise(20_000), -noise(5000, seed=1)

EDITS = {
    "early": (A[555:], "shifted", 0, 555, "a shift of 555 samples (23.1 ms); the audio comes earlier"),
    "late": (joined(silence(7), A), "shifted", 0, 7, "comes later"),
    "crop off by the trim": (joined(A[555:], OTHER[:555]), "shifted", 0, 555, "comes earlier"),
    "one chunk shifted": (joined(A[:7125], A[7680:15555], A[15000:]), "shifted", 7125, 555, "a shift of 555"),
    "gap": (joined(A[:9000], A[9960:]), "lost", 9000, 960, "a gap: 960 samples (40.0 ms) missing"),
    "two gaps": (joined(A[:900], A[1000:5000], A[5300:]), "lost", 900, 100, "a gap: 100 samples"),
    "pause": (joined(A[:9000], silence(480), A[9000:]), "shifted", 9000, 480, "of silence put in"),
    "dropout": (joined(A[:9000], silence(480), A[9480:]), "lost", 9000, 480, "replaced by silence"),
    "repeat": (joined(A[:9000], A[7080:]), "repeated", 9000, 1920, "a repeat of the 1,920 samples"),
    "repeat, then a cut": (joined(A[:9000], A[7080:-5]), "repeated", 9000, 1920, "a repeat"),
    "padding put in": (joined(A[:7125], OTHER[:555], A[7125:]), "shifted", 7125, 555, "of other audio put in"),
    "short tail": (A[:-960], "lost", 19_040, 960, "a different tail: the last 960 samples"),
    "long tail": (joined(A, OTHER[:960]), "wrong-value", 20_000, 960, "a different tail: 960 samples (40.0 ms) added"),
    "silent tail": (joined(A, silence(3)), "wrong-value", 20_000, 3, "of silence added"),
    "last chunk twice": (joined(A, A[-960:]), "repeated", 20_000, 960, "a repeat of the last 960"),
    "other tail": (joined(A[:-960], OTHER[:1920]), "wrong-value", 19_040, 1920, "a different tail"),
    "other middle": (joined(A[:50], OTHER[:9], A[59:]), "wrong-value", 50, 9, "other values within 9 samples"),
    "longer middle": (joined(A[:50], OTHER[:9], A[55:]), "wrong-value", 50, 9, "in the place of 5"),
    "unrelated": (OTHER, "wrong-value", 0, 5000, "other audio from the start"),
    "empty": (A[:0], "lost", 0, 20_000, "missing"),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(takes, "BLOCK_SAMPLES", 1000)


@pytest.mark.parametrize(("actual", "kind", "first", "samples", "words"), EDITS.values(), ids=EDITS)
def test_an_edit_is_named_and_measured(actual, kind, first, samples, words):
    difference = first_difference(A, actual, RATE)
    assert (difference.kind, difference.first, difference.samples) == (kind, first, samples)
    assert words in difference.summary


def test_the_difference_says_whether_it_is_the_only_one():
    assert first_difference(A, EDITS["gap"][0], RATE).detail == ("allowing for that, the takes agree to the end",)
    assert "agree for 4,000 samples" in first_difference(A, EDITS["two gaps"][0], RATE).detail[0]


def test_one_edit_is_measured_beyond_the_horizon(monkeypatch):
    monkeypatch.setattr(takes, "HORIZON_SAMPLES", 500)
    assert first_difference(A, EDITS["gap"][0], RATE).samples == 960


def test_silence_is_not_taken_for_the_same_audio_elsewhere():
    expected = joined(A[:3000], silence(2000), A[3000:])
    actual = joined(A[:1000], silence(500), expected[1500:])
    assert "replaced by silence" in first_difference(expected, actual, RATE).summary


def test_a_shift_is_seen_behind_leading_silence():
    difference = first_difference(joined(silence(900), A), joined(silence(345), A), RATE)
    assert (difference.kind, difference.samples) == ("shifted", 555)


def test_rounding_is_given_its_size():
    actual = A.copy()
    actual[100:1100:10] += 1
    (extent,) = first_difference(A, actual, RATE).detail
    assert extent == "100 of 991 samples differ, by at most 3.05e-05 of full scale"


def test_floats_compare_by_bits_and_a_nan_never_passes():
    zeros, nans = np.zeros((4, 1)), np.array([[0.5], [np.nan]])
    assert first_difference(zeros, zeros.copy(), RATE) is None
    assert first_difference(zeros, -zeros, RATE).first == 0
    assert "NaN" in first_difference(nans, nans.copy(), RATE).summary


def test_every_channel_counts():
    stereo = noise(5000, channels=2)
    changed = stereo.copy()
    changed[1234, 1] += 1
    assert first_difference(stereo, changed, RATE).first == 1234
    assert first_difference(stereo, joined(stereo[:99], stereo[120:-1]), RATE).samples == 21


short_takes = st.lists(st.integers(-1, 1), max_size=12)


@given(short_takes, short_takes, short_takes)
def test_only_equal_takes_pass_and_the_first_difference_is_the_first(common, one, other):
    expected, actual = common + one, common + other
    difference = first_difference(*(np.array(take, np.int16).reshape(-1, 1) for take in (expected, actual)), RATE)
    assert (difference is None) == (expected == actual)
    if difference:
        assert expected[: difference.first] == actual[: difference.first]
        assert expected[: difference.first + 1] != actual[: difference.first + 1]
