"""`compare` on real code: a fault must not hide in a check that is red already, or that is no longer there."""

import json
import shlex

import pytest

from seamproof.harness.running.comparing import settle
from seamproof.harness.running.messages import Done, Suspect
from seamproof.harness.running.standing import witness
from seamproof.oracles.mismatch import Mismatch
from seamproof.oracles.severity import account
from seamproof.reports.model import Witness
from support import CODE2WAV, CROP, HIGGS, TAIL, Checkout, finding, result

RELEASE = "vllm-omni==0.30.0"
CHEAP = ("--examples", 0, "--jobs", 1)

NO_FRAME_PAST_29 = "_revert = _revert_delay_pattern\n_revert_delay_pattern = lambda codes: _revert(codes)[:, :29]"

CROP_ADAPTER = """
import torch
from seamproof.harness.adapter import Codec, crop_check

def crop(decode, codes, contexts, frames):
    audio = decode(codes)
    batch, width = len(frames), codes.shape[-1]
    return [audio[row, :, contexts[row] * 8 : frames[row] * 8 - ({lost})] for row in range(batch)]

class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(64, 8)

    def forward(self, codes):
        return self.table(codes).sum(1).flatten(1)[:, None].tanh()

CHECKS = [crop_check("mine/crop", crop, Codec({codec}), decoder=Decoder, seeded=True)]
"""
IN_BATCHES = "2 if batch > 1 and row == 0 else 0"


@pytest.fixture
def engine(tmp_path):
    def write(name, lost, codec="codebooks=2, codebook_size=64, hop_samples=8"):
        (tmp_path / f"{name}.py").write_text(CROP_ADAPTER.format(lost=lost, codec=codec))
        return f"{name}.py"

    return write


def worse(done):
    return {r["method"]: f["worse"] for r in done.results() for f in r["findings"] if f["worse"]}


def replay_line(text):
    return shlex.split(text.partition("replay: seamproof ")[2].partition("\n")[0])


def test_a_new_fault_does_not_hide_in_a_red_check(run, checkout):
    options = ("-c", TAIL, "-m", "trace", *CHEAP)
    assert run("compare", RELEASE, checkout.root, *options, "--out", "same").status == 0
    assert run("baseline", "same", "--reason", "known").status == 0
    checkout.append(HIGGS, NO_FRAME_PAST_29)
    done = run("compare", RELEASE, checkout.root, *options, "--baseline", "seamproof-baseline.toml")
    assert (done.status, f"WORSE {TAIL}  lost" in done.out) == (1, True)
    replay = replay_line(done.out.partition(f"WORSE {TAIL}  lost")[2])
    assert (run(*replay).status, run(*replay, RELEASE).status) == (1, 0)


def test_every_method_shows_a_case_that_got_worse_and_none_alarms_on_a_partial_fix(run, engine):
    some, more = engine("some", IN_BATCHES), engine("more", "2 if row == 0 else 0")
    methods = ("-m", "trace", "-m", "bitwise", "-m", "proof", *CHEAP, "--json")
    done = run("compare", some, more, *methods)
    assert (done.status, set(worse(done))) == (1, {"trace", "bitwise", "proof"})
    assert all(case["was_right"] for case in worse(done).values())
    assert run("compare", more, some, *methods).status == 0


def test_the_grid_shows_one_case_among_all_and_shards_keep_it(run, engine):
    rarely = "1 if row == 0 and frames[0] == 7 and frames[1] % 2 else 0"
    before = engine("before", rarely)
    after = engine("after", f"1 if (row, frames, contexts) == (0, [61, 37], [11, 0]) else {rarely}")
    for index in (1, 2):
        run("compare", before, after, "-m", "grid", "--jobs", 1, "--shard", f"{index}/2", "--out", index)
    merged = run("report", 1, 2, "--json")
    requests = worse(merged)["grid"]["case"]["calls"][0]["requests"]
    assert (merged.status, [each["frames"] for each in requests]) == (1, [61, 37])


def test_a_case_that_is_wrong_by_more_is_worse(run, engine):
    after = engine("after", IN_BATCHES.replace("2", "3"))
    done = run("compare", engine("before", IN_BATCHES), after, "-m", "trace", *CHEAP, "--json")
    assert (done.status, worse(done)["trace"]["was_right"]) == (1, False)


def test_targets_that_draw_different_cases_are_held_to_the_same_ones(run, checkout, tmp_path):
    deploys = checkout.package / "deploy"
    text = (deploys / "higgs_multimodal_qwen3.yaml").read_text()
    (deploys / "higgs_multimodal_qwen3_other.yaml").write_text(text.replace("chunk_frames: 25", "chunk_frames: 7"))
    done = run("compare", RELEASE, checkout.root, "-c", TAIL, "-m", "trace", *CHEAP, "--json")
    assert done.result()["drawn"] != done.document["earlier"][0]["results"][0]["drawn"]
    assert done.status == 0


def test_a_failing_case_that_the_earlier_target_cannot_be_given_is_worse():
    answer = Done(result("fail", finding()))
    wrong = Mismatch(("lost",), "a sample is missing", ())
    answer.suspects = [Suspect(dict(account([wrong])), {"lost": Witness(**witness({"frames": 9}, wrong, [9]))})]
    settle(answer, Done(result(), accounts=[None]), "main")
    assert answer.result.findings[0].worse.detail == ["the earlier target cannot be given this case"]


def test_a_baseline_notices_a_fault_beyond_the_pinned_cases(run, engine, tmp_path):
    grid = ("-m", "grid", "--jobs", 1)
    rarely = "1 if row == 0 and frames[0] == 7 else 0"
    run("check", engine("engine", rarely), *grid, "--out", "first")
    run("baseline", "first", "--reason", "known")
    assert run("report", "first", "--baseline", "seamproof-baseline.toml").status == 0
    hidden = engine("engine", f"1 if (row, frames, contexts) == (0, [61, 37], [11, 0]) else {rarely}")
    done = run("check", hidden, *grid, "--baseline", "seamproof-baseline.toml", "--json")
    first = json.loads((tmp_path / "first" / "result.json").read_text())
    assert done.result()["findings"][0]["digest"] == first["results"][0]["findings"][0]["digest"]
    assert done.status == 1


def test_a_check_that_is_gone_is_missed_and_a_new_pipeline_is_named_whatever_was_chosen(run, checkout):
    checkout.rename({"arktts": "audio9"}, within="model_executor/models/audio8_tts")
    checkout.append(CODE2WAV, "del Qwen3OmniMoeCode2Wav.enable_cudagraph")
    command = ("compare", RELEASE, checkout.root, "-c", CROP, "-m", "trace", *CHEAP)
    done = run(*command)
    assert (done.status, f"FAIL {CROP} no longer runs" in done.out) == (2, True)
    allowed = run(*command, "--allow-removed", "qwen3-omni")
    assert (allowed.status, "NOTE audio9 is new, and nothing checks it" in allowed.out) == (0, True)


def test_a_fix_of_one_path_is_not_a_fix(run, tmp_path):
    half = Checkout(tmp_path / "half", "0.28.0").append(
        CODE2WAV,
        """
        _crop = Qwen3OmniMoeCode2Wav.chunked_decode_streaming

        def _right_when_eager(self, codes, left_context_size, seq_token_counts):
            if self._cudagraph_enabled:
                return _crop(self, codes, left_context_size, seq_token_counts)
            batch, codebooks, width = codes.shape
            known = seq_token_counts is not None and len(left_context_size or ()) == batch
            audio, hop = self(codes), self.total_upsample
            at = lambda frames: max(0, audio.shape[-1] - (width - frames) * hop)
            ends = [count // codebooks for count in seq_token_counts or [width * codebooks] * batch]
            starts = left_context_size if known else [0] * batch
            return [row[:, at(start) : at(end)] for row, start, end in zip(audio, starts, ends)]

        Qwen3OmniMoeCode2Wav.chunked_decode_streaming = _right_when_eager
        """,
    )
    options = ("-c", CROP, "-m", "trace", *CHEAP, "--out", "run")
    done = run("compare", "vllm-omni==0.28.0", half.root, *options, "--expect-fix", "--expect-fixed", "5c9d0e")
    assert done.status == 1
    assert "is only half fixed" in done.out
    assert "--expect-fixed 5c9d0e: 5c9d0e fails in trace graph" in done.out
    replayed = run("replay", "run/earlier/1/findings/5c9d0e/case.json", half.root, "--json")
    assert [(each["path"], each["verdict"]) for each in replayed.results()] == [("eager", "pass"), ("graph", "fail")]
