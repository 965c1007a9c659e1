"""Qwen3-TTS, Qwen3-Omni, Breeze and MOSS-TTS: right as released, and wrong with a mistake beside their codes."""

import re

from seamproof.oracles.schedule import Request, Schedule, Words
from support import Checkout, play

PROCESSORS, MODELS = "model_executor/stage_input_processors", "model_executor/models"
TTS, OMNI, BREEZE, MOSS = (f"{model}/seams" for model in ("qwen3-tts", "qwen3-omni", "breeze-tts-2", "moss-tts"))

SCHEDULES = {
    # One request outlasts the attention window, and its voice is longer than the producer keeps.
    TTS: [Schedule((Request((80,), reference=Words(80, voice=8)), Request((3,), voice=1)), 2)],
    OMNI: [Schedule((Request((9, 25)), Request((5, 2), voice=1, ending="after")), 2)],
    BREEZE: [Schedule((Request((4, 5)), Request((2,), voice=1)), 2)],
    MOSS: [Schedule((Request((17,), ending="abort"), Request((16,), voice=1)))],
}

MISTAKES = {
    f"{PROCESSORS}/qwen3_tts.py": """
        _right = talker2code2wav_async_chunk

        def talker2code2wav_async_chunk(transfer_manager, multimodal_output, request, is_finished=False):
            if multimodal_output:
                multimodal_output.get("codes", {}).pop("ref", None)
            return _right(transfer_manager, multimodal_output, request, is_finished)
    """,
    f"{PROCESSORS}/qwen3_omni.py": """
        _right = talker2code2wav_async_chunk

        def talker2code2wav_async_chunk(transfer_manager, multimodal_output, request, is_finished=False):
            if payload := _right(transfer_manager, multimodal_output, request, is_finished):
                payload.meta.left_context_size = min(payload.meta.left_context_size, 24)
            return payload
    """,
    f"{MODELS}/breeze_tts_2/code2wav.py": """
        def _forgetful(self, **inputs):
            self.on_requests_finished(inputs["request_ids"])
            return Qwen3TTSCode2Wav.forward(self, **inputs)

        BreezeCode2Wav.forward = _forgetful
    """,
    f"{MODELS}/moss_tts/modeling_moss_tts_codec.py": """
        _MossCodecStreamSession.reset_slots = lambda self, slots: None
    """,
}


def verdicts(results):
    return {check: r.reason or sorted(" ".join(f.kinds) for f in r.findings) for check, r in results.items()}


def test_the_release_passes_with_the_graphs_that_it_ships(tmp_path):
    results = play("vllm-omni==0.30.0", SCHEDULES, tmp_path)
    assert verdicts(results) == {check: [] for check in SCHEDULES}
    graphs = {check: (r.setup["graphs"], r.counters.get("graph_replays", 0) > 0) for check, r in results.items()}
    assert graphs == {**dict.fromkeys([TTS, OMNI, BREEZE], ("emulated", True)), MOSS: ("none", False)}


def test_a_mistake_in_each_model_is_a_finding(tmp_path):
    copy = Checkout(tmp_path / "copy")
    for file, code in MISTAKES.items():
        copy.append(file, code)
    assert verdicts(play(copy.root, SCHEDULES, tmp_path)) == {
        TTS: ["wrong-value"],
        OMNI: ["repeated"],
        BREEZE: ["wrong-context"],
        MOSS: ["foreign state-left"],
    }


def test_less_context_in_the_deploy_files_fails_a_comparison_by_its_seam_alone(run, tmp_path):
    copy = Checkout(tmp_path / "copy", "0.24.0")
    for file in copy.package.glob("deploy/qwen3_tts*.yaml"):
        file.write_text(re.sub(r"(codec_left_context_frames:) 72", r"\1 25", file.read_text()))
    done = run("compare", "vllm-omni==0.24.0", copy.root, "-c", TTS, "--examples", 0, "--jobs", 1, "--device", "cpu")
    before, after = map(float, re.search(r"seam fell from (\S+) dB to (\S+) dB", done.out).groups())
    assert (done.status, ", 0 new," in done.out, after < before - 6) == (1, True, True), done.out
