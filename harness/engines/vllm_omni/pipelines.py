"""Finding a model's producer and its stage, by importing the target's pipelines and its model registry."""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...errors import SeamproofError, Unsupported
from ...loading.source import Source, member
from ...rigs.blame import setting_up


@dataclass(frozen=True)
class Pipeline:
    """The producer is `function` of `module`, and runs in stage `talker`. `stage` is the class it feeds.

    A class that serves several stages is told by `role` which one it is.
    """

    talker: int
    module: str
    function: str
    stage: Any
    role: str


def _definitions(entry: Any) -> list[Any]:
    """A registry holds a pipeline, or the module and name of one, or a function that chooses among its module's."""
    if isinstance(entry, tuple):
        return [getattr(importlib.import_module(entry[0]), entry[1])]
    if callable(entry):
        return [each for each in vars(importlib.import_module(entry.__module__)).values() if hasattr(each, "stages")]
    return [entry]


@cache
def audio_pipelines(source: Source) -> dict[str, tuple[Any, Any]]:
    """Every pipeline that ends in audio, and its stage that does, by the model type that the pipeline names."""
    if source.is_reference or not source.has("config.pipeline_registry"):
        return {}
    registry = vars(source.module("config.pipeline_registry"))
    entries = registry.get("OMNI_PIPELINES") or registry.get("_OMNI_PIPELINES", {})
    with setting_up("the target's pipelines do not load"):
        definitions = [each for entry in entries.values() for each in _definitions(entry)]
    stages = ((each, stage) for each in definitions for stage in getattr(each, "stages", ()))
    return {each.model_type: (each, stage) for each, stage in stages if stage.final_output_type == "audio"}


def registered_class(source: Source, architecture: str) -> Any:
    models = member(source.module("model_executor.models.registry"), "OmniModelRegistry").models
    if architecture not in models:
        raise SeamproofError(f"the target's model registry has no {architecture}, which its pipeline names")
    with setting_up(f"{architecture} does not load"):
        return getattr(importlib.import_module(models[architecture].module_name), models[architecture].class_name)


def find_pipeline(source: Source, model_type: str) -> Pipeline:
    """The last two stages of a pipeline that streams audio."""
    if model_type not in audio_pipelines(source):
        raise Unsupported(f"this target has no {model_type} pipeline that ends in audio")
    pipeline, last = audio_pipelines(source)[model_type]
    feeding = (stage for stage in pipeline.stages if stage.stage_id in last.input_sources)
    talker = next((stage for stage in feeding if stage.async_chunk_process_next_stage_input_func), None)
    if talker is None:
        raise Unsupported(f"this target's {model_type} pipeline names no streaming producer before its audio stage")
    module, _, function = talker.async_chunk_process_next_stage_input_func.rpartition(".")
    stage = registered_class(source, last.model_arch or pipeline.model_arch)
    return Pipeline(talker.stage_id, module.removeprefix(f"{source.package}."), function, stage, last.model_stage)
