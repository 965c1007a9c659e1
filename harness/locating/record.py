"""What the target did in one case: the statements that ran, what each used, and what each did to samples or codes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from ...oracles.mismatch import Mismatch
from .effects import Effect, Operations
from .following import Listener, following
from .statements import Function, Name, Statement, TargetCode

# Work is counted in lines of Python. An operation costs about this many, and so do this many of its result's elements.
_OPERATION_LINES, _LINE_ELEMENTS = 30, 200

Event = Effect | Statement | None
"""An effect that a statement had, or the statement that ran next in its frame. None is that it ran at all."""


@dataclass
class Record:
    """`events` is in the order in which the statements last ran, and `sources` holds those whose values each used.

    `entries` are the functions that seamproof called, with the number of statements that ran under each. `errors` holds
    each exception's type, with its traceback from the innermost frame. `work` stands for the time
    that the case takes, and is the same on every machine.
    """

    mismatches: Sequence[Mismatch] = ()
    events: dict[Statement, dict[Event, None]] = field(default_factory=dict)
    sources: defaultdict[Statement, dict[Statement, None]] = field(default_factory=lambda: defaultdict(dict))
    entries: dict[Function, int] = field(default_factory=dict)
    errors: list[tuple[str, list[Statement]]] = field(default_factory=list)
    work: int = 0


@dataclass
class _Call:
    frame: FrameType
    function: Function
    statement: Statement | None = None


class _Recorder:
    def __init__(self, code: TargetCode) -> None:
        self.record, self._code = Record(), code
        self._functions: dict[CodeType, Function | None] = {}
        self._stack: list[_Call] = []
        self._writers: dict[Name, dict[Statement, None]] = {}
        self._error: tuple[BaseException, list[Statement]] | None = None

    def listener_for(self, frame: FrameType) -> Listener | None:
        code = frame.f_code
        if code not in self._functions:
            # A comprehension or a lambda is a part of the statement that holds it.
            self._functions[code] = None if code.co_name.startswith("<") else self._code.function_of(code)
        if (function := self._functions[code]) is None:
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
        elif event == "exception" and call.statement:
            self._raising(argument[1], call.statement)
        elif event == "return":
            self._stack.pop()
            caller = self._stack[-1].statement if self._stack else None
            if caller and call.statement:
                self.record.sources[caller][call.statement] = None

    def _begin(self, call: _Call, statement: Statement) -> None:
        record, writers = self.record, self._writers
        if call.statement:
            record.events[call.statement][statement] = None
        call.statement = statement
        record.work += 1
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
        if not self._stack or (statement := self._stack[-1].statement) is None:
            return
        self.record.work += _OPERATION_LINES + size // _LINE_ELEMENTS
        if caller.f_code.co_filename == self._stack[-1].frame.f_code.co_filename:
            self.record.events[statement].update(dict.fromkeys(effects))


def record(code: TargetCode, judge: Callable[[], Sequence[Mismatch]]) -> Record:
    recorder = _Recorder(code)
    with Operations(recorder.note), following(recorder.listener_for):
        recorder.record.mismatches = judge()
    return recorder.record
