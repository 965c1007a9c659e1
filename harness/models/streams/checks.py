"""Builds each `stream` check from its declaration."""

from ....fixtures.named_streams import REGRESSIONS
from ....oracles.stream_cases import StreamCase
from ...rigs.stream import stream_sweep
from ...rigs.stream_producer import Producer
from ...rigs.sweep import Job, Sweep
from . import cumulative, higgs, incremental, qwen, windowed

PRODUCERS: dict[tuple[str, str | None], Producer] = {
    ("audex", None): incremental.AUDEX,
    ("audio8-tts", None): windowed.AUDIO8_TTS,
    ("breeze-tts-2", None): incremental.BREEZE_TTS_2,
    ("cosyvoice3", None): cumulative.COSYVOICE3,
    ("fish-speech", None): windowed.FISH_SPEECH,
    ("glm-tts", None): cumulative.GLM_TTS,
    ("higgs-audio-v2", None): higgs.HIGGS_AUDIO_V2,
    ("higgs-audio-v3", None): higgs.HIGGS_AUDIO_V3,
    ("mimo-audio", None): windowed.MIMO_AUDIO,
    ("ming-tts", None): incremental.MING_TTS,
    ("minicpmo-4-5", None): windowed.MINICPMO_4_5,
    ("moss-tts", "delay"): incremental.MOSS_TTS_DELAY,
    ("moss-tts", "raw"): incremental.MOSS_TTS_RAW,
    ("nemotron-voicechat", None): cumulative.NEMOTRON_VOICECHAT,
    ("personaplex", None): incremental.PERSONAPLEX,
    ("qwen3-omni", None): qwen.QWEN3_OMNI,
    ("qwen3-tts", None): qwen.QWEN3_TTS,
    ("step-audio2", None): incremental.STEP_AUDIO2,
    ("voxtral-tts", None): windowed.VOXTRAL_TTS,
}


def stream(job: Job, model: str) -> Sweep[StreamCase]:
    return stream_sweep(PRODUCERS[model, job.path], job, REGRESSIONS.get(model, {}))
