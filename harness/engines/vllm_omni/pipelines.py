"""Finding a model's producer and its stage, by importing the target's pipelines and its model registry."""

import importlib
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...core.blame import setting_up
from ...errors import SeamproofError, Unsupported
from ...loading.source import Source
from .deploy import read_deploys, stage_configs


@dataclass(frozen=True)
class Route:
    """The last two stages of a pipeline that ends in audio, by name. Nothing of either has been imported.

    `producer` is the full name of the function that streams from stage `talker`, or None if nothing streams.
    """

    talker: int
    producer: str | None
    architecture: str
    role: str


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


def _registered_route(source: Source, pipeline: Any, last: Any) -> Route:
    """As in the engine, a deploy file that streams takes a stage's only processor if it has none for streaming."""
    architecture = last.model_arch or pipeline.model_arch
    for stage in (stage for stage in pipeline.stages if stage.stage_id in last.input_sources):
        producer, only = stage.async_chunk_process_next_stage_input_func, stage.custom_process_next_stage_input_func
        if only and not producer and any(d.async_chunk for d in read_deploys(source, re.escape(pipeline.model_type))):
            producer = only
        if producer:
            return Route(stage.stage_id, producer, architecture, last.model_stage)
    return Route(0, None, architecture, last.model_stage)


def _configured_route(config: Any) -> Route | None:
    stages = {stage["stage_id"]: stage for stage in config["stage_args"]}
    last = stages[max(stages)]
    if last.get("final_output_type") != "audio":
        return None
    talker = next(iter(last.get("engine_input_source") or ()), 0)
    producer = stages[talker]["engine_args"].get("custom_process_next_stage_input_func")
    arguments = last["engine_args"]
    streams = config.get("async_chunk")
    return Route(talker, producer if streams else None, arguments.get("model_arch", ""), arguments.get("model_stage"))


@cache
def routes(source: Source) -> dict[str, Route]:
    """Every pipeline that ends in audio. One that is not in the registry goes by the name of its stage config."""
    with setting_up("the target's stage configs do not load"):
        found = {name: route for name, config in stage_configs(source).items() if (route := _configured_route(config))}
    return found | {name: _registered_route(source, *each) for name, each in audio_pipelines(source).items()}


def find_route(source: Source, *names: str) -> Route:
    """The first of these pipelines that streams audio."""
    known = [routes(source)[name] for name in names if name in routes(source)]
    if not known:
        raise Unsupported(f"this target has no {names[0]} pipeline that ends in audio")
    for route in known:
        if route.producer:
            return route
    raise Unsupported(f"this target's {names[0]} pipeline names no streaming producer before its audio stage")


def producer_of(source: Source, route: Route) -> tuple[str, str]:
    """The producer's module, as `Source` names it, and its function."""
    assert route.producer
    module, _, function = route.producer.rpartition(".")
    return module.removeprefix(f"{source.package}."), function


def registered_class(source: Source, architecture: str) -> Any:
    if architecture not in source.registry:
        raise SeamproofError(f"the target's model registry has no {architecture}; restore it")
    module, name = source.registry[architecture]
    with setting_up(f"{architecture} does not load"):
        return getattr(importlib.import_module(f"{source.package}.{module}"), name)


def find_pipeline(source: Source, model_type: str) -> Pipeline:
    """The last two stages of a registered pipeline that streams audio."""
    if model_type not in audio_pipelines(source):
        raise Unsupported(f"this target has no {model_type} pipeline that ends in audio")
    route = find_route(source, model_type)
    return Pipeline(route.talker, *producer_of(source, route), registered_class(source, route.architecture), route.role)
