"""How a streaming producer is declared, and finding it and its deploy files in a target."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...oracles.frames import Frame
from ...oracles.stream_cases import Domain, Settings, Value
from ..errors import SeamproofError, Unsupported, describe
from ..loading.source import Source
from .stream_audio import Player
from .stream_payloads import Reader
from .stream_talker import Codes, Talker

PROCESSORS = "model_executor.stage_input_processors"
MODELS = "model_executor.models"

_DEFAULT_RUNNING = 64


@dataclass(frozen=True, kw_only=True)
class Producer:
    """One streaming producer, in `PROCESSORS.module` under one of the names in `functions`.

    `deploys` matches its deploy files, in which it runs as stage `stage`. `options` and `request_options` list values
    to try. `least_context` gives the fewest frames of left and right context, from the settings and the frames
    delivered so far. `prelude` is context that comes before the first frame, and `held_frames` how many frames may
    still be waiting when a session is closed; with `stateful_sessions`, a session's chunks need no context.
    `is_invalid` knows a frame that was made from the `later` ones, after the real frames' end.
    `resumable` requests have segments that each start afresh. `adapt` fits the declaration to what the target's
    source shows, and `player` mounts the stage that plays the chunks.
    """

    model: str
    module: str
    functions: tuple[str, ...]
    deploys: str
    talker: Talker
    read: Reader
    stage: int = 0
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    request_options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    least_context: Callable[[Settings, int], tuple[int, int]] = lambda settings, delivered: (0, 0)
    prelude: Callable[[Settings], list[Codes]] = lambda settings: []
    held_frames: Callable[[Settings], int] = lambda settings: 0
    is_invalid: Callable[[Frame, list[Codes]], bool] = lambda frame, later: False
    stateful_sessions: bool = False
    resumable: bool = False
    adapt: Callable[["Producer", Source], "Producer"] = lambda producer, source: producer
    player: Callable[[Source], Player] | None = None


@dataclass(frozen=True)
class Deploy:
    settings: Settings = field(default_factory=dict)
    max_running: int = _DEFAULT_RUNNING
    streams: bool = True


def text_of(source: Source, module: str) -> str:
    """A module's source, for what cannot be loaded without a whole engine."""
    if not source.file(module).is_file():
        raise SeamproofError(f"the target has no {source.file(module).name}; update seamproof if it has moved")
    return source.file(module).read_text(encoding="utf-8")


def find_function(producer: Producer, source: Source) -> str:
    """The producer's name in this target. A model that has no streaming path yet is a skip."""
    module, pipeline = f"{PROCESSORS}.{producer.module}", f"{MODELS}.{producer.model}.pipeline"
    wired = source.has(pipeline) and "async_chunk_process_next_stage_input_func=" in text_of(source, pipeline)
    if not wired and not (source.has(module) and re.search(r"def \w*async_chunk", text_of(source, module))):
        raise Unsupported(f"this target has no streaming producer for {producer.model}")
    loaded = source.module(module)
    for name in producer.functions:
        if hasattr(loaded, name):
            return name
    raise SeamproofError(f"{producer.module} has no {producer.functions[0]}; update seamproof if it was renamed")


def _layers(file: Path, depth: int = 0) -> list[dict[str, Any]]:
    document = yaml.safe_load(file.read_bytes()) or {}
    base = document.get("base_config")
    if base and depth > 8:
        raise ValueError("base_config goes round in a circle")
    return [*(_layers(file.parent / base, depth + 1) if base else ()), document]


def _read_deploy(file: Path, stage: int) -> Deploy:
    settings: dict[str, Value] = {}
    max_running, streams = _DEFAULT_RUNNING, True
    for layer in _layers(file):
        streams = bool(layer.get("async_chunk", streams))
        for connector in (layer.get("connectors") or {}).values():
            for name, value in (connector.get("extra") or {}).items():
                if value is not None:
                    settings[name] = tuple(value) if isinstance(value, list) else value
        for each in layer.get("stages") or ():
            if each.get("stage_id") == stage:
                max_running = int(each.get("max_num_seqs") or max_running)
    return Deploy(settings, max_running, streams)


def read_deploys(producer: Producer, source: Source) -> dict[str | None, Deploy]:
    """The producer's deploy files by name, the plainest that streams first. With none, its own defaults apply."""
    deploys: dict[str | None, Deploy] = {}
    for file in sorted((source.folder / "deploy").glob("*.yaml")):
        if re.fullmatch(producer.deploys, file.stem):
            try:
                deploys[file.name] = _read_deploy(file, producer.stage)
            except (OSError, yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
                raise SeamproofError(f"deploy/{file.name} does not load: {describe(error)}") from None
    return dict(sorted(deploys.items(), key=lambda item: (not item[1].streams, len(item[0] or "")))) or {None: Deploy()}


def domain_of(producer: Producer, deploys: Mapping[str | None, Deploy]) -> Domain:
    talker = producer.talker
    return Domain(
        deploys={name: deploy.settings for name, deploy in deploys.items()},
        max_running={name: deploy.max_running for name, deploy in deploys.items()},
        endings={name: talker.least_frames(name) for name in talker.endings},
        options=producer.options,
        request_options=producer.request_options,
        prefills=talker.prefill is not None,
        pauses=talker.pause is not None,
        segments=producer.resumable,
    )
