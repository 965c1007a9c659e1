"""Finding a model's producer and its stage, by importing the target's pipelines and its model registry."""

import importlib
from dataclasses import dataclass
from typing import Any

from ...errors import SeamproofError, Unsupported
from ...loading.source import Source, member
from ...rigs.blame import setting_up


@dataclass(frozen=True)
class Pipeline:
    """The producer is `function` of `module`, and runs in stage `talker`. `stage` is the class it feeds."""

    talker: int
    module: str
    function: str
    stage: Any


def _stage_class(source: Source, architecture: str) -> Any:
    models = member(source.module("model_executor.models.registry"), "OmniModelRegistry").models
    if architecture not in models:
        raise SeamproofError(f"the target's model registry has no {architecture}, which its pipeline names")
    with setting_up(f"{architecture} does not load"):
        return getattr(importlib.import_module(models[architecture].module_name), models[architecture].class_name)


def find_pipeline(source: Source, model_type: str) -> Pipeline:
    """The last two stages of a pipeline that streams audio."""
    registry = "config.pipeline_registry"
    known = getattr(source.module(registry), "OMNI_PIPELINES", {}) if source.has(registry) else {}
    if model_type not in known:
        raise Unsupported(f"this target has no {model_type} pipeline")
    pipeline = known[model_type]
    last = next((stage for stage in pipeline.stages if stage.final_output_type == "audio"), None)
    feeding = (stage for stage in pipeline.stages if last and stage.stage_id in last.input_sources)
    talker = next((stage for stage in feeding if stage.async_chunk_process_next_stage_input_func), None)
    if last is None or talker is None:
        raise Unsupported(f"this target's {model_type} pipeline names no streaming producer before its audio stage")
    module, _, function = talker.async_chunk_process_next_stage_input_func.rpartition(".")
    stage = _stage_class(source, last.model_arch or pipeline.model_arch)
    return Pipeline(talker.stage_id, module.removeprefix(f"{source.package}."), function, stage)
