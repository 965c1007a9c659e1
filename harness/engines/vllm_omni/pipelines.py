"""The target's pipelines that end in audio, from its own registry."""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...core.blame import setting_up
from ...errors import SeamproofError
from ...loading.source import Source


@dataclass(frozen=True)
class Route:
    """The end of a pipeline, by name: the function that streams to its last stage, if one does, and that stage's class.

    A stage that makes audio `alone` has no other before it.
    """

    producer: str | None
    architecture: str
    alone: bool


def _definitions(entry: Any) -> list[Any]:
    """A registry holds a pipeline, or the module and name of one, or a function that chooses among its module's."""
    if isinstance(entry, tuple):
        return [getattr(importlib.import_module(entry[0]), entry[1])]
    if callable(entry):
        return [each for each in vars(importlib.import_module(entry.__module__)).values() if hasattr(each, "stages")]
    return [entry]


@cache
def audio_pipelines(source: Source) -> dict[str, tuple[Any, Any]]:
    """Every registered pipeline that ends in audio, and its stage that does, by the model type that it names."""
    if source.is_reference or not source.has("config.pipeline_registry"):
        return {}
    registry = vars(source.module("config.pipeline_registry"))
    entries = registry.get("OMNI_PIPELINES") or registry.get("_OMNI_PIPELINES")
    if not entries:
        raise SeamproofError("the target's pipeline registry has no OMNI_PIPELINES; update seamproof if it was renamed")
    with setting_up("the target's pipelines do not load"):
        definitions = [each for entry in entries.values() for each in _definitions(entry)]
    stages = ((each, stage) for each in definitions for stage in getattr(each, "stages", ()))
    return {each.model_type: (each, stage) for each, stage in stages if stage.final_output_type == "audio"}


def _route(pipeline: Any, last: Any) -> Route:
    feeding = (stage for stage in pipeline.stages if stage.stage_id in last.input_sources)
    producer = next(filter(None, (stage.async_chunk_process_next_stage_input_func for stage in feeding)), None)
    return Route(producer, last.model_arch or pipeline.model_arch, not last.input_sources)


def routes(source: Source) -> dict[str, Route]:
    return {name: _route(*each) for name, each in audio_pipelines(source).items()}
