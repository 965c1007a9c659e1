"""Each model in the real engine, on one small case. One worker serves the release, and one an edited copy of it."""

import pytest

from seamproof.harness.engines.vllm_omni.checks import MODELS
from seamproof.oracles.schedule import Request, Schedule
from support import Checkout, declare, play

PROCESSORS, STAGES = "model_executor/stage_input_processors", "model_executor/models"
PAIR = Schedule((Request((3, 4)), Request((5,), voice=1, ending="after")), 2)
TWO_CHUNKS = Schedule((Request((50, 4)),))
ABORTED = Schedule((Request((13,), ending="abort"),))

# The kinds of each finding of 0.30.0 that `PAIR` shows.
KNOWN = {"higgs-audio-v2": ["lost"], "moss-tts-delay": ["wrong-value state-left"]}
# Each keeps an aborted request: in its transfer, in its talker, until that expires, or until its next step.
KEEPS = {"higgs-audio-v3": ["state-left"], "mimo-audio": ["state-left"], "ming-tts": [], "minicpmo-4-5": []}

WRAPPED_PRODUCER = """
    import functools

    @functools.wraps({name})
    def {name}(*given, _right={name}, **named):
        if (payload := _right(*given, **named)) and payload.codes.audio.numel():
            {edit}
        return payload
"""
# For each model: a file, what is added to it, and the kinds that this gives.
MISTAKES = {
    "my-audex": (
        f"{STAGES}/audex/audex_code2wav.py",
        "AudexCausalSpeechDecoderSession.flush = lambda self: ()",
        ["lost"],
    ),
    "cosyvoice3": (
        f"{STAGES}/cosyvoice3/cosyvoice3_code2wav.py",
        """
        def _muted(*arguments, _right=CosyVoice3Code2Wav._stream_hift_from_feat, **options):
            audio, state = _right(*arguments, **options)
            audio[..., -480:] *= state is None
            return audio, state

        CosyVoice3Code2Wav._stream_hift_from_feat = _muted
        """,
        ["wrong-value"],
    ),
    "fish-speech": (
        f"{PROCESSORS}/fish_speech.py",
        WRAPPED_PRODUCER.format(name="slow_ar_to_dac_decoder_async_chunk", edit="payload.meta.left_context_size = 0"),
        ["repeated"],
    ),
}


# The dictionary has a bound that no sweep could reach by serving requests.
KEEPING = """
    import torch

    _kept = []

    def _keeping(self, name, *given, _right=AudexCode2Wav._decode_request):
        recent = vars(self).setdefault("recent", {})
        if name not in recent:
            recent[name] = torch.zeros(4)
            _kept.append(torch.empty(1 << 25))
            if len(recent) > 50_000:
                del recent[next(iter(recent))]
        return _right(self, name, *given)

    AudexCode2Wav._decode_request = _keeping
"""
COUNTING = """
    _steps = []

    def _counting(*given, _right=VoxtralTTSForConditionalGeneration.forward, **named):
        _steps.append(1)
        return _right(*given, **named)

    VoxtralTTSForConditionalGeneration.forward = _counting
"""


def outcome(result):
    return result.reason or sorted(" ".join(finding.kinds) for finding in result.findings)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    cases = {f"{model}/seams": [PAIR] for model in MODELS} | {f"{model}/stream": [ABORTED] for model in KEEPS}
    scratch = tmp_path_factory.mktemp("scratch")
    return play("vllm-omni==0.30.0", dict(sorted(cases.items())), scratch, located=["higgs-audio-v3/stream"])


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    copy = Checkout(tmp_path_factory.mktemp("edited") / "copy")
    for file, code, _ in MISTAKES.values():
        copy.append(file, code)
    deploy = copy.package / "deploy/qwen3_omni_moe.yaml"
    deploy.write_text(deploy.read_text().replace("left_context_frames: 25", "left_context_frames: 1"))
    cases = {f"{model}/seams": [TWO_CHUNKS] for model in (*MISTAKES, "qwen3-omni")}
    # An aborted request is never flushed.
    cases["my-audex/stream"] = [Schedule((Request((30,), ending="abort"),))]
    return play(declare(copy.root), cases, tmp_path_factory.mktemp("scratch"))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_passes_or_has_its_known_finding(released, model):
    result = released[f"{model}/seams"]
    assert (outcome(result), result.setup.get("engine")) == (KNOWN.get(model, []), "real")


@pytest.mark.parametrize("model", KEEPS)
def test_a_request_that_has_left_may_be_held_for_a_time_and_not_for_good(released, model):
    assert outcome(released[f"{model}/stream"]) == KEEPS[model]


def test_a_request_that_is_kept_is_located_at_its_holder_and_not_at_a_cut_of_its_audio(released):
    (finding,) = released["higgs-audio-v3/stream"].findings
    assert finding.where[0].file.endswith(f"{PROCESSORS}/higgs_audio_v3.py")
    assert "higgs_v3_emitted_frames" in finding.where[0].reason


def test_a_bounded_cache_of_requests_is_fine_and_a_list_that_grows_is_not_however_little_it_weighs(tmp_path):
    copy = Checkout(tmp_path / "copy").append(f"{STAGES}/audex/audex_code2wav.py", KEEPING)
    copy.append(f"{STAGES}/voxtral_tts/voxtral_tts.py", COUNTING)
    in_a_row = Schedule(tuple(Request((1,)) for _ in range(16)))
    cases = {"audex/stream": [PAIR, in_a_row], "voxtral-tts/stream": [in_a_row]}
    result, light = play(copy.root, cases, tmp_path).values()
    assert ["more in _steps" in each.summary for each in light.findings] == [True]
    (finding,) = result.findings
    assert (result.cases, result.failed, finding.kinds) == (2, 1, ["state-left"])
    assert "about 134,21" in finding.summary


@pytest.mark.parametrize("model", MISTAKES)
def test_a_mistake_is_a_finding(edited, model):
    assert outcome(edited[f"{model}/seams"]) == MISTAKES[model][2]


def test_a_deploy_file_must_give_the_context_that_the_convolutions_reach(edited):
    assert outcome(edited["qwen3-omni/seams"]) == ["wrong-context"]


def test_the_manuals_declaration_passes_where_its_model_is_right(edited):
    result = edited["my-audex/stream"]
    assert (outcome(result), result.setup.get("declaration")) == ([], "my_audex.py")
