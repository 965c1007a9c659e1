"""Locating in an engine that has a process and threads of its own. It is followed there, and no edit is tried."""

import math
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

from ...oracles.mismatch import Mismatch
from ...reports.model import Place
from ..core.sweep import Sweep
from .effects import Operations, on_samples
from .inquiry import Failure, Kinds
from .record import Record, Recorder
from .statements import TargetCode
from .suspicion import Evidence

_NEIGHBOURS = 3


class _Follower:
    """An `Observer`, with a record for each case."""

    def __init__(self, code: TargetCode, producer: object) -> None:
        self._code, self._producer, self._records = code, producer, list[Record]()
        self.begin()

    def enlist(self, *, handles_audio: bool) -> None:
        if sys.gettrace() is None:
            sys.settrace(lambda frame, event, argument: self._recorder.listener_for(frame))
            if handles_audio:
                Operations(lambda *seen: self._recorder.note(*seen)).__enter__()  # type: ignore[no-untyped-call]

    def begin(self) -> None:
        self._recorder = Recorder(self._code, math.inf, lambda: None, None)

    def end(self, mismatches: Sequence[Mismatch]) -> None:
        self._recorder.record.mismatches = mismatches
        self._records.append(self._recorder.record)
        self.begin()

    def places(self, kinds: Kinds) -> list[Place]:
        *others, own = self._records
        on_path = {
            each.function.file
            for each, events in own.events.items()
            if each.function.name == self._producer or any(map(on_samples, events))
        }
        ranked = Evidence(kinds, own, others, {each.function.file for each in own.events} - on_path).ranked()
        return [statement.place(suspicion.reason) for statement, suspicion in islice(ranked.items(), 3)]


def locate_remotely(failure: Failure, sweep: Sweep[Any], code: TargetCode) -> list[Place]:
    """The failing case comes last, since it may be the engine's end."""
    assert sweep.observed
    with sweep.observed(failure.case, _Follower(code, sweep.setup.get("producer"))) as (neighbours, judge, tell):
        for case in (*neighbours[:_NEIGHBOURS], failure.case):
            tell("begin")
            tell("end", [Mismatch(each.kinds, each.summary, each.detail) for each in judge(case)])
        places: list[Place] = tell("places", failure.kinds)
        return places
