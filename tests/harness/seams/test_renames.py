"""Whatever the target renames or moves, a check follows it or gives an error. It never gives a finding."""

from seamproof.oracles.schedule import Request, Schedule, Words
from support import Checkout, kinds, play

MODELS, PROCESSORS = "model_executor/models", "model_executor/stage_input_processors"
VOICED = [Schedule((Request((3, 4), reference=Words(14, voice=8)),))]
PLAIN = [Schedule((Request((3, 4)),))]
FIXED_CASES = ("--examples", 0, "--jobs", 1, "--json")

FOLLOWED = {
    "payload fields": "is_segment_finished stream_finished ref_context_size ref_context_included code_flat_numel",
    "talkers' keys": "speech_token_len codec_streaming",
    "the runner's names": "runtime_additional_information seq_token_counts on_requests_finished requires_request_ids",
    "private names": "_pending_save_reqs _send_single_request _poll_single_request _finished_load_reqs _do_sample",
    "classes": "OmniChunkTransferAdapter OmniARScheduler HiFTGenerator GLMTTSDiT CosyVoice3Config AudioVAEConfig",
}


def move(checkout, old, new):
    (checkout.package / f"{old}.py").rename(checkout.package / f"{new}.py")
    return {old.replace("/", "."): new.replace("/", ".")}


def outcomes(results):
    return {check.partition("/")[0]: result.reason or result.verdict for check, result in results.items()}


def test_renames_and_moves_are_followed(checkout, run, tmp_path):
    names = {name: f"{name}2" for group in FOLLOWED.values() for name in group.split()}
    names |= move(checkout, f"{MODELS}/cosyvoice3/code2wav_core/hifigan", f"{MODELS}/common/hifigan")
    names |= move(checkout, f"{MODELS}/glm_tts/vocoder", f"{MODELS}/glm_tts/waves")
    names |= move(checkout, f"{MODELS}/personaplex/personaplex_mimi", f"{MODELS}/personaplex/codec")
    names |= move(checkout, "transformers_utils/configs/cosyvoice3", f"{MODELS}/cosyvoice3/settings")
    checkout.rename(names)
    checkout.rename({"self._codec ": "self._dac ", "self._codec:": "self._dac:", "self._codec.": "self._dac."})
    schedules = dict.fromkeys(["cosyvoice3/seams", "glm-tts/seams"], VOICED)
    schedules |= dict.fromkeys(["personaplex/seams", "nemotron-voicechat/seams", "fish-speech/seams"], PLAIN)
    assert set(outcomes(play(checkout.root, schedules, tmp_path)).values()) == {"pass"}
    done = run("check", checkout.root, "-c", "minicpmo-4-5/stream", "-c", "cosyvoice3/stream", *FIXED_CASES)
    assert [kinds(result) for result in done.results()] == [set(), set()]


def test_what_cannot_be_followed_is_an_error_that_names_it(checkout, tmp_path):
    renamed = {
        "audio8-tts": "codec_left_context_frames",
        "ming-tts": "ming_latent_patch",
        "nemotron-voicechat": "nvc_logical_prompt_len",
    }
    checkout.rename({name: f"{name}2" for name in renamed.values()})
    deploy = checkout.package / "deploy/audio8_tts.yaml"
    deploy.write_text(deploy.read_text().replace("left_context_frames", "left_context_frames2"))
    results = play(checkout.root, {f"{model}/seams": PLAIN for model in renamed}, tmp_path)
    assert [(r.verdict, name in r.reason) for r, name in zip(results.values(), renamed.values(), strict=True)] == [
        ("error", True)
    ] * len(renamed)


def test_a_mistake_on_one_side_is_still_a_finding(checkout, tmp_path):
    # Only the stage looks for its metadata under another name, and only the producer stops flushing.
    checkout.rename({"runtime_additional_information": "infos"}, within=f"{MODELS}/nemotron_voicechat")
    checkout.rename({"stream_finished=torch.tensor(finished": "stream_finished=torch.tensor(False"}, within=PROCESSORS)
    results = play(checkout.root, dict.fromkeys(["nemotron-voicechat/seams", "ming-tts/seams"], PLAIN), tmp_path)
    assert {check: [f.kinds for f in result.findings] for check, result in results.items()} == {
        "nemotron-voicechat/seams": [["raised"]],
        "ming-tts/seams": [["lost"]],
    }


def test_sglang_omni_is_followed_too_and_a_renamed_key_is_an_error(tmp_path):
    copy = Checkout(tmp_path / "copy", "0.1.9", "sglang-omni")
    names = move(copy, "models/voxtral_tts/request_builders", "models/voxtral_tts/messages")
    followed = ["VoxtralStreamOutput", "VoxtralTTSState", "load_audio_tokenizer", "StreamItem"]
    copy.rename(names | {name: f"{name}2" for name in followed})
    copy.rename({'"stream_chunk", None': '"newest", None'}, within="models/nemotron_voicechat")
    found = outcomes(play(copy.root, dict.fromkeys(["voxtral-tts/seams", "nemotron-voicechat/seams"], PLAIN), tmp_path))
    assert found["voxtral-tts"] == "pass"
    assert "looks for newest and not for stream_chunk" in found["nemotron-voicechat"]
