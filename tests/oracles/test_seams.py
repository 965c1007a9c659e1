"""The judge, the measure of rounding and the SNR, on transcripts that are written out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seamproof.oracles.envelope import Envelope
from seamproof.oracles.schedule import Request, Schedule
from seamproof.oracles.seams import Owed, judge
from seamproof.oracles.snr import worst_seam
from seamproof.oracles.takes import BLOCK_SAMPLES
from seamproof.oracles.transcript import Chunk, Incident, Transcript

HOP, RATE, SEAM = 400, 24_000, 2000
EXACT = 0.1 * torch.randn(10 * HOP, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
RIGHT = EXACT.float()
SCHEDULE = Schedule((Request((5, 5)),))


def verdict(audio, *, ended=True, truth=RIGHT, exact=EXACT, **allowed):
    chunks = [Chunk(step, chunk) for step, chunk in enumerate(audio.split([SEAM, len(audio) - SEAM])) if len(chunk)]
    owed = Owed(envelope=Envelope.measure(truth, exact).around(truth), sample_rate=RATE, hop_samples=HOP, **allowed)
    found = judge(Transcript(SCHEDULE, [chunks], {0} if ended else set()), [owed])
    return found[0] if found else None


def with_error(at, samples, size):
    audio = RIGHT.clone()
    audio[at : at + samples] += size
    return audio


def test_a_few_units_in_the_last_place_pass():
    assert verdict(RIGHT) is None
    assert verdict(torch.nextafter(RIGHT, torch.ones(1))) is None
    assert verdict(EXACT) is None


@given(st.integers(0, len(RIGHT) - 1), st.sampled_from([1e-5, -1e-2, math.nan, math.inf]))
def test_any_one_wrong_sample_fails_and_is_placed(at, size):
    found = verdict(with_error(at, 1, size))
    assert (found.kinds, found.first) == (("wrong-value",), at)


@pytest.mark.parametrize(
    ("audio", "kind", "words"),
    [
        (torch.cat([RIGHT[:SEAM], RIGHT[SEAM + 64 :]]), "lost", "from seam 1 (sample 2,000, 83.3 ms in): 64 samples"),
        (RIGHT[:-1], "lost", "at the end: 1 sample (0.0 ms) missing"),
        (torch.cat([RIGHT[:SEAM], RIGHT[SEAM - 300 :]]), "repeated", "300 samples (12.5 ms) too many"),
        (torch.cat([RIGHT, RIGHT[-HOP:]]), "repeated", "at the end: 400 samples"),
        (torch.cat([RIGHT[:SEAM], torch.zeros(50), RIGHT[SEAM:]]), "shifted", "50 samples (2.1 ms) late"),
        (RIGHT.roll(-7), "shifted", "from the first sample: the audio is 7 samples (0.3 ms) early"),
        (torch.cat([RIGHT, torch.zeros(9)]), "wrong-value", "9 samples (0.4 ms) too many"),
        (with_error(SEAM - 30, 5, 0.1), "wrong-value", "from 30 samples before seam 1"),
        (with_error(len(RIGHT) - 20, 5, 0.1), "wrong-value", "20 samples before the end"),
        (-RIGHT, "wrong-value", "wrong values"),
    ],
)
def test_alignment_names_what_happened(audio, kind, words):
    found = verdict(audio)
    assert (found.kinds, words in found.summary) == ((kind,), True), found.summary


def test_an_unfinished_request_is_owed_any_beginning():
    assert verdict(RIGHT[: SEAM + 1], ended=False) is None
    assert verdict(with_error(5, 1, 0.1)[:SEAM], ended=False).first == 5
    assert verdict(torch.cat([RIGHT, RIGHT]), ended=False).kinds == ("repeated",)


def test_an_engine_that_approximates_is_held_to_its_worst_20_ms():
    level = float(RIGHT.square().mean().sqrt())
    audio = with_error(SEAM, RATE // 50, level / 100)
    assert verdict(audio, approximate_db=39.9) is None
    assert "SNR of 40.0 dB, and min_snr_db asks for 40.1 dB" in verdict(audio, approximate_db=40.1).summary
    assert "--min-snr asks for 50 dB" in verdict(audio, approximate_db=30, required_db=50).summary
    assert verdict(audio, required_db=30) is not None
    assert verdict(audio[:-1], approximate_db=1).kinds == ("lost",)
    assert verdict(with_error(9, 1, math.nan), approximate_db=1).first == 9


@pytest.mark.parametrize("scale", [32767, 32768])
@pytest.mark.parametrize("convert", [torch.floor, torch.trunc, torch.round])
def test_every_usual_16_bit_conversion_passes(scale, convert):
    loud = 4 * RIGHT
    pcm = convert(loud.double() * scale).clamp(-32768, 32767).short()
    assert verdict(pcm, truth=loud, exact=4 * EXACT) is None
    assert verdict(convert(loud * scale).int().short(), truth=loud, exact=4 * EXACT) is not None, "it wraps round"


def test_a_quantised_truth_allows_one_step_and_no_more():
    pcm = (RIGHT * 32768).round()
    for truth, unit in ((pcm.short(), 1), (pcm / 32768, 1 / 32768)):
        one, three = truth.clone(), truth.clone()
        one[7] += unit
        three[7] += 3 * unit
        assert verdict(one, truth=truth, exact=pcm.double() / 32768) is None
        assert verdict(three, truth=truth, exact=pcm.double() / 32768).first == 7


def test_a_burst_that_the_peak_and_the_rms_allow_is_caught():
    exact = EXACT.repeat(50)
    envelope = Envelope.measure(exact.bfloat16(), exact)
    audio = exact.clone()
    audio[9000:9480] += 7 * envelope.rounding.peak
    assert "in one burst" in envelope.breach(audio)


def test_incidents_are_findings_beside_right_audio():
    transcript = Transcript(SCHEDULE, [[Chunk(0, RIGHT)]], {0}, [Incident("overwritten", 0, "label", "it changed")])
    owed = Owed(envelope=Envelope.measure(RIGHT, EXACT), sample_rate=RATE, hop_samples=HOP)
    assert [(each.kinds, each.summary) for each in judge(transcript, [owed])] == [(("overwritten",), "it changed")]


@pytest.mark.parametrize("at", [0, 1000, BLOCK_SAMPLES - 200, 2 * BLOCK_SAMPLES - 480])
def test_a_click_is_as_loud_wherever_it_is_in_a_long_take(at):
    expected = np.ones((2 * BLOCK_SAMPLES, 1))
    actual = expected.copy()
    actual[at : at + 480] += 0.1
    assert worst_seam(expected, actual, RATE) == (pytest.approx(20), at)
    assert worst_seam(expected, expected, RATE).snr_db == math.inf
    assert worst_seam(0 * expected, actual, RATE).snr_db == -math.inf


@pytest.mark.parametrize(
    ("audio", "amounts_ms", "snr_db"),
    [
        (torch.cat([RIGHT[:SEAM], RIGHT[SEAM + 48 :]]), (2, 0, 0), None),
        (torch.cat([RIGHT[:SEAM], RIGHT[SEAM - 240 :]]), (0, 10, 0), None),
        (with_error(SEAM, 960, 0.01), (0, 0, 40), pytest.approx(20, abs=0.2)),
    ],
)
def test_audio_that_has_only_moved_is_not_counted_as_wrong(audio, amounts_ms, snr_db):
    assert verdict(audio).impact == ("audio", *amounts_ms, "ms", snr_db)
