"""A change that keeps a release's behaviour is followed through its registries, or is an error. It is no finding."""

import pytest

from support import CROP, GRAPH, TAIL, Checkout, kinds

MODELS, PROCESSORS = "model_executor/models", "model_executor/stage_input_processors"
FIXED_CASES = ("-m", "trace", "--examples", 0, "--jobs", 1, "--json")


def refactored(root):
    checkout = Checkout(root)
    for old, new in {
        f"{MODELS}/qwen3_omni/qwen3_omni_code2wav.py": f"{MODELS}/common/omni_vocoder.py",
        f"{MODELS}/higgs_audio_v3/higgs_audio_v3_code2wav.py": f"{MODELS}/higgs_audio_v3/vocoder.py",
        f"{MODELS}/audio8_tts": f"{MODELS}/ark",
        f"{PROCESSORS}/audio8_tts.py": f"{PROCESSORS}/ark.py",
        f"{PROCESSORS}/higgs_audio_v3.py": f"{PROCESSORS}/boson.py",
    }.items():
        (checkout.package / old).rename(checkout.package / new)
    checkout.rename({'"audio8_tts"': '"ark"', '"higgs_audio_v3_code2wav"': '"vocoder"'}, f"{MODELS}/registry.py")
    moved = '"vllm_omni.model_executor.models.common.omni_vocoder"'
    checkout.append(f"{MODELS}/registry.py", f'OmniModelRegistry.models["Qwen3OmniMoeCode2Wav"].module_name = {moved}')
    return checkout.rename(
        {
            "caches=": "caches =",
            "Qwen3TTSCode2Wav": "Qwen3TTSVocoder",
            "slow_ar_to_codec_decoder_async_chunk": "stream_codes",
            "models.audio8_tts": "models.ark",
            "processors.audio8_tts": "processors.ark",
            "processors.higgs_audio_v3": "processors.boson",
            "higgs_audio_v3_code2wav import": "vocoder import",
        }
    )


def assert_same_outcomes(run, version, copy, checks):
    chosen = [word for check in checks for word in ("-c", check)]
    done = run("compare", f"vllm-omni=={version}", copy.root, *chosen, *FIXED_CASES)

    def outcomes(results):
        return [(r["check"], r["verdict"], r["cases"], r["failed"], kinds(r), r["reason"]) for r in results]

    assert outcomes(done.results()) == outcomes(done.document["earlier"][0]["results"])
    assert (done.status, done.results(verdict="error")) == (0, [])


def test_what_the_registries_follow_changes_nothing(run, tmp_path):
    checks = (CROP, GRAPH, TAIL, "audio8-tts", "higgs-audio-v3", "qwen3-tts/crop")
    assert_same_outcomes(run, "0.30.0", refactored(tmp_path / "copy"), checks)


@pytest.mark.parametrize("name", ["left_context_size", "seq_token_counts", "runtime_additional_information"])
def test_a_name_that_changes_on_both_sides_is_an_error_that_names_it(checkout, run, name):
    done = run("check", checkout.rename({name: "renamed"}).root, "-c", CROP, "-c", "audio8-tts/crop", *FIXED_CASES)
    assert {(r["verdict"], name in r["reason"]) for r in done.results()} == {("error", True)}


def test_a_change_to_the_stage_alone_is_a_finding(checkout, run):
    checkout.rename({"left_context_size": "history_frames"}, within=f"{MODELS}/higgs_audio_v2")
    assert ("repeated",) in kinds(run("check", checkout.root, "-c", "higgs-audio-v2/crop", *FIXED_CASES).result())
