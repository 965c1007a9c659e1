"""Builds each `stream` check from its declaration, and names the producers that have none."""

import re

from ....fixtures.named_streams import REGRESSIONS
from ....oracles.stream_cases import StreamCase
from ...errors import Unsupported
from ...loading.source import Source
from ...rigs.stream import stream_sweep
from ...rigs.stream_producer import MODELS, PROCESSORS, Producer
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

_DEFINED = re.compile(r"^def ([a-z]\w*async_chunk\w*)\(", re.MULTILINE)
_WIRED = re.compile(r"async_chunk_process_next_stage_input_func\s*=[^,]*\.(\w+)[\"']")


def stream(job: Job, model: str) -> Sweep[StreamCase]:
    return stream_sweep(PRODUCERS[model, job.path], job, REGRESSIONS.get(model, {}))


def _found_in(source: Source, package: str, files: str, pattern: re.Pattern[str]) -> list[tuple[str, str]]:
    folder = source.file(package).with_suffix("")
    return [
        (file.relative_to(folder).parts[0].removesuffix(".py"), name)
        for file in sorted(folder.glob(files))
        for name in pattern.findall(file.read_text(encoding="utf-8", errors="replace"))
    ]


def undeclared(source: Source) -> list[str]:
    """Functions that are named like a streaming producer, or that a pipeline uses as one, and are not declared."""
    declared = {(producer.module, name) for producer in PRODUCERS.values() for name in producer.functions}
    defined = _found_in(source, PROCESSORS, "*.py", _DEFINED)
    seen = {name for _, name in defined}
    wired = [each for each in _found_in(source, MODELS, "*/pipeline.py", _WIRED) if each[1] not in seen]
    return sorted({f"{module}.{name}" for module, name in (*defined, *wired) if (module, name) not in declared})


def unchecked(job: Job) -> Sweep[StreamCase]:
    """Always a skip, since nothing is run."""
    names = undeclared(job.source)
    raise Unsupported(f"unchecked: {', '.join(names)}" if names else "this target has no other streaming producer")
