"""Changes that keep a release's behaviour change no verdict."""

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
        "data_entry_keys.py": "payloads.py",
    }.items():
        (checkout.package / old).rename(checkout.package / new)
    checkout.rename({'"audio8_tts"': '"ark"', '"higgs_audio_v3_code2wav"': '"vocoder"'}, f"{MODELS}/registry.py")
    moved = '"vllm_omni.model_executor.models.common.omni_vocoder"'
    checkout.append(f"{MODELS}/registry.py", f'OmniModelRegistry.models["Qwen3OmniMoeCode2Wav"].module_name = {moved}')
    return checkout.rename(
        {
            "vllm_omni.data_entry_keys": "vllm_omni.payloads",
            "caches=": "caches =",
            "left_context_size": "history_frames",
            "right_holdback_size": "future_frames",
            "is_segment_finished = not finished": "is_segment_finished = False if finished else True",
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


def test_moves_and_renames_change_nothing(run, tmp_path):
    checks = (CROP, GRAPH, TAIL, "audio8-tts", "higgs-audio-v3", "[qu]*/stream")
    assert_same_outcomes(run, "0.30.0", refactored(tmp_path / "copy"), checks)


@pytest.mark.parametrize("version", ["0.20.0", "0.24.0", "0.30.0"])
def test_a_wrapper_that_hides_the_adapters_signature_changes_nothing(run, tmp_path, version):
    copy = Checkout(tmp_path / "copy", version).append(
        "distributed/omni_connectors/transfer_adapter/chunk_transfer_adapter.py",
        """
        _unwrapped = OmniChunkTransferAdapter.save_async
        OmniChunkTransferAdapter.save_async = lambda self, *args, **kwargs: _unwrapped(self, *args, **kwargs)
        """,
    )
    assert_same_outcomes(run, version, copy, ["qwen3-omni/stream"])


def test_a_change_to_one_side_only_is_a_finding(checkout, run):
    voxtrals = {"processors.audio8_tts": "processors.voxtral_tts", "slow_ar_to_codec_decoder": "generator2tokenizer"}
    checkout.rename(voxtrals, within=f"{MODELS}/audio8_tts/pipeline.py")
    # Voxtral's own talker goes back to the key that its producer once read.
    checkout.append(
        f"{MODELS}/voxtral_tts/voxtral_tts_audio_generation.py",
        """
        VoxtralTTSAudioGenerationForConditionalGeneration.compute_mm_logits = lambda self, hidden: (0, {"audio": []})
        """,
    )
    # The producers rename a field, and no stage follows.
    for place in (PROCESSORS, "data_entry_keys.py"):
        checkout.rename({"left_context_size": "history_frames"}, within=place)
    streams = ("audio8-tts/stream", "voxtral-tts/stream")
    done = run("check", checkout.root, "-c", streams[0], "-c", streams[1], "-c", "higgs-audio-v2/crop", *FIXED_CASES)
    assert ("repeated",) in kinds(done.result(check="higgs-audio-v2/crop"))
    for result in (done.result(check=check) for check in streams):
        assert result["setup"]["producer"] == "generator2tokenizer_async_chunk"
        assert ("lost",) in kinds(result)
        assert result["failed"] > result["cases"] / 2
