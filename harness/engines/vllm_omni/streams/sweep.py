"""The `trace` method for streams: run a schedule, then judge what each request's next stage received."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain

import torch

from .....fixtures.tracer import capacity_frames, read_spans
from .....oracles import crop_cases
from .....oracles.frames import Chunk, Frame
from .....oracles.geometry import Interval
from .....oracles.impact import FAILS, SILENT, UNMEASURED
from .....oracles.mismatch import Mismatch
from .....oracles.stream import OwedFrames, by_segment, inherited, judge_audio, judge_frames, judge_marks
from .....oracles.stream_cases import Settings, StreamCase, Talk
from ....core.blame import raised
from ....core.crops.driver import drop_first_sample
from ....core.crops.trace import TRACER_SETUP
from ....core.sweep import Job, Sweep
from ....core.truth import Codec
from ....errors import Unsupported
from ....loading.source import Source
from ..deploy import read_deploys
from ..fields import renamed_fields
from ..keys import fitted
from ..pipelines import find_route, producer_of, routes
from ..sender import Transfers
from ..talker import Script, as_frames, write_script
from .audio import Place, TracedStage, play_together
from .payloads import Unreadable
from .producer import Producer, domain_of
from .serving import Outcome, Serving

AXES = ("requests", "longest request, frames")

Found = list[tuple[Place, Mismatch]]


def _blame(problem: Exception, lines: tuple[str, ...]) -> Mismatch:
    if isinstance(problem, Unreadable):
        impact = FAILS if problem.kind == "raised" else UNMEASURED
        return Mismatch((problem.kind,), str(problem), lines, observed=problem.kind, impact=impact)
    return raised(problem, lines)


def _is_blank(frame: Frame) -> bool:
    return isinstance(frame, tuple) and len(frame) > 1 and not any(frame)


class StreamJudge:
    """One producer of one target, ready to judge cases. With no `codec`, a frame's length is not known."""

    def __init__(self, declared: Producer, source: Source, codec: Codec | None = None) -> None:
        if source.is_reference:
            raise Unsupported("this target has no transfer adapter")
        route = find_route(source, *declared.pipelines)
        module, self.function = producer_of(source, route)
        producer = declared.adapt(declared, source)
        self._stage, self._codec = route.talker, codec
        self._transfers = Transfers(source, module, self.function)
        # A stage config that does not stream is a pipeline of its own, without this producer.
        idle = {f"{name}.yaml" for name, each in routes(source).items() if not each.producer}
        deploys = [deploy for deploy in read_deploys(source, producer.deploys) if deploy.name not in idle]
        self._streaming = {deploy.name for deploy in deploys if deploy.async_chunk and self._stage in deploy.stages}
        self.domain = domain_of(producer, deploys, stage_id=self._stage, segments=self._transfers.has_segments)
        self.player = producer.player(source) if producer.player else None
        self.counters: Counter[str] = Counter()
        plainest = next(iter(self.domain.deploys.values()))
        talker, renamed = fitted(self._transfers, route, producer.talker, plainest, producer.options)
        self._producer, self._renamed = replace(producer, talker=talker), renamed | renamed_fields(source)

    def _plain_case(self) -> StreamCase:
        return StreamCase((Talk((12,), next(iter(self.domain.endings))),), next(iter(self.domain.deploys)))

    def _scripts(self, case: StreamCase) -> list[Script]:
        serials = accumulate((sum(talk.segments) for talk in case.requests), initial=0)
        places = enumerate(zip(case.requests, serials, strict=False))
        return [write_script(self._producer.talker, talk, voice, serial) for voice, (talk, serial) in places]

    def shipped(self, case: StreamCase) -> bool | None:
        """The front ends make every id unique, so only a direct user of the engine can reuse one."""
        if not case.as_deployed or any(talk.reuses_id for talk in case.talks):
            return False
        return None if case.deploy is None else case.deploy in self._streaming

    def _owed(self, outcome: Outcome, voice: int, segment: int, settings: Settings, everyone: set[Frame]) -> OwedFrames:
        producer, script = self._producer, outcome.script
        real, talker = script.segments[segment], producer.talker
        session = script.reason == "session"
        held = producer.held_frames(settings) if session else 0
        spoken = sum(outcome.talk.segments[: segment + 1])

        def is_invalid(frame: Frame) -> bool:
            return producer.is_invalid(frame, as_frames(talker.codes(voice, 0, spoken + 2)[spoken:]))

        def least_context(delivered: int) -> tuple[int, int]:
            return (0, 0) if session and producer.stateful_sessions else producer.least_context(settings, delivered)

        return OwedFrames(
            real=real,
            due_frames=max(0, len(real) - held) if outcome.whole else 0,
            prelude=producer.prelude(settings) + script.reference,
            foreign=everyone,
            is_invalid=is_invalid,
            is_padding=_is_blank,
            least_context=least_context,
        )

    def _run(
        self, case: StreamCase, scripts: Sequence[Script], player: TracedStage | None, *, fresh_ids: bool
    ) -> Found:
        settings = {**self.domain.deploys[case.deploy], **dict(case.overrides)}
        serving = Serving(
            self._producer,
            self._transfers,
            case,
            scripts,
            settings=settings,
            stage=self._stage,
            max_running=case.max_running or self.domain.max_running[case.deploy],
            renamed=self._renamed,
            fresh_ids=fresh_ids,
        )
        try:
            outcomes = serving.run()
        except Exception as error:
            return [((0, 0), raised(error, case.heading(0)))]
        everyone: set[Frame] = {frame for script in scripts for frame in chain(*script.segments)}
        found: Found = []
        playable: dict[Place, list[Chunk]] = {}
        for voice, outcome in enumerate(outcomes):
            lines, segments = case.heading(voice), len(outcome.script.segments)
            self.counters["payloads"] += len(outcome.parcels)
            if outcome.left_in:
                summary = f"a request that has {'finished' if outcome.finished else 'been aborted'} is still held"
                where = (*lines, f"held in   {', '.join(outcome.left_in)}")
                found.append(((voice, -1), Mismatch(("state-left",), summary, where, outcome.left_in, impact=SILENT)))
            if outcome.problems:
                # What follows from a payload that was never made, or cannot be read, is no fault of its own.
                found += [((voice, segments - 1), _blame(problem, lines)) for problem in outcome.problems][:1]
                continue
            talk = outcome.talk
            marks = judge_marks(
                outcome.parcels, segments=segments, finished=outcome.finished, lines=lines, parked=talk.parked
            )
            audible = (
                player
                and voice < crop_cases.MAX_REQUESTS
                and sum(talk.segments) <= capacity_frames(player.geometry.hop_samples)
            )
            found += (((voice, 0), mismatch) for mismatch in marks)
            for segment, chunks in enumerate(by_segment(outcome.parcels, segments)):
                owed = self._owed(outcome, voice, segment, settings, everyone)
                faults = judge_frames(chunks, owed, (*lines, f"segment   {segment}") if segments > 1 else lines)
                found += (((voice, segment), mismatch) for mismatch in faults)
                if audible and all(fault.kinds == ("wrong-context",) for fault in faults):
                    playable[voice, segment] = chunks
        return [*found, *self._listen(case, player, playable)] if player else found

    def _listen(
        self, case: StreamCase, player: TracedStage, streams: Mapping[Place, Sequence[Chunk]]
    ) -> Iterator[tuple[Place, Mismatch]]:
        try:
            heard = play_together(player, streams)
        except Exception as error:
            yield (0, 0), _blame(error, case.heading(0))
            return
        for (voice, segment), samples in heard.items():
            self.counters["streams_played"] += 1
            start = sum(case.requests[voice].segments[:segment]) * player.geometry.hop_samples
            frames = sum(len(chunk.new) for chunk in streams[voice, segment])
            owed = Interval(start, start + player.geometry.samples(frames))
            for mismatch in judge_audio(read_spans(samples, voice), owed, player.sample_rate, case.heading(voice)):
                yield (voice, segment), mismatch

    def judge(self, case: StreamCase) -> list[Mismatch]:
        if objection := self.domain.objection(case):
            raise Unsupported(f"this target cannot produce the case: {objection}")
        scripts, requests = self._scripts(case), case.requests
        found = self._run(case, scripts, self.player, fresh_ids=False)

        def has_past(place: Place) -> bool:
            return place[1] > 0 or (place[1] == 0 and requests[place[0]].reuses_id)

        if any(has_past(place) for place, _ in found):
            fresh = [(at, m.kinds, m.observed) for at, m in self._run(case, scripts, self.player, fresh_ids=True)]
            found = [
                (at, inherited(m) if has_past(at) and (at, m.kinds, m.observed) not in fresh else m) for at, m in found
            ]
        if codec := self._codec:
            found = [(at, replace(m, impact=m.impact.timed(codec.hop_samples, codec.sample_rate))) for at, m in found]
        return [replace(mismatch, observed=(place, mismatch.observed)) for place, mismatch in found]

    def control(self) -> list[Mismatch]:
        """Plants a fault that keeps every length in the frames, and another in the audio. Both must be caught."""
        case = self._plain_case()
        (script,) = self._scripts(case)
        (other,) = self._scripts(StreamCase((Talk((5,), case.talks[0].ending), *case.talks)))[1:]
        plants: list[tuple[Script, TracedStage | None]] = [(replace(script, steps=other.steps), None)]
        if player := self.player:
            plants.append((script, replace(player, play=partial(_a_sample_late, player.play))))
        healthy = [mismatch for _, mismatch in self._run(case, [script], self.player, fresh_ids=False)]
        caught = [
            [mismatch for _, mismatch in self._run(case, [said], heard_by, fresh_ids=False) if mismatch not in healthy]
            for said, heard_by in plants
        ]
        return list(chain(*caught)) if all(caught) else []


def _a_sample_late(play: Callable[..., object], chunks: Sequence[Chunk], windows: Sequence[torch.Tensor]) -> object:
    return drop_first_sample(play(chunks, windows))


def stream_sweep(
    producer: Producer, job: Job, named: Mapping[str, StreamCase], codec: Codec | None = None
) -> Sweep[StreamCase]:
    from .....sweeps.stream import long_cases, parked_cases, pinned_cases, stream_cases

    judge = StreamJudge(producer, job.source, codec)
    possible = {name: case for name, case in named.items() if not judge.domain.objection(case)}
    return Sweep(
        case_type=StreamCase,
        judge=judge.judge,
        control=judge.control,
        axes=AXES,
        named=possible,
        pinned=lambda: chain(pinned_cases(judge.domain), possible.values()),
        also=lambda: chain(parked_cases(judge.domain), long_cases(judge.domain, thorough=job.profile != "quick")),
        strategy=stream_cases(judge.domain),
        shrink_budget=20 if job.profile == "quick" else 150,
        shipped=judge.shipped,
        setup={**TRACER_SETUP, "graphs": "none", "producer": judge.function, "decoded": judge.player is not None},
        counters=judge.counters,
    )
