"""Correct rewrites pass and near-miss fixes fail, in the real release's own class and module."""

import textwrap

import pytest

from support import CODE2WAV, CROP, HIGGS, TAIL, Checkout, kinds, verdicts_of_variants

CROP_TEMPLATE = """
def chunked_decode_streaming(self, codes, left_context_size=None, seq_token_counts=None):
    hop, width = int(self.total_upsample), codes.shape[-1]
    lengths = [n // 16 for n in seq_token_counts] if seq_token_counts else [width] * len(codes)
    known = seq_token_counts and len(left_context_size or []) == len(lengths)
    contexts = left_context_size if known else [0] * len(lengths)
    audio = self._cudagraph_wrapper.decode(codes) if self._cudagraph_enabled else self(codes)
    trim = width * hop - audio.shape[-1]
    outputs = []
    for i in range(len(lengths)):
        a, b = max(0, contexts[i] * hop - trim), max(0, lengths[i] * hop - trim)
{body}
    return outputs
"""

RIGHT_CROPS = {
    "slice": "outputs.append(audio[i, :, a:b])",
    "copy": "outputs.append(audio[i, :, a:b].clone().contiguous())",
    "narrow": "outputs.append(torch.narrow(audio[i], -1, a, b - a))",
    "gather": "outputs.append(audio[i].index_select(-1, torch.arange(a, b)).clamp(-1, 1))",
    "in place": "audio[i] = audio[i].roll(-a, -1)\naudio[i, :, b - a :] = 0\noutputs.append(audio[i, :, : b - a])",
}
WRONG_CROPS = {
    "start only": "outputs.append(audio[i, :, a : lengths[i] * hop])",
    "end only": "outputs.append(audio[i, :, contexts[i] * hop : b])",
    "hard-coded trim": "outputs.append(audio[i, :, max(0, contexts[i] * hop - 555) : lengths[i] * hop - 555])",
    "no clamp": "outputs.append(audio[i, :, contexts[i] * hop - trim : b])",
    "first row": "outputs.append(audio[0, :, a:b])",
    "reversed": "outputs.insert(0, audio[i, :, a:b])",
    "zeroed in the view": "audio[i, :, b - 1 : b] = 0\noutputs.append(audio[i, :, a:b])",
    "zeroed through numpy": "audio.numpy()[i, :, b - 1 : b] = 0\noutputs.append(audio[i, :, a:b])",
    "flipped through numpy": "audio.numpy()[i] *= -1\noutputs.append(audio[i, :, a:b])",
    "half precision": "outputs.append(audio[i, :, a:b].half().float())",
    "raises": "outputs.append(audio[i, :, a:b] if i == 0 else 1 / 0)",
}
HUGE = {"one huge width": "outputs.append(audio[i, :, a + (1 if width == 100_003 else 0) : b].clone())"}


def crop(body):
    return CROP_TEMPLATE.format(body=textwrap.indent(body, " " * 8))


def crop_results(method, bodies, scratch):
    module, function = CODE2WAV.removesuffix(".py").replace("/", "."), "Qwen3OmniMoeCode2Wav.chunked_decode_streaming"
    variants = {name: crop(body) for name, body in bodies.items()}
    return verdicts_of_variants("vllm-omni==0.30.0", CROP, method, module, function, variants, scratch)


@pytest.mark.parametrize("method", ["trace", "bitwise"])
def test_crop_variants(method, tmp_path):
    right = RIGHT_CROPS if method == "trace" else {name: RIGHT_CROPS[name] for name in ("gather", "in place")}
    results = crop_results(method, right | WRONG_CROPS, tmp_path)
    assert {name: result.verdict for name, result in results.items()} == dict.fromkeys(right, "pass") | dict.fromkeys(
        WRONG_CROPS, "fail"
    )


def test_the_grid_falls_back_to_values_for_copies_and_writes(tmp_path):
    right = {name: RIGHT_CROPS[name] for name in ("copy", "in place")}
    results = crop_results("grid", right | WRONG_CROPS, tmp_path)
    assert {name: result.verdict for name, result in results.items()} == dict.fromkeys(right, "pass") | dict.fromkeys(
        WRONG_CROPS, "fail"
    )


def test_proof_variants(tmp_path):
    results = crop_results("proof", RIGHT_CROPS | WRONG_CROPS | HUGE, tmp_path)
    by_verdict = {
        verdict: {name for name, r in results.items() if r.verdict == verdict} for verdict in ("pass", "skip", "fail")
    }
    assert by_verdict["pass"] == {"slice", "copy", "narrow"}
    assert by_verdict["fail"] >= {"start only", "hard-coded trim", "no clamp", "one huge width"}
    assert by_verdict["skip"] >= {"in place", "gather", "half precision", "zeroed in the view"}
    assert all(results[name].reason.startswith("undecided: ") for name in by_verdict["skip"])
    assert results["one huge width"].findings[0].case["calls"][0]["requests"][0]["frames"] == 100_003


def test_an_undecided_proof_fails_the_run_only_when_asked_for(checkout, run):
    checkout.replace(CODE2WAV, "chunked_decode_streaming", crop(RIGHT_CROPS["gather"]))
    named = run("check", checkout.root, "-c", CROP, "-m", "proof", "--jobs", 1, "--json")
    assert (named.status, named.result()["verdict"]) == (2, "error")


def test_state_that_leaks_between_calls_is_found(tmp_path):
    stale = "self.seen = max(getattr(self, 'seen', 0), len(codes))\n"
    stale += "outputs.append(audio[i, :, a + (self.seen > len(codes)) : b])"
    reused = "kept = vars(self).setdefault('kept', {}).setdefault((i, b - a), torch.empty(1, b - a))\n"
    reused += "outputs.append(kept.copy_(audio[i, :, a:b]))"
    results = crop_results("trace", {"stale": stale, "reused": reused}, tmp_path)
    assert [result.findings[0].kinds for result in results.values()] == [["lost"], ["overwritten"]]


def test_a_mutant_of_the_constructor_builds_its_own_instance(tmp_path):
    template = """
        def __init__(self, *, vllm_config, prefix=""):
            super().__init__()
            self.config, self._cudagraph_enabled = vllm_config.model_config.hf_config, False
            self.total_upsample = self.config.upsample_rates[0] + {}
    """
    variants = {"right": template.format(0), "wrong": template.format(1), "right again": template.format(0)}
    module, function = CODE2WAV.removesuffix(".py").replace("/", "."), "Qwen3OmniMoeCode2Wav.__init__"
    results = verdicts_of_variants("vllm-omni==0.30.0", CROP, "trace", module, function, variants, tmp_path)
    assert [result.verdict for result in results.values()] == ["pass", "fail", "pass"]


TAIL_FIX = """
def _whole_frames(rows):
    frames = [[rows[f + q][q] for q in range(8)] for f in range(len(rows) - 7)]
    real = [all(0 <= code < 1024 for code in frame) for frame in frames]
    {keep}


def _flat(frames):
    return [frame[q] for q in range(8) for frame in frames]


def talker2code2wav(source_outputs, prompt=None):
    codes = [each.outputs[0].multimodal_output.get("codes") for each in source_outputs if each.finished]
    return [dict(prompt_token_ids=_flat(_whole_frames(c["audio"].tolist() if c else []))) for c in codes]


def talker2code2wav_async_chunk(manager, output, request, is_finished=False):
    key, extra = request.external_req_id, manager.connector.config["extra"]
    rows, done = manager.code_prompt_token_ids[key], vars(manager).setdefault("done", dict())
    rows += output["codes"]["audio"].tolist() if output else []
    frames, start = _whole_frames(rows), done.get(key, 0)
    right = 0 if is_finished else extra["codec_right_holdback_frames"]
    due = min(extra["codec_chunk_frames"], (not start and extra["initial_codec_chunk_frames"]) or 10**9)
    if not is_finished and len(frames) - right - start < due:
        return None
    done[key] = len(frames) - right
    {forget}
    left = min(start, extra["codec_left_context_frames"])
    meta = MetaStruct(left_context_size=left, right_holdback_size={right}, finished=torch.tensor(is_finished))
    window = torch.tensor(_flat(frames[start - left :]), dtype=torch.long)
    return OmniPayloadStruct(codes=CodesStruct(audio=window), meta=meta)
"""
FIX = {
    "keep": "return frames[: (real + [False]).index(False)]",
    "forget": "is_finished and done.pop(key)",
    "right": "right",
}


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        ({}, None),
        ({"keep": "return [frame for frame, ok in zip(frames, real) if ok]"}, ("invalid-frame",)),
        (
            {"keep": "return frames[: [*(0 < min(f) <= max(f) < 1024 for f in frames), False].index(False)]"},
            ("lost",),
        ),
        ({"keep": "return frames[: [*(f[0] < 1024 for f in frames), False].index(False)]"}, ("invalid-frame",)),
        ({"forget": "pass"}, ("state-left",)),
        ({"right": "0"}, ("repeated",)),
    ],
    ids=["right", "filters", "takes 0 for special", "reads codebook 0 only", "keeps its counter", "hides its holdback"],
)
def test_tail_fixes(tmp_path, run, change, wanted):
    checkout = Checkout(tmp_path / "checkout").append(HIGGS, TAIL_FIX.format(**FIX | change))
    done = run(
        "check", checkout.root, "-c", TAIL, "-m", "trace", "--examples", 0 if wanted else 100, "--jobs", 1, "--json"
    )
    assert done.status == (1 if wanted else 0)
    assert wanted is None or wanted in kinds(done.result())
