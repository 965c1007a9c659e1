"""Playing the scheduler's part: running a case's requests, step by step, through one adapter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .....oracles.stream import Parcel
from .....oracles.stream_cases import Settings, StreamCase, Talk
from ....core.blame import quietly
from ....errors import SeamproofError
from ..sender import Request, Sender, Transfers
from ..talker import REFERENCE_FRAMES, SEGMENT_STEPS, Script
from .payloads import Unreadable, open_parcel
from .producer import Producer


@dataclass
class Outcome:
    """What became of one request. `whole` means that it was not cut short, and `left_in` is where it is still held."""

    talk: Talk
    script: Script
    steps_run: int = 0
    whole: bool = False
    gone: bool = False
    parcels: list[Parcel] = field(default_factory=list)
    problems: list[Exception] = field(default_factory=list)
    left_in: list[str] = field(default_factory=list)
    request: Request | None = None

    @property
    def finished(self) -> bool:
        return self.whole and self.script.reason != "session"

    @property
    def cut_short(self) -> bool:
        return self.gone and not self.whole


class Serving:
    """With `fresh_ids`, no request or segment takes the id of an earlier one, and all else stays the same."""

    def __init__(
        self,
        producer: Producer,
        transfers: Transfers,
        case: StreamCase,
        scripts: Sequence[Script],
        *,
        settings: Settings,
        stage: int,
        max_running: int,
        renamed: Mapping[str, str],
        fresh_ids: bool = False,
    ) -> None:
        self._producer, self._case, self._settings, self._stage = producer, case, settings, stage
        self._max_running, self._renamed, self._fresh_ids = max_running, renamed, fresh_ids
        self._outcomes = [Outcome(talk, script) for talk, script in zip(case.requests, scripts, strict=True)]
        self._tenants: dict[str, Outcome] = {}
        self._received: Counter[str] = Counter()
        self._sender = Sender(
            transfers, settings=settings, stage=stage, max_running=max_running, put=self._put, fail=self._fail
        )

    def _fail(self, request_id: str, error: Exception) -> None:
        self._tenants.get(request_id, self._outcomes[0]).problems.append(error)

    def _put(self, key: str, payload: Any) -> None:
        request_id, _, number = key.rpartition(f"_{self._stage}_")
        if request_id not in self._tenants or not number.isdigit():
            raise SeamproofError(f"seamproof does not know whose payload goes under the key {key}; update seamproof")
        outcome, awaited = self._tenants[request_id], self._received[request_id]
        if outcome.cut_short:
            return
        self._received[request_id] += 1
        try:
            if int(number) != awaited:
                raise Unreadable("lost", f"payload {awaited} is put as number {number}, where no receiver looks for it")
            outcome.parcels.append(open_parcel(payload, self._producer.read, self._settings, request_id, self._renamed))
        except Unreadable as problem:
            outcome.problems.append(problem)
        except Exception as error:
            # A reader that fails is the harness's fault, and must not pass for the adapter's exception.
            raise SeamproofError(f"seamproof cannot read this producer's payload: {error}") from None

    def _admit(self, voice: int, request_id: str) -> None:
        outcome = self._outcomes[voice]
        talk = outcome.talk
        options = {name: value for name, value in talk.options if name not in (REFERENCE_FRAMES, SEGMENT_STEPS)}
        resumable = len(talk.segments) > 1 or talk.parked or outcome.script.reason == "session"
        outcome.request = self._sender.admit(f"engine-{request_id}-{voice}", request_id, options, resumable=resumable)
        self._tenants[request_id], self._received[request_id] = outcome, 0

    def _try_to_admit(self, voice: int) -> bool:
        if not self._outcomes[voice].talk.reuses_id:
            self._admit(voice, f"request-{voice}")
            return True
        earlier = self._outcomes[voice - 1]
        if not (earlier.gone and earlier.request):
            return False
        # A client can only reuse an id once the engine has let go of it.
        self._sender.send()
        self._inspect(earlier)
        self._admit(voice, f"request-{voice}" if self._fresh_ids else earlier.request.external_req_id)
        return True

    def _inspect(self, outcome: Outcome) -> None:
        assert outcome.request is not None
        outcome.left_in = self._sender.holders({outcome.request.request_id, outcome.request.external_req_id})

    def _advance(self, voice: int, batch_has_audio: bool) -> None:
        outcome = self._outcomes[voice]
        script, request = outcome.script, outcome.request
        assert request is not None
        step = script.steps[outcome.steps_run]
        outcome.steps_run += 1
        last, session = outcome.steps_run == len(script.steps), script.reason == "session"
        stop = script.reason if last and not session else "segment" if step.ends_segment else None
        output = step.beside_audio if batch_has_audio and step.beside_audio else step.output
        parks = outcome.talk.parked and outcome.steps_run + 1 == len(script.steps)
        if last and outcome.talk.parked:
            self._sender.close(request)
        else:
            self._sender.step(request, output, step.token, stop)
        if not self._case.lag_steps or (last and session):
            self._sender.send()
        aborted = not last and outcome.steps_run >= (outcome.talk.abort_after_steps or len(script.steps))
        if aborted or (last and session):
            self._sender.abort(request)
        elif stop == "segment" and self._fresh_ids and not (session or parks):
            self._admit(voice, f"request-{voice}-{outcome.steps_run}")
        outcome.whole, outcome.gone = last, last or aborted

    def run(self) -> list[Outcome]:
        outcomes, lag = self._outcomes, self._case.lag_steps
        waiting: list[int] = list(range(len(outcomes)))
        running: list[int] = []
        tick = 0
        with quietly():
            while waiting or running:
                for voice in list(waiting):
                    room = len(running) < self._max_running
                    if room and outcomes[voice].talk.start_step <= tick and self._try_to_admit(voice):
                        waiting.remove(voice)
                        running.append(voice)
                tick += 1
                self._sender.now_seconds = tick * self._case.step_ms / 1000
                has_audio = any(outcomes[v].script.steps[outcomes[v].steps_run].has_audio for v in running)
                for voice in running:
                    self._advance(voice, has_audio)
                running = [voice for voice in running if not outcomes[voice].gone]
                if lag and tick % lag == 0:
                    self._sender.send()
            self._sender.send()
        refusals = self._sender.refusals()
        for outcome, heir in zip(outcomes, [*outcomes[1:], None], strict=True):
            if not (heir and heir.talk.reuses_id):
                self._inspect(outcome)
            if outcome.request and not outcome.problems and (why := refusals.get(outcome.request.request_id)):
                outcome.problems.append(Unreadable("raised", f"the adapter gave up on a chunk: {why}"))
        return outcomes
