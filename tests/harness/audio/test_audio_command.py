import io
import itertools
import struct

import numpy as np
import pytest
import soundfile
from speech_server import RATE, wav_header

from seamproof.harness.audio.compare import compare_files
from seamproof.harness.errors import SeamproofError

TAKE = np.random.default_rng(0).integers(-32768, 32768, 6 * RATE).astype("<i2")
PCM = TAKE.tobytes()
TAGS = b"LIST" + struct.pack("<I", 17) + b"INFOISFT\x05\0\0\0take\0" + b"\0"


def encoded(samples=TAKE, subtype="PCM_16", format="WAV", rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def with_tags(size, pcm):
    header = wav_header(size)
    return header[:36] + TAGS + header[36:] + pcm + TAGS


FORMS = {
    **{
        f"size {size:#x}.wav": lambda pcm, size=size: wav_header(size) + pcm.tobytes()
        for size in (0, 0x7FFFFFFF, 0xFFFFFFFF, 2_000_000_000)
    },
    "extra chunks.wav": lambda pcm: with_tags(pcm.nbytes, pcm.tobytes()),
    "extra chunks, no size.wav": lambda pcm: with_tags(0xFFFFFFFF, pcm.tobytes()),
    "extensible.wav": lambda pcm: encoded(pcm, format="WAVEX"),
    "24-bit.wav": lambda pcm: encoded(pcm, "PCM_24"),
    "float.wav": lambda pcm: encoded(pcm / 32768, "FLOAT"),
    "rf64.wav": lambda pcm: encoded(pcm, format="RF64"),
    "take.flac": lambda pcm: encoded(pcm, format="FLAC"),
    "take.PCM": lambda pcm: pcm.tobytes(),
    "really a wav.raw": encoded,
}


@pytest.fixture
def compare(tmp_path):
    def compare(data, name="b.wav", *, expected=None, expected_name="a.wav", **raw):
        (tmp_path / expected_name).write_bytes(expected or encoded())
        (tmp_path / name).write_bytes(data)
        return compare_files((tmp_path / expected_name, tmp_path / name), ("a", "b"), tmp_path, **raw)

    return compare


@pytest.mark.parametrize("name", FORMS)
def test_the_same_samples_are_identical_in_any_form_and_the_last_bit_still_counts(compare, name):
    same = compare(FORMS[name](TAKE), name)
    assert (same.verdict, same.counters["actual_samples"]) == ("pass", len(TAKE))
    changed = TAKE.copy()
    changed[-1] ^= 1
    assert compare(FORMS[name](changed), name).counters["first_difference"] == len(TAKE) - 1


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_a_difference_below_sixteen_bits_is_not_rounded_away(compare, subtype):
    finer = TAKE / 32768
    finer[77] += 2**-23
    assert compare(encoded(finer, subtype)).counters["first_difference"] == 77


def test_raw_files_are_read_as_the_options_say(compare):
    stereo = (TAKE / 32768).astype("<f4").reshape(-1, 2)
    raw = {"expected": stereo.tobytes(), "expected_name": "a.pcm", "subtype": "FLOAT"}
    assert compare(encoded(TAKE.reshape(-1, 2)), **raw).verdict == "pass"
    result = compare(stereo[3:].tobytes(), "b.pcm", rate=8000, channels=2, **raw)
    assert "a shift of 3 samples (0.4 ms)" in result.findings[0].summary


def piped_flac():
    """An encoder that writes to a pipe leaves the number of samples at 0."""
    data = encoded(format="FLAC")
    return data[:22] + bytes(4) + data[26:]


REFUSED = {
    "piped flac": (piped_flac(), "b.flac", "does not state its length"),
    "rate": (encoded(rate=16_000), "b.wav", "sample rates differ.* 24,000 Hz .* 16,000 Hz"),
    "channels": (encoded(TAKE.reshape(-1, 2)), "b.wav", "channels differ.* has 1 .* has 2"),
    "json": (b'{"error": {"message": "no such voice"}}', "b.wav", "b.wav is not audio"),
    "no bytes": (b"", "b.wav", "is empty"),
    "cut header": (encoded()[:30], "b.wav", "ends inside its WAV header"),
    "cut samples": (encoded()[:-1000], "b.wav", "is cut short"),
    "half a sample": (wav_header() + PCM[:-1], "b.wav", "middle of a sample"),
    "half a raw sample": (PCM[:-1], "b.pcm", "middle of a sample"),
    "joined": (encoded() + encoded(), "b.wav", "several WAVs are joined"),
    "size too small": (wav_header(len(PCM)) + PCM + PCM, "b.wav", "after its stated end"),
    "no rate": (wav_header(rate=0) + PCM, "b.wav", "impossible format"),
    "mu-law": (encoded(subtype="ULAW"), "b.wav", "neither integer nor float"),
    "lossy": (encoded(TAKE[:4800], "VORBIS", "OGG"), "b.ogg", "is lossy"),
    "cut flac": (encoded(format="FLAC")[:-50_000], "b.flac", "damaged or cut short"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_compared_is_refused_by_its_cause(compare, case):
    data, name, cause = REFUSED[case]
    with pytest.raises(SeamproofError, match=cause):
        compare(data, name)


def test_no_damage_to_a_header_ends_in_a_crash_or_hides_a_changed_sample(compare):
    take, changed = TAKE[:64], np.append(TAKE[:63], TAKE[63:64] ^ 1)
    whole, outcomes = encoded(changed, format="WAVEX"), set()
    for at, value in itertools.product(range(len(whole) - changed.nbytes), (0, 0x7E, 0xFF)):
        try:
            outcomes.add(compare(whole[:at] + bytes([value]) + whole[at + 1 :], expected=encoded(take)).verdict)
        except SeamproofError:
            outcomes.add("refused")
    assert outcomes == {"fail", "refused"}


def test_nothing_is_guessed_and_no_samples_are_no_pass(compare):
    with pytest.raises(SeamproofError, match="pass --rate"):
        compare(PCM, "b.pcm", expected=PCM, expected_name="a.pcm")
    with pytest.raises(SeamproofError, match="nothing to compare"):
        compare(wav_header(), expected=wav_header(0))


def test_identical_takes_exit_0_without_torch(run, tmp_path):
    (tmp_path / "a.wav").write_bytes(encoded())
    (tmp_path / "b.flac").write_bytes(encoded(format="FLAC"))
    done = run("audio", "a.wav", "b.flac", "--out", "run", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.status, done.out) == (
        0,
        "pass  audio/identical  samples  1 case\n\n"
        "MEASURED audio/identical  samples\n  identical: 144,000 samples\n\n"
        "OK b.flac against a.wav: 1 passed\n  saved in run\n",
    )
    assert " soundfile\n" in done.err
    assert " torch\n" not in done.err


def test_a_difference_exits_1_with_excerpts_that_report_verifies(run, tmp_path):
    actual = np.delete(TAKE, slice(2 * RATE, 2 * RATE + 555))
    (tmp_path / "a.wav").write_bytes(encoded())
    (tmp_path / "b.wav").write_bytes(encoded(actual))
    done = run("audio", tmp_path / "a.wav", tmp_path / "b.wav", "--out", "run", "--json")
    (finding,) = done.result(check="audio/identical")["findings"]
    assert (done.status, finding["kinds"]) == (1, ["lost"])
    assert finding["summary"].startswith("at sample 48,000 (2.000 s): a gap: 555 samples (23.1 ms) missing")
    assert str(tmp_path) not in done.out
    for name, take in (("expected.wav", TAKE), ("actual.wav", actual)):
        excerpt, _ = soundfile.read(tmp_path / "run" / finding["folder"] / name, dtype="int16")
        assert np.array_equal(excerpt, take[RATE : 5 * RATE])
    again = run("report", "run")
    assert again.status == 1
    assert "replay" not in again.out
    assert "  listener  23.1 ms lost\n" in again.out


@pytest.mark.parametrize(("name", "cause"), [("missing.wav", "cannot read missing.wav"), (".", "not a regular file")])
def test_a_bad_path_exits_2_with_one_line_and_no_folder(run, tmp_path, name, cause):
    done = run("audio", name, name, "--out", "run")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert cause in done.err
    assert not (tmp_path / "run").exists()


def test_help_loads_none_of_the_work(run):
    done = run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Compare two saved takes" in done.out
    assert " typer\n" in done.err
    assert not {"numpy", "httpx", "soundfile"} & {line.split()[-1] for line in done.err.splitlines()}


def test_min_snr_goes_by_the_worst_20_ms_and_never_excuses_a_length(run, tmp_path):
    click = TAKE // 2
    click[100_000] += 6000
    for name, take in {"a": TAKE // 2, "click": click, "short": TAKE[:-1] // 2}.items():
        (tmp_path / f"{name}.wav").write_bytes(encoded(take))
    snr_db = 10 * np.log10(np.mean((TAKE // 2) ** 2.0) / (6000**2 / 480))
    near, far = (run("audio", "a.wav", "click.wav", "--min-snr", snr_db + by, "--json") for by in (-0.1, 0.1))
    assert (near.status, near.result()["seam"]["snr_db"], near.result()["measurements"]) == (0, round(snr_db, 2), [])
    assert (far.status, 100_000 - far.result()["counters"]["first_difference"] in range(480)) == (1, True)
    others = (("short.wav", 1), ("a.wav", 0), ("a.wav", "nan"))
    assert [run("audio", "a.wav", name, "--min-snr", bar).status for name, bar in others] == [1, 2, 2]
