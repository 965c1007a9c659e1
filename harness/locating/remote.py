"""Locating in an engine that has a process and threads of its own. It is followed there, and no edit is tried."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any

from ...oracles.impact import SILENT
from ...oracles.mismatch import Kinds, Mismatch
from ...reports.model import Place
from ..core.sweep import Sweep
from ..loading import probes
from .effects import Operations, on_samples
from .inquiry import Failure
from .record import Record, Recorder
from .statements import TargetCode
from .suspicion import Evidence

_NEIGHBOURS, _PLACES = 3, 3
# The runners and the orchestrator handle every model's tensors, so a fault is less likely there than in this folder.
_MODELS = "/model_executor/"
_CHANGED = "was changed, and runs in the failing case"


class _Follower:
    """An `Observer`, with a record for each case."""

    def __init__(self, code: TargetCode, producer: object) -> None:
        self._code, self._producer, self._records = code, producer, list[Record]()
        self._lock = threading.RLock()
        self.begin()

    def _in_turn(self, call: Callable[..., Any], *arguments: object) -> Any:
        """The stages run the same code at once, and write to one record."""
        with self._lock:
            return call(*arguments)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        listener = self._in_turn(self._recorder.listener_for, frame)
        return listener and partial(self._in_turn, listener)

    def enlist(self, *, handles_audio: bool) -> None:
        if sys.gettrace() is None:
            sys.settrace(self._on_call)
            if handles_audio:
                operations = Operations(lambda *seen: self._in_turn(self._recorder.note, *seen))
                operations.__enter__()  # type: ignore[no-untyped-call]

    def begin(self) -> None:
        self._recorder = Recorder(self._code, math.inf, lambda: None, None)

    def end(self, mismatches: Sequence[Mismatch]) -> None:
        self._recorder.record.mismatches = mismatches
        self._records.append(self._recorder.record)
        self.begin()

    def places(self, kinds: Kinds, words: str) -> list[Place]:
        *others, own = self._records
        on_path = {
            each.function.file
            for each, events in own.events.items()
            if each.function.name == self._producer or (_MODELS in each.function.file and any(map(on_samples, events)))
        }
        aside = {each.function.file for each in own.events} - on_path
        ranked = Evidence(kinds, own, others, aside, words).ranked()
        changed = [each for each in reversed(own.events) if probes.is_watched(each.function.file, each.node.lineno)]
        reasons = {each: _CHANGED for each in changed[:_PLACES] if len(changed) <= _PLACES}
        # Among many changes, the evidence chooses.
        reasons |= {each: f"{_CHANGED}; it {ranked[each].reason}" for each in ranked if each in changed}
        reasons |= {each: suspicion.reason for each, suspicion in ranked.items() if each not in reasons}
        return [statement.place(reason) for statement, reason in islice(reasons.items(), _PLACES)]


def locate_remotely(failure: Failure, sweep: Sweep[Any], code: TargetCode) -> list[Place]:
    """The failing case comes last, since it may be the engine's end."""
    assert sweep.observed
    assert failure.mismatch
    # What a case does to samples says nothing of a fault that cannot be heard.
    heard = failure.mismatch.impact != SILENT
    with sweep.observed(failure.case, _Follower(code, sweep.setup.get("producer"))) as (neighbours, judge, tell):
        if failure.kinds == ("wrong-value",) and not (neighbours or probes.watches()):
            # With no case to set beside it and no change to look for, every slice on the audio's path is as likely.
            return []
        for case in (*neighbours[: _NEIGHBOURS * heard], failure.case):
            tell("begin")
            alike = [each for each in judge(case) if heard and ("raised" in each.kinds) == ("raised" in failure.kinds)]
            tell("end", [Mismatch(failure.kinds, each.summary, each.detail) for each in alike])
        places: list[Place] = tell("places", failure.kinds, failure.mismatch.summary)
        return places
