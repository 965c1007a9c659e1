"""Streaming Mimi on the reference and two real engines. Each finding's cause is confirmed by mending a copy."""

import pytest
import soundfile
import torch

from seamproof.fixtures.words import spoken
from seamproof.harness.engines.mimi import CODEC, fetch_mimi
from seamproof.harness.probe.transcripts import Whisper
from seamproof.oracles.schedule import Request, Schedule, Words
from support import Checkout, kinds, play

FIXED = ("--examples", 0, "--jobs", 1, "--device", "cpu", "--json")

# For each engine: the check, the first frame that its attention gets wrong, and code to append to its files.
ENGINES = {
    "sglang-omni==0.1.9": (
        "personaplex/seams",
        124,
        {
            "models/personaplex/components/mimi_transformer.py": """
                _ringlike = MimiAttention
                MimiAttention = lambda d, heads, reach, base, **_: _ringlike(d, heads, reach + 1, base, write_chunk=1)
            """
        },
    ),
    "moshi==0.2.13": (
        "mimi/seams",
        125,
        {
            "modules/transformer.py": """
                _tight = RingKVCache
                RingKVCache = lambda rows, heads, width, room, **rest: _tight(rows, heads, width, room + 2, **rest)
            """
        },
    ),
}


def mended(spec, folder):
    engine, version = spec.split("==")
    copy = Checkout(folder, version, engine)
    for file, code in ENGINES[spec][2].items():
        copy.append(file, code)
    return folder


@pytest.mark.parametrize("spec", ENGINES)
def test_an_engine_drifts_where_its_cache_wraps_and_a_mended_copy_does_not(tmp_path, spec):
    check, frame, _ = ENGINES[spec]
    cases = {check: [Schedule((Request((2,) * 64, "speech"),))]}
    (finding,) = play(spec, cases, tmp_path)[check].findings
    (wrong,) = (band for band in finding.timeline.bands if band.role == "invalid")
    assert (finding.kinds, wrong.start // CODEC.hop_samples) == (["wrong-value"], frame)
    # On pretrained weights, a pass also shows that they are converted rightly.
    again = play(mended(spec, tmp_path / "mended"), cases, tmp_path, weights=("pretrained",))[check]
    assert (again.verdict, again.setup["weights"], again.seam.snr_db > 80) == ("pass", "pretrained", True)


@pytest.mark.parametrize(
    ("target", "found"),
    [
        ("reference", set()),
        ("reference:stale-slot", {("foreign", "state-left")}),
        ("reference:short-cache", {("wrong-value",)}),
    ],
)
def test_the_reference_passes_and_its_planted_faults_do_not(run, target, found):
    done = run("check", target, "-c", "personaplex/seams", *FIXED)
    assert (done.status, kinds(done.result())) == (int(bool(found)), found)


def test_the_speech_codes_decode_to_words(tmp_path):
    from transformers import MimiModel

    codes = spoken(Words(70, "speech"), CODEC.codebooks, CODEC.codebook_size)
    with torch.inference_mode():
        audio = MimiModel.from_pretrained(fetch_mimi(lambda note: None)).decode(codes[None])[0]
    soundfile.write(tmp_path / "speech.wav", audio.flatten(), CODEC.sample_rate)
    assert "short request" in Whisper("openai/whisper-tiny").hear(tmp_path / "speech.wav")
