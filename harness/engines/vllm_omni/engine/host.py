"""The engine, started and stepped. This runs in a process of its own, which it changes for good."""

import asyncio
import copy
import os
import threading
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from .....sweeps.deliveries import CLOSED
from ....arithmetic.mode import shape_free
from ....confinement import SHARED_MEMORY
from ....core.stream import Misbehaviour, require_sample_rate
from ....core.sweep import Job, Observer
from ....core.vocoder import Vocoder
from ....core.weighing import Member, Overfilled, OwnScale, Weight
from ....errors import SeamproofError
from ....graphs.capture import capturing_on, expecting_replay
from ..pipelines import audio_pipelines
from . import internals
from .clock import Clock, settle
from .deploys import Deploy
from .internals import Stage, attribute, swapped
from .model import EngineModel
from .prompter import Prompter, Script
from .sampling import SamplingDecoder
from .sessions import Segments, Session

# A stage has nothing more to do after this many steps in a row that ran no model and took nothing in.
# Its output lags by one.
_IDLE_STEPS = 2
# A request is stuck once nothing has moved for this many rounds, which are seconds on the engine's clock.
_STUCK_ROUNDS = 150
# The speech endpoint's rate for audio that states none.
_UNSTATED_RATE = 24_000
_DAY_SECONDS = 86_400

Audio = dict[str, list[torch.Tensor]]


class Goal(NamedTuple):
    """A request is to have said `frames` frames, or with `last` to have ended. `script` comes with its first goal."""

    name: str
    frames: int
    last: bool
    script: Script | None


class Pace(NamedTuple):
    """The talker runs `sender_lag` steps ahead of its sender. With `keeps_up`, the decoder runs after every one.

    With `segments`, a request is a segment of a resumable one, which is then closed or is left for a later request.
    """

    sender_lag: int = 0
    keeps_up: bool = False
    segments: str | None = None


@dataclass
class _Request:
    script: Script
    chunks: list[torch.Tensor] = field(default_factory=list)
    begun: bool = False
    ended: bool = False
    client: Session | Segments | None = None


class Host:
    def __init__(
        self, model: EngineModel, job: Job, checkpoint: Path, deploy: Path, talker_stage: int, vocoder: Vocoder | None
    ) -> None:
        from ..platform.devices import hasten_interpreter
        from ..platform.workers import OnCpu

        self._model, self._job, self._talker_stage = model, job, talker_stage
        self._stages: dict[int, Stage] = {}
        self._failures: list[BaseException] = []
        self._requests: dict[str, _Request] = {}
        self._prompter = Prompter(
            lambda: self._stages.get(talker_stage), torch.zeros(model.codec.codebooks, dtype=torch.long)
        )
        self._clock, self._loop = Clock(), asyncio.SelectorEventLoop()
        self._talker: Any = None
        self._unsent_steps = 0
        self._left: list[str] = []
        self._outside: dict[str, list[str]] = {}
        self._sampling = SamplingDecoder(vocoder)
        model.prepare(job)
        self._most_sessions = Deploy.read(deploy).most_sessions
        opens = internals.opens_sessions(audio_pipelines(job.source)[model.pipeline][0])
        self._duplex = model.duplex if self._most_sessions and opens else None
        OnCpu.loading = self._loading
        internals.run_stages_as_threads(lambda stage: self._stages.update({stage.number: stage}), self._failures)
        internals.sample_greedily()
        hasten_interpreter()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def start() -> Any:
            return internals.front_end(duplex=bool(self._duplex))(model=str(checkpoint), deploy_config=str(deploy))

        starting = asyncio.run_coroutine_threadsafe(start(), self._loop)
        while not (self._failures or starting.done()):
            threading.Event().wait(0.05)
        self._raise_failure()
        self._engine = starting.result()
        self._clock.take_over()
        self._loop.call_soon_threadsafe(lambda: None)
        settle()
        self._sampling.remember()

    @contextmanager
    def _loading(self, worker: Any) -> Iterator[None]:
        config = worker.vllm_config
        number = config.model_config.stage_id
        with ExitStack() as stack:
            stack.enter_context(self._model.loading(worker, self._job))
            if self._model.graphs and number > self._talker_stage:
                stack.enter_context(
                    swapped(config.device_config, "device", stack.enter_context(capturing_on(worker.device)))
                )
            yield
        self._job.alive("")
        model = attribute(worker, "model_runner.model")
        if number == self._talker_stage:
            self._talker = model
            self._model.prompt_talker(model, self._prompter)
        elif number > self._talker_stage:
            # On a GPU the runner copies a decoder's output off it at once. On a CPU that copies nothing.
            forward = self._sampling.watch(model)
            forward = shape_free()(forward) if self._job.arithmetic == "shape-free" else forward
            model.forward = lambda *given, **options: tree_map_only(
                torch.Tensor, torch.clone, forward(*given, **options)
            )

    def watched_by(self, observer: Observer | None) -> "Host":
        talkers = {stage.thread for number, stage in self._stages.items() if number <= self._talker_stage}
        if observer:
            self._clock.on_waking = lambda: observer.enlist(handles_audio=threading.current_thread() not in talkers)
            self._observer = observer
        return self

    def tell(self, method: str, *arguments: object) -> Any:
        return getattr(self._observer, method)(*arguments)

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    async def _listen(self, name: str, request: _Request) -> None:
        script, client = request.script, request.client
        try:
            prompt = self._model.request(script, self._talker)
            sampling = copy.deepcopy(list(self._engine.default_sampling_params_list))
            for each in sampling:
                each.output_kind = type(each.output_kind).DELTA
            talker = sampling[self._talker_stage]
            talker.temperature, talker.top_k, talker.top_p, talker.min_tokens = 0.0, 0, 1.0, 0
            talker.repetition_penalty = 1.0
            talker.max_tokens = prompt.max_tokens + 64 * (
                script.ending == "abort" or (prompt.stops and script.ending != "limit")
            )
            sampling[0].max_tokens = prompt.thinker_tokens or sampling[0].max_tokens
            inputs: Any = dict(prompt.inputs)
            if isinstance(client, Segments):
                client.add(inputs, sampling[0])
                if name != client.name:
                    return
                # A later stage keeps the first segment's limit.
                talker.max_tokens += self._model.max_frames
                inputs = client.inputs()
            outputs = self._engine.generate(
                inputs, request_id=name, sampling_params_list=sampling, output_modalities=["audio"]
            )
        except Exception as error:
            self._failures.append(SeamproofError(f"the model's request cannot be made: {error}"))
            return
        async for output in outputs:
            request = self._requests.get(client.latest, request) if isinstance(client, Segments) else request
            request.chunks += self._audio(output)
        request.ended = True

    async def _converse(self, session: Session, request: _Request) -> None:
        await session.listen(self._engine, request.chunks)
        request.ended = True

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda done: self._failures.extend(filter(None, [done.exception()])))

    def _admit(self, pace: Pace) -> None:
        requests = self._requests.values()
        for name, request in self._requests.items():
            if request.begun or request.ended:
                continue
            if sum(each.begun and not each.ended for each in requests) == self._most_sessions:
                return
            request.begun = True
            if self._duplex:
                session = request.client = Session(self._duplex, self._model.codec, request.script)
                self._prompter.add(name, request.script, session.owns, hears=True)
                self._begin(self._converse(session, request))
            else:
                if pace.segments:
                    segments = request.client = next(self._parked(), None) or Segments(name)
                    segments.latest = name
                    self._prompter.add(name, request.script, segments.owns)
                self._begin(self._listen(name, request))
            self._catch_up()

    def _parked(self) -> Iterator[Segments]:
        for name, request in self._requests.items():
            if isinstance(client := request.client, Segments) and client.latest == name and request.ended:
                yield from [client] * (not client.closed)

    def _pass_on_input(self) -> None:
        """A sender that is behind stays behind."""
        self._clock.release(but=self._stages[self._talker_stage].sender)
        self._clock.tick()

    def _speak(self, *, stalled: bool) -> None:
        for name, request in self._requests.items():
            if isinstance(request.client, Session) and not request.ended:
                self._begin(request.client.speak(self._prompter.steps[name], stalled=stalled))
                self._pass_on_input()

    def _end_segments(self, pace: Pace) -> None:
        for name, request in self._requests.items():
            if not isinstance(client := request.client, Segments) or request.ended or client.closed:
                continue
            if self._prompter.steps[name] and any(map(client.owns, self._stages[self._talker_stage].parked())):
                client.closed = pace.segments == CLOSED
                request.ended = not client.closed
                if client.closed:
                    self._loop.call_soon_threadsafe(client.close)
                    self._pass_on_input()

    def _audio(self, output: Any) -> Iterator[torch.Tensor]:
        if error := getattr(output, "error", None):
            raise RuntimeError(error)
        if output.final_output_type != "audio" or not (given := output.multimodal_output):
            return
        audio = given.get("audio", given.get("model_outputs"))
        for chunk in audio if isinstance(audio, list) else [audio]:
            if chunk is not None and chunk.numel():
                rate = given.get("sr", _UNSTATED_RATE)
                rate = torch.as_tensor(rate[-1] if isinstance(rate, list) else rate).reshape(-1)[-1]
                require_sample_rate(rate, self._model.codec.sample_rate)
                yield chunk.clone()

    def _step(self, stage: Stage, *, then_release: bool = True) -> bool:
        """Whether it ran its model. No other thread works meanwhile, unless the stage waits for one."""
        self._clock.hold(but=stage.thread)
        stage.begin_step()
        settle()
        if stage.busy or then_release:
            self._clock.release()
            self._clock.tick()
        for _ in range(_STUCK_ROUNDS * 64):
            self._raise_failure()
            if not stage.busy:
                return stage.executed
            self._clock.tick()
        raise SeamproofError(f"the engine hangs in a step of stage {stage.number}, with every thread waiting")

    def _talk(self, pace: Pace) -> bool:
        self._unsent_steps = (self._unsent_steps + 1) % (pace.sender_lag + 1)
        early = [stage for number, stage in sorted(self._stages.items()) if number <= self._talker_stage]
        return sum(self._step(stage, then_release=not self._unsent_steps) for stage in early) > 0

    def _decode(self) -> bool:
        """All that has been sent, which is how batches form."""
        self._catch_up()
        executed = False
        for stage in (stage for number, stage in sorted(self._stages.items()) if number > self._talker_stage):
            idle = 0
            while idle < _IDLE_STEPS:
                # A payload with no frames in it takes a step too.
                received, ran = stage.received, self._step(stage)
                idle = 0 if ran or stage.received.items() - received.items() else idle + 1
                executed |= ran
                self._job.alive("")
        self._catch_up()
        return executed

    def _catch_up(self) -> None:
        """The orchestrator waits a tick for each stage that has nothing, where a real one waits a millisecond."""
        self._unsent_steps = 0
        self._clock.release()
        self._clock.tick()
        for _ in range((len(self._stages) + 1) * internals.unrouted_outputs(self._engine)):
            if not internals.unrouted_outputs(self._engine):
                break
            self._clock.tick()

    def abort(self, name: str) -> None:
        client = (request := self._requests[name]).client
        if request.ended and not any(client is parked for parked in self._parked()):
            return
        self._catch_up()
        request.ended = True
        if isinstance(client, Segments):
            name, client.closed = client.name, True
        ending = client.close() if isinstance(client, Session) else self._engine.abort(name)
        aborting = asyncio.run_coroutine_threadsafe(ending, self._loop)
        for _ in range(_STUCK_ROUNDS):
            settle()
            self._raise_failure()
            if aborting.done():
                aborting.result()
                return
            self._clock.tick()
        raise Misbehaviour("finish", "abort", "the engine never answered an abort")

    def _short_of(self, goal: Goal) -> bool:
        return not self._requests[goal.name].ended and (goal.last or self._prompter.steps[goal.name] < goal.frames)

    def advance(self, goals: list[Goal], pace: Pace) -> tuple[Audio, list[torch.Tensor], Counter[str]]:
        """The talker runs until each goal is met, and all live requests talk. Then the decoder runs."""
        counters: Counter[str] = Counter()
        for goal in goals:
            if goal.script:
                self._prompter.add(goal.name, goal.script)
                self._requests[goal.name] = _Request(goal.script)
        stuck = 0
        with expecting_replay(None, counters):
            while waiting := list(filter(self._short_of, goals)):
                self._admit(pace)
                self._speak(stalled=stuck > 0)
                moved = self._talk(pace)
                self._end_segments(pace)
                counters["talker_steps"] += moved
                self._job.alive("")
                said = self._prompter.steps
                spent = [
                    name
                    for name, request in self._requests.items()
                    if request.script.ending == "abort"
                    and not request.ended
                    and said[name] >= len(request.script.frames)
                ]
                ending = all(said[goal.name] > goal.frames + 64 for goal in waiting)
                if pace.keeps_up or spent or ending or not moved:
                    moved |= self._decode()
                for name in spent:
                    self.abort(name)
                if (stuck := 0 if moved else stuck + 1) > _STUCK_ROUNDS:
                    raise Misbehaviour(
                        "lost", "stuck", "a request never ended, though the engine had nothing left to do"
                    )
            self._decode()
        self._raise_failure()
        decoder = self._stages[max(self._stages)]
        counters["mixed_batches"] += sum(size > 1 for size in decoder.batches)
        for stage in self._stages.values():
            stage.batches.clear()
        audio = {name: request.chunks[:] for name, request in self._requests.items() if request.chunks}
        for request in self._requests.values():
            request.chunks.clear()
        return audio, self._sampling.takes(), counters

    def clear(self) -> None:
        """Between cases: nothing is live, and every stage has taken that in."""
        for name in self._requests:
            self.abort(name)
        while self._talk(Pace()) | self._decode():
            pass
        self._requests.clear()
        self._prompter.forget()
        self._sampling.refresh()

    def idle(self) -> None:
        """An engine may let its state expire."""
        self._clock.tick(_DAY_SECONDS)

    def _holders(self, names: list[str]) -> list[Member]:
        return [each for stage in self._stages.values() for each in stage.holders(names)]

    def holders(self, names: list[str]) -> list[str]:
        return sorted({name for _, name in self._holders(names)})

    def overfill_holders(self, names: list[str]) -> None:
        self._overfilled: Overfilled | OwnScale = Overfilled(self._holders(names))

    def begin_weighing(self) -> None:
        """The holders of requests that have left are judged by themselves."""
        stages = self._stages.values()

        def others() -> Iterator[object]:
            yield from (self, self._prompter, self._clock, *(each for stage in stages for each in stage.encoder_cache))
            yield from (owner[name] for owner, name in self._holders(self._left))

        cores = (stage.core for stage in stages)
        self._scale = OwnScale(self._engine, *cores, self._outside, own_package="vllm_omni", but=others)

    def _rest(self) -> None:
        self.clear()
        self.idle()
        own = (name for name in os.listdir(SHARED_MEMORY) if name.startswith(tuple(self._left)))
        self._outside["shared memory"] = sorted(own)

    def weigh(self, names: list[str]) -> Weight:
        self._left = names
        self._rest()
        return self._scale.weigh()

    def overfill(self) -> bool:
        self._overfilled = self._scale
        return self._scale.overfill()

    def outgrown(self) -> list[str]:
        self._rest()
        return self._overfilled.outgrown()
