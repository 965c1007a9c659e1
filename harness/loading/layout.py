"""Where a target keeps each module."""

from pathlib import Path

from ..targets.target import Target

# Which of the reference's files plays each of vllm-omni's modules.
REFERENCE_MODULES = {
    "model_executor.models.qwen3_omni.qwen3_omni": "packer",
    "model_executor.models.qwen3_omni.qwen3_omni_code2wav": "code2wav",
    "model_executor.models.qwen3_tts.cuda_graph_decoder_wrapper": "graph_wrapper",
    "model_executor.models.higgs_audio_v3.higgs_audio_v3_code2wav": "higgs_code2wav",
    "model_executor.stage_input_processors.higgs_audio_v3": "higgs_producer",
}


def own_name(target: Target, module: str) -> str:
    return REFERENCE_MODULES.get(module, module) if target.kind == "reference" else module


def module_file(target: Target, module: str) -> Path:
    return Path(target.location, *own_name(target, module).split(".")).with_suffix(".py")


def pipelines(target: Target) -> set[str]:
    """The model folders that define a pipeline."""
    return {file.parent.name for file in Path(target.location).glob("model_executor/models/*/pipeline.py")}
