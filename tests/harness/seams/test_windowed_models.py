"""Models of vllm-omni 0.30.0 from frames to audio: as released, with mistakes beside their codes, and rewritten."""

from dataclasses import replace

import pytest

from seamproof.oracles.schedule import Request, Schedule
from support import play

PROCESSORS, MODELS = "model_executor/stage_input_processors", "model_executor/models"
PRODUCERS = {
    "audex": "thinker2code2wav_async_chunk",
    "audio8_tts": "slow_ar_to_codec_decoder_async_chunk",
    "fish_speech": "slow_ar_to_dac_decoder_async_chunk",
    "mimo_audio": "llm2code2wav_async_chunk",
    "voxtral_tts": "generator2tokenizer_async_chunk",
    "higgs_audio_v3": "talker2code2wav_async_chunk",
}
CASES = [Schedule((Request((9, 60)), Request((5, 2), voice=1, ending="after")), 2)]
IN_TURN = [replace(CASES[0], slots=1)]
# Higgs's tail is wrong as released, so its requests never end.
UNFINISHED = [Schedule((Request((9, 50), ending="abort"),))]

HALF_THE_CONTEXT = "manager.connector.config['codec_left_context_frames'] = 12"
# For each model: what its producer does before it runs and with its payload, and the kinds of the finding.
MISTAKES = {
    "audex": ("", "payload.meta.req_id = ['the same for all']", "lost, foreign"),
    "audio8_tts": ("", "payload.codes.audio = payload.codes.audio.T.clone()", "lost"),
    "fish_speech": (HALF_THE_CONTEXT, "", "wrong-context"),
    "mimo_audio": ("", "payload.meta.left_context_size = 0", "repeated"),
    "voxtral_tts": (HALF_THE_CONTEXT, "", "wrong-context"),
    "higgs_audio_v3": ("", "payload.meta.right_holdback_size = 0", "wrong-value"),
}


def verdicts(target, models, scratch, **options):
    schedules = {
        f"{m.replace('_', '-')}/seams": {"higgs_audio_v3": UNFINISHED, "mimo_audio": IN_TURN}.get(m, CASES)
        for m in models
    }
    results = play(target, schedules, scratch, **options).values()
    return {
        m: r.reason or ", ".join(" ".join(f.kinds) for f in r.findings) for m, r in zip(models, results, strict=True)
    }


def wrap(copy, model, before, after=""):
    name = PRODUCERS[model]
    copy.append(
        f"{PROCESSORS}/{model}.py",
        f"""
        import functools

        @functools.wraps({name})
        def {name}(*, _right={name}, **call):
            manager = call["transfer_manager"]
            {before}
            if (payload := _right(**call)) and payload.codes.audio.numel():
                {after or "pass"}
            return payload
        """,
    )


def test_more_context_and_a_moved_stage_change_nothing(checkout, tmp_path):
    for model in PRODUCERS:
        wrap(checkout, model, "manager.connector.config['codec_left_context_frames'] = 44")
    stage = checkout.package / MODELS / "fish_speech/fish_speech_dac_decoder.py"
    stage.rename(stage.with_name("moved.py"))
    registry = checkout.package / MODELS / "registry.py"
    registry.write_text(registry.read_text().replace(stage.stem, "moved"))
    assert verdicts(checkout.root, PRODUCERS, tmp_path) == dict.fromkeys(PRODUCERS, "")


def test_a_mistake_beside_the_codes_is_a_finding(checkout, tmp_path):
    for model, (before, after, _) in MISTAKES.items():
        wrap(checkout, model, before, after)
    assert verdicts(checkout.root, MISTAKES, tmp_path) == {model: kinds for model, (*_, kinds) in MISTAKES.items()}


def test_a_pipeline_that_names_another_models_producer_is_a_finding(checkout, tmp_path):
    pipeline = checkout.package / MODELS / "audio8_tts/pipeline.py"
    text = pipeline.read_text().replace(PRODUCERS["audio8_tts"], PRODUCERS["voxtral_tts"])
    pipeline.write_text(text.replace("processors.audio8_tts", "processors.voxtral_tts"))
    assert verdicts(checkout.root, ["audio8_tts"], tmp_path) == {"audio8_tts": "lost"}


@pytest.mark.parametrize(("bar", "found"), [(None, ""), (60, "wrong-context")])
def test_a_windows_seam_is_a_finding_only_below_min_snr(tmp_path, bar, found):
    assert verdicts("vllm-omni==0.30.0", ["audio8_tts"], tmp_path, min_snr_db=bar) == {"audio8_tts": found}


def test_a_narrow_decoder_still_takes_a_long_request(tmp_path):
    """Fish's table of positions is among the sizes that are made smaller."""
    long = {"fish-speech/seams": [Schedule((Request((1100,)),))]}
    (result,) = play("vllm-omni==0.30.0", long, tmp_path).values()
    assert (result.verdict, result.cases) == ("pass", 1)


def test_an_older_release_gets_its_own_talker(tmp_path):
    short = [Schedule((Request((3,)),))]
    results = play("vllm-omni==0.22.0", dict.fromkeys(["voxtral-tts/seams", "cosyvoice3/seams"], short), tmp_path)
    assert [result.verdict for result in results.values()] == ["pass", "pass"]


def test_a_stage_that_builds_its_stereo_class_is_given_a_mono_codec(tmp_path):
    (result,) = play("vllm-omni==0.26.0", {"moss-tts/seams": [Schedule((Request((40,)),))]}, tmp_path).values()
    assert (result.verdict, result.cases) == ("pass", 1)


def test_a_deploy_file_must_give_the_context_that_the_convolutions_reach(checkout, tmp_path):
    for name, frames in {"qwen3_omni_moe": 1, "audio8_tts": 9, "fish_qwen3_omni": 10}.items():
        file = checkout.package / f"deploy/{name}.yaml"
        file.write_text(file.read_text().replace("left_context_frames: 25", f"left_context_frames: {frames}"))
    expected = {"qwen3_omni": "wrong-context", "audio8_tts": "wrong-context", "fish_speech": ""}
    assert verdicts(checkout.root, expected, tmp_path) == expected
