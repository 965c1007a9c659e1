"""What the target did in one case: the statements that ran, what each used, and what each did to samples or codes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from threading import get_ident
from types import FrameType
from typing import Any

from ...oracles.mismatch import Mismatch
from ..editing.following import Listener, following
from .effects import Effect, Operations
from .statements import Function, Name, Statement, TargetCode

# Work is counted in calls of Python functions. An operation costs about this many, and one is worth this many elements.
_OPERATION_CALLS, _CALL_ELEMENTS = 8, 1000
# A sign of life is given after this much work.
_SIGN_WORK = 20_000

Look = Callable[[Statement, FrameType], None]
"""Called just before each statement runs."""

NO_RETURN = Effect("ends the function with no {} returned", "value", 4.0)

Event = Effect | Statement | None
"""An effect that a statement had, or the statement that ran next in its frame. None is that it ran at all."""


@dataclass
class Record:
    """`events` is in the order in which the statements last ran, and `sources` holds those whose values each used.

    `entries` are the functions that seamproof called, with the number of statements that ran under each. `errors` holds
    each exception's type, with its traceback from the innermost frame. `work` stands for the time
    that the case takes, and is the same on every machine. A case that was stopped for too much of it is not `whole`.
    """

    mismatches: Sequence[Mismatch] = ()
    events: dict[Statement, dict[Event, None]] = field(default_factory=dict)
    sources: defaultdict[Statement, dict[Statement, None]] = field(default_factory=lambda: defaultdict(dict))
    entries: dict[Function, int] = field(default_factory=dict)
    errors: list[tuple[str, list[Statement]]] = field(default_factory=list)
    whole_numbers: set[Statement] = field(default_factory=set)
    work: int = 0
    whole: bool = True

    def shows(self, kinds: Sequence[str]) -> Mismatch | None:
        return next((each for each in self.mismatches if each.kinds == kinds), None)

    @property
    def cost(self) -> float:
        """`work`, rounded so that a cache which is warm in one worker and cold in another makes no difference."""
        return float(2 ** (round(2 * math.log2(self.work + 1)) / 2))


class _TooLong(BaseException):
    """Not an Exception, so that the target's own handlers do not swallow it."""


@dataclass
class _Call:
    frame: FrameType
    function: Function
    statement: Statement | None = None
    raising: bool = False


class Recorder:
    """Of one case, which is stopped after `limit` work. With `look`, tensor operations are not followed."""

    def __init__(self, code: TargetCode, limit: float, alive: Callable[[], None], look: Look | None) -> None:
        self.record, self._code, self._limit, self._alive, self._look = Record(), code, limit, alive, look
        self._next_sign = _SIGN_WORK
        self._stacks: dict[int, list[_Call]] = {}
        self._writers: dict[Name, dict[Statement, None]] = {}
        self._error: tuple[BaseException, list[Statement]] | None = None

    def follow(self, judge: Callable[[Any], Sequence[Mismatch]], case: Any) -> Record:
        with suppress(_TooLong), nullcontext() if self._look else Operations(self.note), following(self.listener_for):
            self.record.mismatches = judge(case)
        return self.record

    @property
    def _stack(self) -> list[_Call]:
        """A generator that serves a request waits for its turn on a thread, in the middle of its calls."""
        return self._stacks.setdefault(get_ident(), [])

    def _spend(self, work: int) -> None:
        self.record.work += work
        if self.record.work > self._limit:
            self.record.whole = False
            raise _TooLong
        if self.record.work > self._next_sign:
            self._next_sign = self.record.work + _SIGN_WORK
            self._alive()

    def listener_for(self, frame: FrameType) -> Listener | None:
        code = frame.f_code
        self.record.work += 1
        if (function := self._code.function_of(code)) is None:
            return None
        function.scope = frame.f_globals
        if self._stack and (caller := self._stack[-1].statement):
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                self._writers[function, name] = {} if name in ("self", "cls") else {caller: None}
        else:
            self.record.entries.setdefault(function, 0)
        self._stack.append(_Call(frame, function))
        return self._listen

    def _listen(self, frame: FrameType, event: str, argument: Any) -> None:
        call = self._stack[-1]
        if event == "line":
            statement = call.function.statements.get(frame.f_lineno)
            if statement and statement is not call.statement:
                self._begin(call, statement)
                if self._look:
                    self._look(statement, frame)
        elif event == "exception" and call.statement:
            call.raising = True
            self._raising(argument[1], call.statement)
        elif event == "return":
            self._stack.pop()
            if call.statement and type(argument) is int:
                self.record.whole_numbers.add(call.statement)
            elif call.statement and call.function.promises_a_value and not call.statement.leaves and not call.raising:
                self.record.events[call.statement][NO_RETURN] = None
            caller = self._stack[-1].statement if self._stack else None
            if caller and call.statement:
                self.record.sources[caller][call.statement] = None

    def _begin(self, call: _Call, statement: Statement) -> None:
        record, writers = self.record, self._writers
        if call.statement:
            record.events[call.statement][statement] = None
            if len(names := call.statement.writes) == 1 and type(call.frame.f_locals.get(names[0][1])) is int:
                record.whole_numbers.add(call.statement)
        call.statement = statement
        self._spend(1)
        record.entries[self._stack[0].function] = record.entries.get(self._stack[0].function, 0) + 1
        record.events[statement] = record.events.pop(statement, {None: None})
        sources = record.sources[statement]
        for name in statement.reads:
            sources.update(writers.get(name, ()))
        for name in statement.writes:
            writers[name] = {statement: None}
        for name in statement.changes:
            writers.setdefault(name, {})[statement] = None

    def _raising(self, error: BaseException, statement: Statement) -> None:
        if self._error is None or self._error[0] is not error:
            self._error = error, []
            self.record.errors.append((type(error).__name__, self._error[1]))
        self._error[1].append(statement)

    def note(self, caller: FrameType, effects: Iterator[Effect], size: int) -> None:
        self._spend(_OPERATION_CALLS + size // _CALL_ELEMENTS)
        if not self._stack or (statement := self._stack[-1].statement) is None:
            return
        if caller.f_code.co_filename == self._stack[-1].frame.f_code.co_filename:
            self.record.events[statement].update(dict.fromkeys(effects))
