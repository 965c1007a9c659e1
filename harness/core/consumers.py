"""One generator, which serves one request, held between its turns.

A plain generator waits for its next chunk inside its own frame, so it needs a thread. Async ones share an event loop.
Only the one whose turn it is runs, unless it hands its chunks to a thread or a task of its own.
"""

import asyncio
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack, _push_mode
from torch.utils import _python_dispatch as dispatch

from ..errors import SeamproofError

_LOOK_SECONDS = 0.5
# A process that uses less of a processor than this is only waiting.
_IDLE_SHARE = 0.2


class Stalled(SeamproofError):
    """A generator waits, and nothing works towards what it waits for."""


class Consumer(ABC):
    """It is also the iterator of chunks that its generator is given. What that yields gathers in `yielded`.

    With `parks`, a turn ends at each yield, and otherwise only when a chunk is wanted that has not come.
    """

    def __init__(self, *, parks: bool, patience_seconds: float) -> None:
        self.yielded: deque[object] = deque()
        self.parked = self.done = False
        self._parks, self._patience_seconds = parks, patience_seconds
        self._chunks: deque[torch.Tensor] = deque()
        self._wanting = self._finished = self._closed = False
        self._error: BaseException | None = None

    @abstractmethod
    def _run(self, change: Callable[[], None], until: Callable[[], bool]) -> bool:
        """Make the change, and let the generator run for a moment at most. Says whether the condition came to hold."""

    @abstractmethod
    def _helper_error(self) -> BaseException | None:
        """What ended a thread or a task that works for the generator."""

    def _can_take(self) -> bool:
        return bool(self._chunks) or self._finished or self._closed

    def _at_rest(self) -> bool:
        return self.done or self.parked or (self._wanting and not self._can_take())

    def _advance(self, change: Callable[[], None], until: Callable[[], bool]) -> None:
        idle_seconds, worked = 0.0, time.process_time()
        while not self._run(change, until):
            change, before, worked = (lambda: None), worked, time.process_time()
            idle_seconds = idle_seconds + _LOOK_SECONDS if worked - before < _IDLE_SHARE * _LOOK_SECONDS else 0
            if idle_seconds and (error := self._helper_error()):
                raise error
            if idle_seconds >= self._patience_seconds and not any_other_thread_runs():
                raise Stalled(
                    f"the generator waited for {idle_seconds:g} s, and nothing ran meanwhile; look for a deadlock"
                )
        error, self._error = self._error, None
        if error:
            raise error

    def give(self, chunk: torch.Tensor, *, last: bool) -> None:
        def change() -> None:
            self._chunks.extend([chunk] if chunk.shape[-1] else [])
            self._finished = last

        self._advance(change, self._at_rest)

    def resume(self) -> None:
        self._advance(lambda: setattr(self, "parked", False), self._at_rest)

    def close(self) -> None:
        self._advance(lambda: setattr(self, "_closed", True), lambda: self.done)


def any_other_thread_runs() -> bool:
    """On a crowded machine, a thread can have work to do and get little of a processor."""
    for thread in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as stat:
            if stat.read().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                return True
    return False


def _as_on_this_thread() -> Callable[[ExitStack], None]:
    """torch keeps its modes for each thread, as Python does its tracer."""
    inference, grad, tracer = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), sys.gettrace()
    operations, functions = dispatch._get_current_dispatch_mode_stack(), _get_current_function_mode_stack()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def enter(stack: ExitStack) -> None:
        stack.enter_context(torch.inference_mode(inference))
        stack.enter_context(torch.set_grad_enabled(grad))
        if gpu is not None:
            torch.cuda.set_device(gpu)
        for operation in operations:
            dispatch._push_mode(operation)
            stack.callback(dispatch._pop_mode)
        for function in functions:
            _push_mode(function)
            stack.callback(torch.overrides._pop_mode)
        sys.settrace(tracer)
        stack.callback(sys.settrace, None)

    return enter


@contextmanager
def thread_errors() -> Iterator[list[BaseException]]:
    """Gathers the exceptions that end threads."""
    errors: list[BaseException] = []
    before, threading.excepthook = threading.excepthook, lambda ended: errors.extend(filter(None, [ended.exc_value]))
    try:
        yield errors
    finally:
        threading.excepthook = before


class PlainConsumer(Consumer):
    def __init__(self, start: Callable[[Any], Any], errors: list[BaseException], **options: Any) -> None:
        super().__init__(**options)
        self._errors, self._changed = errors, threading.Condition()
        self._thread = threading.Thread(target=self._serve, args=(start, _as_on_this_thread()), daemon=True)

    def __iter__(self) -> "PlainConsumer":
        return self

    def __next__(self) -> torch.Tensor:
        own = threading.current_thread() is self._thread
        with self._changed:
            self._parks, self._wanting = self._parks and own, True
            if not self._can_take():
                self._changed.notify_all()
                self._changed.wait_for(self._can_take)
            self._wanting = False
            if self._closed and own:
                raise GeneratorExit
            if self._closed or not self._chunks:
                raise StopIteration
            return self._chunks.popleft()

    def _hand_over(self, audio: object) -> None:
        with self._changed:
            self.yielded.append(audio)
            self.parked = self._parks and not self._closed
            if self.parked:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or not self.parked)

    def _serve(self, start: Callable[[Any], Any], enter: Callable[[ExitStack], None]) -> None:
        try:
            with ExitStack() as stack, suppress(GeneratorExit):
                enter(stack)
                generator = start(self)
                stack.callback(getattr(generator, "close", lambda: None))
                for audio in generator:
                    self._hand_over(audio)
                    if self._closed:
                        break
        except BaseException as error:
            self._error = error
        with self._changed:
            self.done, self.parked = True, False
            self._changed.notify_all()

    def _run(self, change: Callable[[], None], until: Callable[[], bool]) -> bool:
        with self._changed:
            change()
            if self._thread.ident is None:
                self._thread.start()
            self._changed.notify_all()
            return self._changed.wait_for(until, _LOOK_SECONDS)

    def _helper_error(self) -> BaseException | None:
        return self._errors[0] if self._errors else None


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """An engine's locks and queues belong to the first loop that uses them, so a process keeps one."""
    return asyncio.new_event_loop()


class AsyncConsumer(Consumer):
    def __init__(self, start: Callable[[Any], Any], errors: list[BaseException], **options: Any) -> None:
        super().__init__(**options)
        self._errors, self._changed, self._loop = errors, asyncio.Event(), _loop_of(os.getpid())
        self._task = self._taker = self._loop.create_task(self._serve(start))

    def __iter__(self) -> Iterator[torch.Tensor]:
        raise SeamproofError("an async generator is given its chunks as an async iterator; take them with `async for`")

    def __aiter__(self) -> "AsyncConsumer":
        return self

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _wait_for(self, condition: Callable[[], bool]) -> None:
        self._notify()
        while not condition():
            await self._changed.wait()

    async def __anext__(self) -> torch.Tensor:
        self._taker = asyncio.current_task() or self._task
        self._parks, self._wanting = self._parks and self._taker is self._task, True
        try:
            await self._wait_for(self._can_take)
        finally:
            self._wanting = False
        if self._closed or not self._chunks:
            raise StopAsyncIteration
        return self._chunks.popleft()

    async def _serve(self, start: Callable[[Any], Any]) -> None:
        try:
            generator = start(self)
            try:
                async for audio in generator:
                    self.yielded.append(audio)
                    self.parked = self._parks
                    await self._wait_for(lambda: self._closed or not self.parked)
                    if self._closed:
                        break
            finally:
                if hasattr(generator, "aclose"):
                    await generator.aclose()
        except BaseException as error:
            self._error = None if self._closed and isinstance(error, asyncio.CancelledError) else error
        self.done, self.parked = True, False
        self._notify()

    def close(self) -> None:
        """One that is not at a yield is cancelled, as a server cancels the task of a client that has gone."""
        self._closed = True
        if not self.parked:
            self._task.cancel()
        super().close()

    def _run(self, change: Callable[[], None], until: Callable[[], bool]) -> bool:
        async def turn() -> None:
            change()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._wait_for(until)

        self._loop.run_until_complete(turn())
        return until()

    def _helper_error(self) -> BaseException | None:
        failed = self._taker.done() and not self._taker.cancelled() and self._taker.exception()
        return failed or (self._errors[0] if self._errors else None)
