"""`MODEL/seams`: how a model is declared, and the sweep from its frames to its audio."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ....oracles.schedule import MAX_FRAMES, Domain, Schedule, Settings
from ....oracles.stream_cases import Settings as Connector
from ....oracles.stream_cases import Value
from ....reports.model import Scalar
from ...core.blame import setting_up
from ...core.player import Player, Subject
from ...core.sweep import Job, Sweep
from ...core.truth import Codec, Truth, holds_speech
from ...core.values import values_sweep
from ...errors import SeamproofError, Unsupported
from ...graphs.capture import expecting_replay, graph_kind
from ...loading.source import Source
from ...weights.decoder import Decoder
from .. import reference
from .deploy import Deploy, read_deploys
from .keys import fitted
from .pipelines import Pipeline, find_pipeline, find_route
from .sender import Transfers
from .served import Served, Serving
from .streams.models import model_in
from .talker import Talker

SESSION = "duplex_session"
# More requests at once find nothing more, and each has a one-shot decode to pay for.
_MOST_REQUESTS = 4

Context = Callable[[Connector, int], tuple[int, int]]


class Habits(Protocol):
    """The part of a model's `Producer` declaration that says how it streams, whatever its payloads hold."""

    @property
    def talker(self) -> Talker: ...
    @property
    def deploys(self) -> str: ...
    @property
    def options(self) -> Mapping[str, tuple[Value, ...]]: ...
    @property
    def least_context(self) -> Context: ...


@dataclass(frozen=True)
class Site:
    """Where a model is mounted. `pipeline.stage` is the stage's class, and `deploy` the plainest file that streams."""

    job: Job
    pipeline: Pipeline
    deploy: Deploy


@dataclass(frozen=True, kw_only=True)
class Mounted:
    """`new_stage` makes a stage around the real decoder, for the connector's settings. `record` goes in the result.

    `max_requests` is for a stage that has room for fewer requests than its talker may run. With `graphs`, the
    stage replays graphs at the shipped settings, and there is no pass unless it does.
    """

    new_stage: Callable[[Connector], Any]
    truth: Truth
    record: Mapping[str, Scalar] = field(default_factory=dict)
    max_requests: int = _MOST_REQUESTS
    graphs: bool = False


@dataclass(frozen=True, kw_only=True)
class Model:
    """`pipeline` is the model's name in the target's registry of pipelines, and `producer` says how its talker talks.

    A `windowed` model is owed the decode of each window, with the context that `producer.least_context` promises.
    Any other is owed its one-shot decode. With `references`, some requests carry a voice, of at least
    `shortest_reference` frames. A window lies behind the last `kept_reference` of those, or all if that is 0.
    Where releases differ in their design, `try_context` plays the target to see what context it is owed.
    Where their talkers differ, `try_talker` gives this target's.
    A `sampled` model draws noise, as flow matching does, and is owed its audio when served alone.
    `on_request` gives the attributes that hold a reference, where it comes on the request and not from the talker.
    """

    pipeline: str
    producer: Habits
    codec: Codec
    mount: Callable[[Site], Mounted]
    windowed: bool = False
    sampled: bool = False
    references: bool = False
    shortest_reference: int = 1
    on_request: Callable[[Any], Mapping[str, object]] = lambda reference: {}
    kept_reference: Callable[[Connector], int] = lambda settings: 0
    try_context: Callable[[Player], Context] | None = None
    try_talker: Callable[[Source], Talker] | None = None
    max_frames: int = MAX_FRAMES


def one_shot(decoder: Decoder, codec: Codec, job: Job, *, blank_code: int | None = None) -> Truth:
    """The truth of a decoder that takes no voice. A frame of nothing but `blank_code` is the talker's "no frame"."""
    return Truth(lambda codes, reference: decoder.decode(codes[None]), codec, None, job, blank_code=blank_code)


def _choices(producer: Habits) -> tuple[tuple[str, tuple[int, ...]], ...]:
    numbers = {name: tuple(int(v) for v in values if isinstance(v, int)) for name, values in producer.options.items()}
    sessions = any(ending.reason == "session" for ending in producer.talker.endings.values())
    return (*((name, values) for name, values in numbers.items() if values), *[(SESSION, (1,))] * sessions)


def _site(model: Model, job: Job) -> Site:
    pipeline = find_pipeline(job.source, model.pipeline)
    deploys = read_deploys(job.source, model.producer.deploys)
    if not deploys:
        raise SeamproofError(f"the target has no deploy file for its {model.pipeline} pipeline; restore it")
    return Site(job, pipeline, deploys[0])


def _counting_replays(sweep: Sweep[Schedule]) -> Sweep[Schedule]:
    """A wrapper that cannot capture only logs that, and goes eager. The control runs before every pass."""
    judge = expecting_replay(None, sweep.counters)(sweep.judge)
    control = expecting_replay("a short request at the shipped settings", sweep.counters)(sweep.control)
    return replace(sweep, judge=judge, control=control)


def seams_sweep(model: Model, job: Job) -> Sweep[Schedule]:
    site = _site(model, job)
    pipeline, deploy, talker = site.pipeline, site.deploy, site.deploy.stage(site.pipeline.talker)
    with setting_up("the target's stage does not load"):
        mounted = model.mount(site)
    graphs = graph_kind(job.device) if mounted.graphs else "none"
    running = talker.max_num_seqs or _MOST_REQUESTS
    transfers = Transfers(job.source, pipeline.module, pipeline.function)
    declared = model.try_talker(job.source) if model.try_talker else model.producer.talker
    route = find_route(job.source, model.pipeline)
    serving = Serving(
        source=job.source,
        pipeline=pipeline,
        transfers=transfers,
        talker=fitted(transfers, route, declared, deploy.settings, model.producer.options)[0],
        max_running=running,
        max_batch=deploy.decoder.max_num_seqs or running,
        sample_rate=model.codec.sample_rate,
        device=job.device,
        on_request=model.on_request,
    )

    def connector(settings: Settings) -> Connector:
        return {**deploy.settings, **{name: value for name, value in settings if name != SESSION}}

    def start(settings: Settings) -> Served:
        chosen = connector(settings)
        return Served(serving, mounted.new_stage(chosen), chosen, session=SESSION in dict(settings))

    def promise(settings: Settings, delivered: int) -> tuple[int, int]:
        return least_context(connector(settings), delivered)

    subject = Subject(
        start=start,
        truth=mounted.truth,
        domain=Domain(
            max_requests=min(running, mounted.max_requests, _MOST_REQUESTS),
            # The talker spends a step on its prompt, or on a late codebook.
            max_frames=min(model.max_frames, (talker.max_steps or MAX_FRAMES) - 1),
            references=model.references,
            shortest_reference=model.shortest_reference,
            speech=holds_speech(model.codec),
            choices=_choices(model.producer),
        ),
        record={**mounted.record, "graphs": graphs, "producer": pipeline.function, "deploy": deploy.name},
        costly=True,
        promise=promise if model.windowed else None,
        kept_reference=lambda settings: model.kept_reference(connector(settings)),
        sampled=model.sampled,
        # The front ends make every id unique.
        shipped=lambda case: deploy.async_chunk and not (case.reuses_ids or dict(case.settings).keys() - {SESSION}),
    )
    least_context = model.try_context(Player(subject, job)) if model.try_context else model.producer.least_context
    sweep = values_sweep(subject, job)
    return _counting_replays(sweep) if mounted.graphs else sweep


def seams(job: Job, file: str) -> Sweep[Schedule]:
    """For the `MODEL` that `models/FILE.py` declares. The reference has a stateful engine, and no pipelines."""
    if job.source.is_reference and file == "personaplex":
        return reference.seams(job)
    if not hasattr(model_in(file), "MODEL"):
        raise Unsupported("this model declares its producer, and no decoder")
    return seams_sweep(model_in(file).MODEL, job)
