"""One copy of a release, with a different edit to each of several producers that pass without it."""

import textwrap

import pytest

from support import TAIL, Checkout, kinds, seamproof

PROCESSORS = "model_executor/stage_input_processors"
USUAL_NAME = "talker2code2wav_async_chunk"
FIXED_CASES = ("--examples", 0, "--jobs", 1, "--json")

WRAPPER = """
_unedited = {function}

def {function}(transfer_manager, multimodal_output, request, is_finished=False):
    payload = _unedited(transfer_manager, multimodal_output, request, is_finished)
    codes = getattr(getattr(payload, "codes", None), "audio", None)
    if codes is not None and len(codes):
{edit}
    return payload
"""

# The model, its module and function, what is done to each payload that has codes, and the kinds that must show.
FAULTS = [
    ("audex", "audex", "thinker2code2wav_async_chunk", "payload.codes.audio = codes[1:]", {"lost"}),
    ("breeze-tts-2", "breeze_tts_2", USUAL_NAME, "payload.meta.request_id = 'somebody'", {"foreign"}),
    ("cosyvoice3", "cosyvoice3", USUAL_NAME, "payload.meta.stream_finished = True", {"finish", "repeated"}),
    ("glm-tts", "glm_tts", "ar_to_dit_async_chunk", "payload.meta.left_context_size = 0", {"repeated"}),
    ("personaplex", "personaplex", USUAL_NAME, "raise KeyError('swallowed')", {"raised"}),
    (
        "ming-tts",
        "ming_tts",
        "llm2audio_vae_async_chunk",
        "vars(transfer_manager).setdefault('seen', set()).add(request.external_req_id)",
        {"state-left"},
    ),
    (
        "audio8-tts",
        "audio8_tts",
        "slow_ar_to_codec_decoder_async_chunk",
        "payload.codes.audio, payload.meta.left_context_size = codes[:, payload.meta.left_context_size :], 0",
        {"wrong-context"},
    ),
]


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    checkout = Checkout(folder / "checkout")
    for _, module, function, edit, _ in FAULTS:
        code = WRAPPER.format(function=function, edit=textwrap.indent(edit, " " * 8))
        checkout.append(f"{PROCESSORS}/{module}.py", code)
    checkout.append(f"{PROCESSORS}/step_audio2.py", "del thinker2token2wav_async_chunk")
    checkout.append(
        f"{PROCESSORS}/nemotron_voicechat.py", WRAPPER.format(function=USUAL_NAME, edit="        del codes")
    )
    checkout.append(
        f"{PROCESSORS}/minicpmo_4_5_omni.py",
        WRAPPER.format(function="tts2code2wav_async_chunk", edit="        payload.codes.audio = codes[None, None]"),
    )
    fish = checkout.package / PROCESSORS / "fish_speech.py"
    fish.write_text(fish.read_text().replace('"audio_codes"', '"frames"'))
    others = ["step-audio2", "nemotron-voicechat", "minicpmo-4-5", "fish-speech"]
    chosen = [word for model in (*(fault[0] for fault in FAULTS), *others) for word in ("-c", f"{model}/stream")]
    arguments = [*chosen, "--examples", 0, "--jobs", 1, "--json"]
    return seamproof("check", checkout.root, *arguments, cwd=folder)


@pytest.mark.parametrize(("model", "expected"), [(fault[0], fault[-1]) for fault in FAULTS])
def test_a_planted_fault_shows_as_its_own_kind(edited, model, expected):
    assert kinds(edited.result(check=f"{model}/stream")) == {(kind,) for kind in expected}


def test_a_harmless_edit_still_passes(edited):
    assert edited.result(check="nemotron-voicechat/stream")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("step-audio2", "has no thinker2token2wav_async_chunk"),
        ("minicpmo-4-5", "does not know how to read codes of shape"),
        ("fish-speech", "does not read the talker's audio_codes"),
    ],
)
def test_a_layout_that_is_not_known_is_an_error(edited, model, reason):
    result = edited.result(check=f"{model}/stream")
    assert (result["verdict"], result["findings"]) == ("error", [])
    assert reason in result["reason"]


def test_a_scheduler_that_is_not_known_is_an_error(checkout, run):
    checkout.replace("core/sched/omni_ar_scheduler.py", "update_from_output", "def update_from_output(*given): pass")
    result = run("check", checkout.root, "-c", "audex/stream", "--json").result()
    assert result["verdict"] == "error"
    assert "when this scheduler flags a segment's end" in result["reason"]


def test_a_fault_that_only_a_long_stream_shows_is_found_in_quick(checkout, run):
    forgetting = """
        _unedited = slow_ar_to_codec_decoder_async_chunk

        def slow_ar_to_codec_decoder_async_chunk(transfer_manager, multimodal_output, request, is_finished=False):
            del transfer_manager.code_prompt_token_ids[request.external_req_id][:-512]
            return _unedited(transfer_manager, multimodal_output, request, is_finished)
    """
    cutting = """
        _whole = talker2code2wav_async_chunk

        def talker2code2wav_async_chunk(transfer_manager, multimodal_output, request, is_finished=False):
            if len(transfer_manager.code_prompt_token_ids[request.external_req_id]) == 2000:
                raise OverflowError
            return _whole(transfer_manager, multimodal_output, request, is_finished)
    """
    checkout.append(f"{PROCESSORS}/audio8_tts.py", forgetting).append(f"{PROCESSORS}/higgs_audio_v3.py", cutting)
    done = run("check", checkout.root, "-c", "audio8-tts/stream", "-c", TAIL, "-m", "trace", *FIXED_CASES)
    assert ("lost",) in kinds(done.result(check="audio8-tts/stream"))
    assert ("raised",) in kinds(done.result(check=TAIL))


def test_a_parked_request_is_closed_by_the_targets_own_scheduler(checkout, run):
    draining = """
        _cancel = OmniChunkTransferAdapter.cleanup_sender

        def _drain_first(self, external_id):
            token = self._sender_tokens.get(external_id)
            _cancel(self, external_id)
            if token and token.terminal_pending:
                token.cancelled = False

        OmniChunkTransferAdapter.cleanup_sender = _drain_first
    """
    checkout.append("distributed/omni_connectors/transfer_adapter/chunk_transfer_adapter.py", draining)
    assert run("check", checkout.root, "-c", "qwen3-tts/stream", *FIXED_CASES).result()["verdict"] == "pass"
    checkout.append("core/sched/omni_scheduler_mixin.py", "del OmniSchedulerMixin.add_request")
    assert ("finish",) in kinds(run("check", checkout.root, "-c", "qwen3-tts/stream", *FIXED_CASES).result())
