"""All that is particular to one model, for running it in the real engine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .....reports.model import Scalar
from ....core.sweep import Job
from ....core.truth import Codec, Truth, Whole
from ....weights.decoder import Decoder
from .prompter import Prompter, Script

Connector = Mapping[str, Any]
"""The settings of the connector that feeds the last stage."""

DUMMY_TALKER: Mapping[int, Mapping[str, Any]] = {0: {"load_format": "dummy", "model_loader_extra_config": {}}}
"""The `stage_settings` that give a talker made-up, finite weights, where it cannot do without any."""


def configured_context(settings: Connector, delivered: int) -> tuple[int, int]:
    """The `context` of a producer that sends as much of the past as its setting says, and none of the future."""
    return min(delivered, int(settings.get("codec_left_context_frames", 25))), 0


class Checkpoint(NamedTuple):
    """The one-shot decode of the decoder that was written, and what a result records of its weights."""

    truth: Truth
    record: Mapping[str, Scalar]

    @classmethod
    def of(cls, decoder: Decoder, codec: Codec, job: Job, whole: Whole | None = None) -> "Checkpoint":
        """Without `whole(codes, reference)`, no voice reaches the decoder."""
        return cls(Truth(whole or (lambda codes, _: decoder.decode(codes[None])), codec, None, job), decoder.record)


class Prompt(NamedTuple):
    """A request as the engine's front end takes it. With `max_tokens`, its talker stops having said just its frames.

    One whose talker cannot stop there by itself, as `stops` says, always ends by that limit. `thinker_tokens` is the
    limit of a stage in front of the talker.
    """

    inputs: Mapping[str, Any]
    max_tokens: int
    stops: bool = True
    thinker_tokens: int | None = None


class Duplex(NamedTuple):
    """The `settings` that open a session, and the arguments of `append_audio` for one frame that it has `heard`.

    With `plain_requests`, a deployment for sessions serves those too.
    """

    settings: Mapping[str, Any]
    heard: Mapping[str, Any]
    plain_requests: bool = False


@dataclass(frozen=True, kw_only=True)
class EngineModel:
    """`pipeline` is the model's name in the target's registry of pipelines.

    `write` fills a folder with a tiny checkpoint. The talker's own weights can be left out, since it is prompted.
    `prompt_talker` is given the loaded talker, and hooks the places where it chooses. `request` is given a script and
    that talker. `loading` is entered with each stage's worker while it loads, to turn on what a CPU would turn off;
    with `graphs`, the last stage then takes its device for CUDA, and there is no pass unless it replays a graph.
    `not_checked` names what stays off. `stage_settings` are laid over the deploy file's, by stage.

    A model that decodes windows has a `context`: the frames of left and of right context that the connector's settings
    promise after some frames. Any other is owed its one-shot decode. With `references`, some requests carry a voice of
    at least that many frames, and a window lies behind the last `kept_reference` of them, or all if that is 0.
    `variations` are other values for the connector's settings, and each is a start of the engine.
    `busy_share` is the share of a stage's slots that must be taken for the producer to change its ways, if it does.
    A talker that refuses a prompt in parts has no `split_prompts`. One that no shipped file streams, but that has a
    producer, `streams_if_asked`: it is run with its default file and `async_chunk` on.
    `chunk_frames` is the size of a whole chunk. `scripted` says that the real talker cannot run, and that another
    is registered in its place. A `sampled` model's decoder draws noise, and is owed what `Sampled` says.
    One that sends `whole_utterances` by design need not stream.
    `prepare` is called in the engine's process before the engine starts.

    With `duplex`, each request is a session wherever the deploy file serves those. `segments` are the ways in which
    a request may be a segment of a resumable one. It is then owed what it would be as a request of its own.
    """

    pipeline: str
    codec: Codec
    write: Callable[[Path, Job], Checkpoint]
    prompt_talker: Callable[[Any, Prompter], None]
    request: Callable[[Script, Any], Prompt]
    loading: Callable[[Any, Job], AbstractContextManager[None]] = lambda worker, job: nullcontext()
    graphs: bool = False
    not_checked: tuple[str, ...] = ()
    stage_settings: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    context: Callable[[Connector, int], tuple[int, int]] | None = None
    references: int = 0
    kept_reference: Callable[[Connector], int] = lambda settings: 0
    variations: tuple[Mapping[str, int], ...] = ()
    busy_share: Callable[[Connector], float] = lambda settings: 0
    split_prompts: bool = True
    streams_if_asked: bool = False
    chunk_frames: Callable[[Connector], int] = lambda settings: int(settings.get("codec_chunk_frames", 25))
    min_frames: int = 1
    max_frames: int = 1000
    scripted: bool = False
    sampled: bool = False
    whole_utterances: bool = False
    prepare: Callable[[Job], None] = lambda job: None
    duplex: Duplex | None = None
    segments: tuple[str, ...] = ()
