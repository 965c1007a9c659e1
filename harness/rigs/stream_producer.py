"""How a streaming producer is declared, and finding it in a target."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...oracles.frames import Frame
from ...oracles.stream_cases import MAX_REQUEST_FRAMES, MAX_REQUESTS, Domain, Settings, Value
from ..engines.vllm_omni.deploy import Deploy, StageSettings
from ..errors import SeamproofError, Unsupported
from ..loading.source import Source
from .stream_audio import Player
from .stream_payloads import Reader
from .stream_talker import Codes, Talker

PROCESSORS = "model_executor.stage_input_processors"
MODELS = "model_executor.models"

# How far a request goes where no deploy file limits it.
_UNLIMITED_STEPS = 2048


@dataclass(frozen=True, kw_only=True)
class Producer:
    """One streaming producer, in `PROCESSORS.module` under one of the names in `functions`.

    `deploys` matches its deploy files, in which it runs as stage `stage`. `options` and `request_options` list values
    to try. `least_context` gives the fewest frames of left and right context, from the settings and the frames
    delivered so far. `prelude` is context that comes before the first frame, and `held_frames` how many frames may
    still be waiting when a session is closed; with `stateful_sessions`, a session's chunks need no context.
    `is_invalid` knows a frame that was made from the `later` ones, after the real frames' end.
    `resumable` requests have segments that each start afresh. `adapt` fits the declaration to what the target's
    source shows, and `player` mounts the stage that plays the chunks. `max_frames` caps the longest request, for a
    producer whose cost grows with the square of that.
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
    max_frames: int = MAX_REQUEST_FRAMES
    adapt: Callable[["Producer", Source], "Producer"] = lambda producer, source: producer
    player: Callable[[Source], Player] | None = None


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


def domain_of(producer: Producer, deploys: Sequence[Deploy]) -> Domain:
    """With no deploy file, the producer's own defaults apply. Where none limits the scheduler, every request runs."""
    settings: dict[str | None, Settings] = {deploy.name: deploy.settings for deploy in deploys} or {None: {}}
    stages: dict[str | None, StageSettings] = {deploy.name: deploy.stage(producer.stage) for deploy in deploys}
    stages = stages or {None: StageSettings()}
    talker = producer.talker
    return Domain(
        deploys=settings,
        max_running={name: stage.max_num_seqs or MAX_REQUESTS for name, stage in stages.items()},
        endings={name: talker.least_frames(name) for name in talker.endings},
        longest={
            (name, ending): min(producer.max_frames, talker.most_frames(ending, stage.max_steps or _UNLIMITED_STEPS))
            for name, stage in stages.items()
            for ending in talker.endings
        },
        options=producer.options,
        request_options=producer.request_options,
        prefills=talker.prefill is not None,
        pauses=talker.pause is not None,
        segments=producer.resumable,
    )
