"""The `stream` checks."""

from ..checks import Check, Method

_ABOUT = "whole requests through the transfer adapter and the producer"
_DECODED = ("higgs-audio-v3", "qwen3-omni")
_MODELS = (
    "audex",
    "audio8-tts",
    "breeze-tts-2",
    "cosyvoice3",
    "fish-speech",
    "glm-tts",
    "higgs-audio-v2",
    "higgs-audio-v3",
    "mimo-audio",
    "ming-tts",
    "minicpmo-4-5",
    "moss-tts",
    "nemotron-voicechat",
    "personaplex",
    "qwen3-omni",
    "qwen3-tts",
    "step-audio2",
    "voxtral-tts",
)


def _check(model: str) -> Check:
    paths = ("delay", "raw") if model == "moss-tts" else (None,)
    return Check(
        f"{model}/stream",
        f"{_ABOUT}, then decoded" if model in _DECODED else _ABOUT,
        f"streams.checks:stream:{model}",
        (Method("trace", (30, 400, 2000), part_examples=400, paths=paths),),
    )


COVERAGE = Check(
    "unchecked/stream",
    "lists the target's pipelines that end in audio, and names those that no check covers",
    "engines.vllm_omni.coverage:unchecked",
    (Method("trace"),),
)

CHECKS = (*map(_check, _MODELS), COVERAGE)
