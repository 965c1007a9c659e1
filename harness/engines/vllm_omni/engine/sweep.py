"""`MODEL/seams` and `MODEL/stream` on the real engine. One varies what is said, and the other how it is delivered."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from .....oracles.impact import SILENT
from .....oracles.mismatch import Kinds, Mismatch, count, in_order
from .....oracles.schedule import MAX_SLOTS, Domain, Request, Schedule, Settings
from .....oracles.seams import SeamMismatch
from .....sweeps.deliveries import (
    DEPLOY,
    KEEPS_UP,
    PACES,
    PREFILL_TOKENS,
    PREFILLS,
    SEGMENTS,
    SENDER_LAG,
    crowd,
    deliveries,
    segmented,
    throng,
)
from .....sweeps.schedules import schedules, simpler_schedules
from ....core.forgetting import wearing_out
from ....core.player import Subject
from ....core.reading import Interleaving
from ....core.sweep import Job, Observation, Observer, Sweep
from ....core.truth import holds_speech
from ....core.values import values_sweep
from ....errors import SeamproofError, Unsupported
from ....reads import accounted
from ... import reference
from ..declared import declaration_record, find_model
from .deployments import MOST_REQUESTS, RUNNER, Deployments
from .internals import CLIENT_ERROR
from .model import EngineModel
from .process import EngineStream

_RUNNERS = ("v1", "v2")
# A longer case is followed without its neighbours.
_MOST_FOLLOWED_FRAMES = 64
_REFUSED = "resumable requests, where the engine refuses them"


def _named(deployments: Deployments, name: str) -> Settings:
    return () if name == next(iter(deployments.deploys)) else ((DEPLOY, name),)


def _other_settings(model: EngineModel, deployments: Deployments, job: Job) -> Iterator[Settings]:
    """Each is a start of the engine. `quick` takes the shipped files that add batches, sessions or a runner."""
    default, *others = deployments.deploys.values()
    seen = {(default.runner, default.most_requests > 1)}
    for deploy in others:
        batches = deploy.most_requests > 1
        is_new = deploy.runner not in dict(seen) or (batches and not any(batches for _, batches in seen))
        is_new |= bool(model.duplex and deploy.most_sessions and not default.most_sessions)
        if is_new or job.deploys or job.profile != "quick":
            seen.add((deploy.runner, batches))
            yield _named(deployments, deploy.file.name)
    if job.profile != "quick" and not job.deploys:
        # Every model runs on the first runner, and only some on the second.
        yield from [((RUNNER, "v1"),)] * ("v1" not in dict(seen))
        by_runner = {each.runner: each.file.name for each in reversed(deployments.deploys.values())}
        for name in by_runner.values():
            yield from ((*_named(deployments, name), *each.items()) for each in model.variations)


def _left_behind(found: Sequence[Mismatch], why: str) -> list[Mismatch]:
    """Whatever wrong audio looks like, the state is its one cause."""

    def kinds(mismatch: Mismatch) -> Kinds:
        own: Kinds = ("wrong-value",) if isinstance(mismatch, SeamMismatch) else mismatch.kinds
        return in_order((*own, "state-left"))

    return [replace(each, kinds=kinds(each), detail=(*each.detail, f"state     {why}")) for each in found]


class _Judge:
    """The judge of `values`, for an engine that has served other cases before."""

    def __init__(self, model: EngineModel, deployments: Deployments, sweep: Sweep[Schedule], domain: Domain) -> None:
        self._model, self._deployments, self._sweep, self._domain = model, deployments, sweep, domain
        self._once = sweep.judge_once or sweep.judge
        self._confirmed: set[object] = set()
        self._starts_afresh = False
        self._lone = domain.fit(Schedule((Request((3,), voice=9),)))

    def crowd(self, settings: Settings) -> Schedule:
        return self._domain.fit(crowd(self._model.chunk_frames(self._deployments.connector(settings)), settings))

    @cached_property
    def _any_request_spoils(self) -> bool:
        """Then no second run on one engine says anything, and a case's audio depends on all that came before it."""
        if not self._once(self._lone):
            return False
        self._deployments.restart(())
        return not self._once(self._lone) and bool(self._once(self._lone))

    def __call__(self, schedule: Schedule) -> Sequence[Mismatch]:
        """Each way of failing is seen once more on a fresh engine, so that its case replays."""
        given = dict(schedule.settings)
        if SEGMENTS in given and given[SEGMENTS] not in self._model.segments:
            raise Unsupported(f"this model cannot be given the case, because its segments are {given[SEGMENTS]}")
        if PREFILL_TOKENS in given and not self._model.split_prompts:
            raise Unsupported("this model cannot be given the case, because its prompt comes in parts")
        # A stored case may reuse ids, which the front end would make unique again.
        schedule = replace(schedule, reuses_ids=False)
        if self._starts_afresh:
            self._deployments.restart(schedule.settings)
        counters, served = self._deployments.counters, self._deployments.cases_served(schedule.settings)
        before = counters.copy()
        found = self._sweep.judge(schedule)
        if SEGMENTS in given and [each.observed for each in found] == [[CLIENT_ERROR]]:
            if _REFUSED not in (gaps := str(self._sweep.setup["not_checked"])):
                self._sweep.setup["not_checked"] = "; ".join(filter(None, [gaps, _REFUSED]))
            return []
        if (ways := {each.kinds for each in found}) and self._any_request_spoils:
            if not self._starts_afresh:
                self._starts_afresh = True
                return self(schedule)
            why = "a request is right on a fresh engine, and wrong after any other"
            return _left_behind(found, why) if schedule.requests[1:] else found
        if served and ways - self._confirmed:
            self._deployments.restart(schedule.settings)
            if not (again := self._sweep.judge(schedule)):
                return _left_behind(found, f"the engine had served {count(served, 'case')}; a replay alone passes")
            found = again
        self._confirmed.update(each.kinds for each in found)
        if not found and schedule == self.crowd(schedule.settings):
            self._require_paths(schedule.settings, counters - before)
        return found

    def with_leftovers(self, schedule: Schedule) -> Sequence[Mismatch]:
        self._deployments.forget_requests()
        found = self(schedule)
        another = replace(self._lone, settings=tuple(each for each in schedule.settings if each[0] != SEGMENTS))
        serving = (partial(self._once, each) for each in (another, schedule))
        if holders := self._deployments.holders(schedule.settings, *serving):
            summary = f"the engine still holds a request that has left, in {', '.join(holders)}"
            return [*found, Mismatch(("state-left",), summary, schedule.heading(0), observed=holders, impact=SILENT)]
        return found

    @contextmanager
    def observed(self, case: Schedule, observer: Observer) -> Iterator[Observation[Schedule]]:
        """Its neighbours are the simpler cases that are most like it, and that need no other engine."""
        simpler = (each for each in simpler_schedules(case) if self._domain.fit(each) == each)
        neighbours = sorted((each for each in simpler if each.settings == case.settings), key=lambda each: each.size)
        with self._deployments.observed(case.settings, observer) as tell:
            yield neighbours[::-1] * (case.frames <= _MOST_FOLLOWED_FRAMES), self._once, tell

    def _require_paths(self, settings: Settings, gained: dict[str, int]) -> None:
        deploy = self._deployments.deploy(settings)
        if deploy.most_requests > 1 and not gained.get("mixed_batches"):
            raise SeamproofError(f"no two requests shared a batch, though {deploy.file.name} allows it")
        if self._model.graphs and deploy.graphs and not gained.get("graph_replays"):
            raise SeamproofError(f"no graph was replayed with {deploy.file.name}; look for a capture that failed")


def _choices(model: EngineModel, deployments: Deployments) -> tuple[tuple[str, tuple[int | str, ...]], ...]:
    varied = {
        name: tuple(each[name] for each in model.variations if name in each) for v in model.variations for name in v
    }
    paces = (*PACES, (SEGMENTS, model.segments))
    return ((DEPLOY, tuple(deployments.deploys)), (RUNNER, _RUNNERS), *paces, PREFILLS, *varied.items())


def _throngs(model: EngineModel, deployments: Deployments, tried: Sequence[Settings]) -> Iterator[Schedule]:
    for settings in tried:
        connector = deployments.connector(settings)
        busy = math.ceil(model.busy_share(connector) * deployments.deploy(settings).most_requests)
        if busy > MOST_REQUESTS:
            yield throng(min(busy, MAX_SLOTS), model.chunk_frames(connector), settings)


def engine_sweep(model: EngineModel, deployments: Deployments, job: Job, *, delivery: bool) -> Sweep[Schedule]:
    default, context = deployments.deploy(()), model.context
    others = list(_other_settings(model, deployments, job))
    unrun = set(deployments.deploys) - {deployments.deploy(each).file.name for each in [(), *others]}
    varied = {name for each in model.variations for name in each}
    throngs = list(_throngs(model, deployments, [(), *others]))
    if delivery and job.profile == "quick" and not job.deploys:
        others = []
    started = [(), *others, *(each.settings for each in throngs if delivery)]
    gaps = [*model.not_checked, *[f"{count(len(unrun), 'deploy file')} that only ci runs"] * bool(unrun)]
    gaps += ["duplex sessions"] * deployments.lacks_sessions
    domain = Domain(
        max_requests=MAX_SLOTS if delivery and throngs else MOST_REQUESTS,
        min_frames=model.min_frames,
        max_frames=model.max_frames,
        references=bool(model.references),
        shortest_reference=model.references or 1,
        # The front end makes every id unique.
        reuses_ids=False,
        speech=holds_speech(model.codec),
        choices=_choices(model, deployments),
    )
    subject = Subject(
        start=deployments.start,
        truth=deployments.checkpoint.truth,
        domain=domain,
        record={
            **deployments.checkpoint.record,
            "engine": "real",
            "talker": "scripted" if model.scripted else "real",
            "graphs": "emulated" if model.graphs and default.graphs else "none",
            "deploy": default.file.name,
            "deploys": ", ".join(sorted({f.name for each in started for f in deployments.deploy(each).files})),
            "other_deploys": ", ".join(deployments.deploys),
            "producer": deployments.producer,
            "runner": default.runner,
            "not_checked": "; ".join(gaps),
        },
        costly=True,
        read=Interleaving(model.codec.channels, model.codec.hop_samples),
        promise=context and (lambda settings, delivered: context(deployments.connector(settings), delivered)),
        kept_reference=lambda settings: model.kept_reference(deployments.connector(settings)),
        shipped=lambda case: not (deployments.asked or dict(case.settings).keys() & {RUNNER, PREFILL_TOKENS, *varied}),
        sampled=model.sampled,
        whole_utterances=model.whole_utterances,
        paces=(SENDER_LAG, KEEPS_UP),
        any_settings=True,
        scale=EngineStream.scale if delivery else None,
        counters=deployments.counters,
    )
    sweep = values_sweep(subject, job)
    judge = _Judge(model, deployments, sweep, domain)
    sweep = replace(sweep, judge=judge, observed=judge.observed)
    # A generated schedule takes only the settings that need no start of the engine.
    drawn = replace(domain, choices=PACES if delivery else ())
    chunk_frames = model.chunk_frames(default.connector)
    strategy = schedules(
        drawn, max_frames=min(model.max_frames, 12 if job.profile == "quick" else 60), max_requests=4, voices=8
    )
    if not delivery:
        return replace(sweep, also=lambda: [*sweep.also(), *map(judge.crowd, [(), *others])], strategy=strategy)

    def also() -> Iterator[Schedule]:
        yield from throngs
        yield from wearing_out(subject, job.profile)
        for settings in [(), *others * (job.profile != "quick")]:
            for each in segmented(model.segments):
                yield domain.fit(replace(each, settings=(*settings, *each.settings)))
        if job.profile != "quick":
            yield from [judge.crowd(((PREFILL_TOKENS, PREFILLS[1][0]),))] * model.split_prompts
        for settings in others:
            for each in deliveries(model.chunk_frames(deployments.connector(settings))):
                yield domain.fit(replace(each, settings=(*settings, *each.settings)))

    def pinned() -> Iterator[Schedule]:
        return map(domain.fit, deliveries(chunk_frames))

    return replace(sweep, judge=judge.with_leftovers, pinned=pinned, also=also, strategy=strategy)


# The engines of the model that was checked last. Its other check takes them over, unless the code was edited.
_latest: dict[tuple[object, ...], Deployments] = {}


def build(job: Job, name: str, subject: str) -> Sweep[Schedule]:
    """The reference has no pipelines. It has a stateful engine of its own, for Mimi."""
    if job.source.is_reference:
        if (name, subject) != ("personaplex", "seams"):
            raise Unsupported("this target has no such pipeline")
        return reference.seams(job)
    model, key = find_model(job.source, name), ((name, job.mutant), job.weights, job.dtype, job.arithmetic)
    if key not in _latest:
        # A sweep in another dtype or arithmetic may still be using its own.
        for other in [each for each in _latest if each[0] != key[0]]:
            _latest.pop(other).close()
        with accounted():
            _latest[key] = Deployments(model, job)
    _latest[key].counters.clear()
    sweep = engine_sweep(model, _latest[key], job, delivery=subject == "stream")
    sweep.setup.update(declaration_record(job.source, name))
    return sweep
