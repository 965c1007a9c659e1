"""Where a target keeps each module, and whether its runtime is here."""

import importlib.metadata
import importlib.util
from pathlib import Path

from ..registry import ENGINES
from ..targets.target import Target

# Which of the reference's files plays each of vllm-omni's modules.
REFERENCE_MODULES = {
    "model_executor.models.qwen3_omni.qwen3_omni": "packer",
    "model_executor.models.qwen3_omni.qwen3_omni_code2wav": "code2wav",
    "model_executor.models.qwen3_tts.cuda_graph_decoder_wrapper": "graph_wrapper",
    "model_executor.models.higgs_audio_v3.higgs_audio_v3_code2wav": "higgs_code2wav",
    "model_executor.stage_input_processors.higgs_audio_v3": "higgs_producer",
}

MODELS = "model_executor.models"
MODEL_REGISTRY = f"{MODELS}.registry"

# The architecture by which the model registry finds each of these modules, wherever it has moved to.
ARCHITECTURES = {
    f"{MODELS}.{module}": architecture
    for module, architecture in {
        "audio8_tts.audio8_tts_codec_decoder": "Audio8TTSCodecDecoder",
        "fish_speech.fish_speech_dac_decoder": "FishSpeechDACDecoder",
        "higgs_audio_v2.higgs_audio_v2_code2wav": "HiggsAudioV2Code2WavForConditionalGeneration",
        "higgs_audio_v3.higgs_audio_v3_code2wav": "HiggsAudioV3Code2WavForConditionalGeneration",
        "mimo_audio.mimo_audio_code2wav": "MiMoAudioToken2WavModel",
        "moss_tts.modeling_moss_tts_codec": "MossTTSCodecDecoder",
        "qwen3_omni.qwen3_omni": "Qwen3OmniMoeForConditionalGeneration",
        "qwen3_omni.qwen3_omni_code2wav": "Qwen3OmniMoeCode2Wav",
        "qwen3_tts.qwen3_tts_code2wav": "Qwen3TTSCode2Wav",
        "voxtral_tts.voxtral_tts": "VoxtralTTSForConditionalGeneration",
        "voxtral_tts.voxtral_tts_audio_tokenizer": "VoxtralTTSAudioTokenizer",
    }.items()
}


def runtime_of(target: Target) -> str | None:
    return None if target.kind in ("reference", "adapter") else ENGINES[target.engine].runtime


def runtime_fits(target: Target) -> bool:
    """Whether the engine's runtime is installed, in the release series that the target was built for, if known."""
    if (runtime := runtime_of(target)) is None or importlib.util.find_spec(runtime) is None:
        return False
    try:
        installed = importlib.metadata.version(runtime)
    except importlib.metadata.PackageNotFoundError:
        return False
    return target.version is None or installed.split(".")[:2] == target.version.split(".")[:2]


def own_name(target: Target, module: str) -> str:
    return REFERENCE_MODULES.get(module, module) if target.kind == "reference" else module


def module_file(target: Target, module: str) -> Path:
    return Path(target.location, *own_name(target, module).split(".")).with_suffix(".py")


def pipeline_files(target: Target) -> list[bytes]:
    """What defines the target's pipelines. Two targets in which it is the same have the same pipelines."""
    places = ("config/pipeline_registry.py", "model_executor/models/*/pipeline.py")
    return [file.read_bytes() for place in places for file in sorted(Path(target.location).glob(place))]
