"""`seam_check` on the engines of engines.py: right ones pass, and each fault gets its own diagnosis."""

import wave
from pathlib import Path

import pytest

from seamproof.harness.adapter import Codec, seam_check
from support import kinds, seamproof

ENGINES = Path(__file__).with_name("engines.py")
QUICKLY = ("--examples", 2, "--jobs", 1, "--device", "cpu")

DIAGNOSES = {
    "context": ("wrong-context", "from seam 2 (sample 288, 12.0 ms in)"),
    "approximate": ("wrong-context", "min_snr_db asks for 30 dB"),
    "leak": ("foreign", "as close to the one-shot decode as it must be"),
    "crosstalk": ("foreign", "what other requests say"),
    "slot": ("foreign state-left", "had left before it came"),
    "reference": ("wrong-context", "reads no earlier frame"),
    "marker": ("invalid-frame", "with no end marker"),
    "flush": ("repeated", "1,104 samples (46.0 ms) too many"),
    "zeros": ("lost", "48 samples (2.0 ms) missing"),
    "runs": ("lost", "48 samples (2.0 ms) missing"),
    "late": ("shifted", "5 samples (0.2 ms) late"),
    "bucket": ("padding", "3 frames of code 0 at the end"),
    "long": ("wrong-context", "(sample 9,600, 400.0 ms in)"),
    "gain": ("wrong-value", "SNR of 80.0 dB"),
    "half": ("wrong-value", "rounding explains"),
    "int16": ("wrong-value", "from the first sample"),
    "nan": ("wrong-value", "NaN"),
    "silent": ("lost", "missing"),
    "unknown": ("foreign", r"'\x1b[2J', which is no request's id"),
    "finished": ("finish", "when the request had finished"),
    "buffer": ("overwritten", "changed after it had been returned"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("seams")


@pytest.fixture(scope="module")
def done(folder):
    return seamproof("check", ENGINES, *QUICKLY, "--timeout", 8, "--json", "--out", "run", cwd=folder)


def test_right_engines_pass(done):
    right = {r["check"]: r["reason"] or r["verdict"] for r in done.results() if r["check"].startswith("right-")}
    assert (len(right), right) == (9, dict.fromkeys(right, "pass"))
    assert done.result(check="right-slots/seams")["setup"]["longest_request_frames"] == 300
    assert done.result(check="right-halved/seams")["setup"]["sample_rate"] == 12_000
    assert done.result(check="right-seeded/seams")["setup"]["weights"] == "seeded"
    seams = [done.result(check=f"right-{name}/seams")["seam"] for name in ("slots", "approximate")]
    assert [(seam["rounding"], seam["snr_db"] > 100) for seam in seams] == [(True, True), (False, False)]


@pytest.mark.parametrize("name", DIAGNOSES)
def test_a_fault_gets_one_true_diagnosis(done, name):
    (finding,) = done.result(check=f"wrong-{name}/seams")["findings"]
    assert " ".join(finding["kinds"]) == DIAGNOSES[name][0]
    assert DIAGNOSES[name][1] in finding["summary"]


def test_an_abort_that_frees_nothing_shows_in_both_ways(done):
    assert kinds(done.result(check="wrong-abort/seams")) == {("foreign", "state-left"), ("raised",)}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hang", "no progress for 8 s"),
        ("no-step", "step(pieces) method, not Decoder"),
        ("start", "does not start: ZeroDivisionError"),
        ("whole", "not str; mend the decoder or `whole`"),
        ("type", "16-bit PCM, not list"),
        ("int32", "not Tensor of torch.int32"),
        ("none", "a dict of audio by request id, not NoneType"),
        ("deaf", "does not depend on its codes"),
        ("lax", "min_snr_db=10 lets a wrong frame pass"),
        ("hop", "correct the Codec"),
    ],
)
def test_what_cannot_be_judged_is_an_error(done, name, message):
    result = done.result(check=f"error-{name}/seams")
    assert (result["verdict"], message in result["reason"]) == ("error", True), result["reason"]


def test_findings_shrink_to_the_least_that_shows_them(done):
    def frames(name):
        (finding,) = done.result(check=f"wrong-{name}/seams")["findings"]
        return [sum(request["pieces"]) for request in finding["case"]["requests"]]

    assert [frames(name) for name in ("context", "slot", "flush", "long")] == [[7], [1, 1], [23], [201]]


def test_a_finding_saves_both_takes_and_replays(done, folder):
    saved = folder / "run" / done.result(check="wrong-flush/seams")["findings"][0]["folder"]
    for name, frames in (("expected", 23), ("actual", 46)):
        with wave.open(str(saved / f"{name}.wav")) as take:
            assert take.getnframes() == frames * 48
    assert "<audio" in (folder / "run" / "report.html").read_text()
    assert seamproof("replay", saved / "case.json", ENGINES, cwd=folder).status == 1
    (folder / "mended.py").write_text(ENGINES.read_text().replace("repeats=True", "repeats=False"))
    assert seamproof("replay", saved / "case.json", "mended.py", cwd=folder).status == 0


def test_min_snr_makes_a_measured_seam_a_finding_that_replays(run):
    checks = ("-c", "right-approximate", "-c", "right-marker")
    done = run("check", ENGINES, *checks, *QUICKLY, "--min-snr", 60, "--json", "--out", "run")
    (finding,) = done.result(check="right-approximate/seams")["findings"]
    assert (done.status, done.result(check="right-marker/seams")["verdict"]) == (1, "pass")
    assert "--min-snr asks for 60 dB" in finding["summary"]
    assert run("replay", f"run/{finding['folder']}/case.json", ENGINES).status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("--min-snr", "nan"), "must be above 0"), (("--min-snr", 30, "-m", "trace"), "needs a measured seam")],
)
def test_a_min_snr_that_could_not_fail_is_refused(run, arguments, message):
    done = run("check", "reference", *arguments)
    assert (done.status, message in done.err) == (2, True)


def test_bfloat16_gives_no_pass_where_its_rounding_would_hide_a_lost_past(run, tmp_path):
    faint = ENGINES.read_text().replace(
        "        self.wave =", "        self.mix.weight.data[..., :-1] *= 0.01\n        self.wave ="
    )
    (tmp_path / "faint.py").write_text(faint)
    options = (
        "-c",
        "wrong-context",
        "-c",
        "right-marker",
        "-c",
        "wrong-crosstalk",
        *QUICKLY,
        "--dtype",
        "bfloat16",
        "--json",
    )
    verdicts = {r["check"]: r["verdict"] for r in run("check", ENGINES, *options).results()}
    assert verdicts == {"right-marker/seams": "pass", "wrong-context/seams": "fail", "wrong-crosstalk/seams": "fail"}
    hidden = run("check", "faint.py", *options).result(check="wrong-context/seams")
    assert (hidden["verdict"], "a planted fault passes" in hidden["reason"]) == ("error", True)


def test_context_measures_the_reach_and_the_worth_of_each_amount(run):
    measured = run("context", ENGINES, "-c", "right-slots", "--json").document
    assert (measured["left_frames"], measured["right_frames"]) == (6, 0)
    *short, enough = measured["curve"]
    assert [point["context_frames"] for point in measured["curve"]] == [0, 1, 2, 3, 4, 6]
    assert (enough["rounding"], {point["snr_db"] < 30 and not point["rounding"] for point in short}) == (True, {True})


def test_context_shows_lookahead_and_a_reach_past_what_was_tried(run, tmp_path):
    summing = "self.embed(codes).sum(1).transpose(1, 2), (REACH, 0)"
    far = ENGINES.read_text().replace(summing, "self.embed(codes).sum(1).cumsum(1).sin().transpose(1, 2), (4, 2)")
    (tmp_path / "far.py").write_text(far)
    done = run("context", "far.py", "-c", "right-slots/seams")
    assert (done.status, "reads more than 256 frames back and 2 frames ahead" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("check", "message"), [("qwen3-omni", "names several checks"), ("unchecked/stream", "runs no real decoder")]
)
def test_context_needs_one_real_decoder(run, check, message):
    done = run("context", "reference", "-c", check)
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize(
    "options",
    [{"max_frames": 10**9}, {"max_requests": 0}, {"max_requests": "8"}, {"end_code": 1.5}, {"min_snr_db": 0}],
    ids=str,
)
def test_arguments_past_a_limit_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        seam_check("a/seams", dict, Codec(codebooks=1, codebook_size=2, hop_samples=1), decoder=dict, **options)
