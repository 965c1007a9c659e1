"""sglang-omni's vocoders: wrong with a mistake in a talker's messages or in the vocoder, and right after a rewrite."""

import shutil

import pytest

from seamproof.oracles.schedule import Request, Schedule
from support import Checkout, play

# The second request takes over what the first leaves.
HEIR = Schedule((Request((9, 4)), Request((5, 2), voice=1, ending="after")))
SCHEDULES = {
    "higgs-audio-v3": Schedule((Request((9, 23)),), settings=(("initial_chunk_frames", 0), ("stream_stride", 20))),
    "moss-tts": HEIR,
    "moss-tts-local": HEIR,
    "nemotron-voicechat": Schedule((Request((3, 4)),)),
    "qwen3-omni": Schedule((Request((9, 14), end_marker=True),)),
    "voxtral-tts": HEIR,
    "fish-speech": Schedule((Request((4, 5)),), settings=(("stream_stride", 4), ("stream_overlap_tokens", 1))),
    "fish-drama3": Schedule((Request((9, 3)),)),
}

HIGGS, MOSS, QWEN = "higgs_tts/vocoder_scheduler", "moss_tts/codec_session", "qwen3_omni/components/code2wav_scheduler"
NEMOTRON, VOXTRAL = "nemotron_voicechat/code2wav_stream", "voxtral_tts/vocoder"
FISH, DRAMA = "fishaudio_s2_pro/streaming_vocoder", "fishaudio_drama3/vocoder"
NO_BLEND = """
from sglang_omni.scheduling import audio_stream as _stream

_blend = _stream.apply_stream_crossfade
_stream.apply_stream_crossfade = lambda state, audio, overlap_samples, **rest: _blend(
    state, audio[overlap_samples:], overlap_samples=0, **rest
)
"""
LOOKS_AHEAD = """
class HiggsStreamingVocoderScheduler(HiggsStreamingVocoderScheduler):
    def decode_delayed_rows(self, rows, **sizes):
        (state,) = self.stream_states.values()
        return super().decode_delayed_rows(state.delayed_rows[max(0, state.emitted_raw_frames - 8) :], **sizes)
"""


def after(function, change):
    """Code that passes what `function` returns, as `out`, through the expression `change`."""
    return f"{function} = (lambda f: lambda *a, **k: (lambda out: {change})(f(*a, **k)))({function})"


def built_with(cls, **attributes):
    return after(f"{cls}.__init__", f"vars(a[0]).update({attributes})")


# For each model: a file, code to append to it, and the kinds that must be found.
TALKERS = {
    "higgs-audio-v3": (
        "higgs_tts/request_builders",
        after("build_higgs_stream_metadata", "{**out, 'codebook_size': 1000}"),
        ["raised"],
    ),
    "moss-tts": (
        "moss_tts/request_builders",
        after("moss_stream_metadata", "{**out, 'audio_pad_code': 1025}"),
        ["raised"],
    ),
    "moss-tts-local": (
        "moss_tts_local/model_runner",
        "MossTTSLocalModelRunner.on_request_finished = lambda *_: None",
        ["lost"],
    ),
    "nemotron-voicechat": (
        "nemotron_voicechat/request_builders",
        after("talker_stream_output_builder", "out * 2"),
        ["wrong-value"],
    ),
    "qwen3-omni": (
        "qwen3_omni/talker_model_runner",
        "QwenTalkerModelRunner.is_streaming = lambda *_: False",
        ["lost"],
    ),
    "voxtral-tts": (
        "voxtral_tts/request_builders",
        after("VoxtralStreamOutput.flush", "[each for each in out if len(each.data) == a[0].transport_frames]"),
        ["lost"],
    ),
    "fish-speech": (
        "fishaudio_s2_pro/request_builders",
        after("make_tts_scheduler_adapters", "(*out[:2], lambda *step: out[2](*step) * 2)"),
        ["wrong-value"],
    ),
    "fish-drama3": (
        "fishaudio_drama3/request_builders",
        after("Drama3FrameStreamer.__call__", "out if a[2].streamed_frame_count != 3 else []"),
        ["wrong-value"],
    ),
}
VOCODERS = {
    "higgs-audio-v3": (HIGGS, built_with("HiggsStreamingVocoderScheduler", stream_overlap_tokens=3), ["wrong-context"]),
    "moss-tts": (MOSS, "CodecStreamSession.reset_slots = lambda *_: None", ["foreign state-left"]),
    "moss-tts-local": (MOSS, "", ["foreign state-left"]),
    "nemotron-voicechat": (NEMOTRON, "TAIL_HOLDBACK_SAMPLES = 0", ["wrong-context"]),
    "qwen3-omni": (QWEN, built_with("Code2WavScheduler", left_context_size=9), ["wrong-context"]),
    "voxtral-tts": (VOXTRAL, built_with("VoxtralStreamingVocoder", left_context_frames=4), ["wrong-context"]),
    "fish-speech": (FISH, NO_BLEND, ["wrong-value"]),
    "fish-drama3": (DRAMA, built_with("Drama3VocoderScheduler", stream_overlap_tokens=4), ["wrong-context"]),
}
REWRITES = {
    "higgs-audio-v3": (HIGGS, LOOKS_AHEAD, []),
    "moss-tts": (MOSS, after("CodecStreamSession.__init__", "a[0].free_stream_slots.reverse()"), []),
    "moss-tts-local": ("moss_tts_local/request_builders", "MOSS_STREAM_TRANSPORT_BATCH_FRAMES = 2", []),
    "nemotron-voicechat": (NEMOTRON, "DECODE_WINDOW_FRAMES, TAIL_HOLDBACK_SAMPLES = 5, 1000", []),
    "qwen3-omni": (QWEN, built_with("Code2WavScheduler", stream_chunk_size=7), []),
    "voxtral-tts": ("voxtral_tts/request_builders", "VoxtralStreamOutput.transport_frames = 3", []),
    "fish-speech": (FISH, built_with("S2ProVocoderScheduler", stream_overlap_tokens=3), []),
    "fish-drama3": (DRAMA, built_with("Drama3VocoderScheduler", stream_stride=7), []),
}


@pytest.mark.parametrize("edits", [TALKERS, VOCODERS, REWRITES], ids=["talkers", "vocoders", "rewrites"])
def test_an_edit_in_each_model(tmp_path, edits):
    copy = Checkout(tmp_path / "copy", "0.1.9", "sglang-omni")
    for file, code, _ in edits.values():
        copy.append(f"models/{file}.py", code)
    results = play(copy.root, {f"{model}/seams": [SCHEDULES[model]] for model in edits}, tmp_path)
    found = {check: r.reason or sorted(" ".join(f.kinds) for f in r.findings) for check, r in results.items()}
    assert found == {f"{model}/seams": kinds for model, (_, _, kinds) in edits.items()}


def test_a_pipeline_that_is_gone_is_a_skip_and_one_that_is_broken_an_error(tmp_path):
    def verdict():
        return play(copy.root, {"voxtral-tts/seams": [HEIR]}, tmp_path)["voxtral-tts/seams"].verdict

    copy = Checkout(tmp_path / "copy", "0.1.9", "sglang-omni").append("models/voxtral_tts/config.py", "import torch.no")
    broken = verdict()
    shutil.rmtree(copy.package / "models/voxtral_tts")
    assert (broken, verdict()) == ("error", "skip")


def test_a_renamed_class_or_key_is_an_error_that_names_it(tmp_path):
    copy = Checkout(tmp_path / "copy", "0.1.9", "sglang-omni").rename({"VoxtralStreamOutput": "VoxtralMessages"})
    copy.rename({'"stream_chunk", None': '"newest", None'}, within="models/nemotron_voicechat")
    cases = dict.fromkeys(["voxtral-tts/seams", "nemotron-voicechat/seams"], (Schedule((Request((3, 4)),)),))
    voxtral, nemotron = play(copy.root, cases, tmp_path).values()
    assert "has no VoxtralStreamOutput" in voxtral.reason
    assert "looks for newest and not for stream_chunk" in nemotron.reason
