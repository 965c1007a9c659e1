"""Time, for a process whose threads seamproof steps. It passes only in ticks, so no verdict rests on a sleep.

A thread that waits with a time limit is woken by what it waits for, or by the tick that reaches its limit. The
process is idle when the kernel has every thread asleep, which is as true on a busy machine as on a quiet one.
"""

import os
import resource
import select
import selectors
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

# Longer than the intervals at which the engine polls.
TICK_SECONDS = 1 / 64
_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 2e-5, 1e-3

_select, _poll = select.select, selectors.DefaultSelector.select


def _switches(who: int) -> int:
    usage = resource.getrusage(who)
    return usage.ru_nvcsw + usage.ru_nivcsw


def _switches_of_others() -> int:
    while True:
        own, everyone = _switches(resource.RUSAGE_THREAD), _switches(resource.RUSAGE_SELF)
        if own == _switches(resource.RUSAGE_THREAD):
            return everyone - own


@cache
def _state_file(thread: str) -> int:
    return os.open(f"/proc/self/task/{thread}/stat", os.O_RDONLY)


def _is_awake(thread: str) -> bool:
    try:
        return os.pread(_state_file(thread), 64, 0).rpartition(b") ")[2][:1] != b"S"
    except (FileNotFoundError, ProcessLookupError):
        return False


def settle() -> None:
    """Return once no other thread can do anything: none was found awake, and none fell asleep while we looked.

    Sending on a socket or releasing a lock wakes the other side at once, so work that is under way always has a
    thread awake. So has a thread that wants the interpreter's lock, since each read here lets go of that.
    """
    own = str(threading.get_native_id())
    while True:
        before = _switches_of_others()
        awake = next((each for each in os.listdir("/proc/self/task") if each != own and _is_awake(each)), None)
        if awake is None and _switches_of_others() == before:
            return
        looks = 0
        while awake and _is_awake(awake):
            # Looking takes the processor from the thread that is waited for, so a long turn is looked at less often.
            looks += 1
            _select([], [], [], min(looks * _LOOK_SECONDS, _LONGEST_LOOK_SECONDS)) if looks > 2 else os.sched_yield()


@contextmanager
def on_one_processor() -> Iterator[None]:
    """Threads take turns, and waking one on another processor costs more than most turns do.

    This thread is free again afterwards, so the kernel chooses anew each time.
    """
    allowed = os.sched_getaffinity(0)
    current = int(Path("/proc/thread-self/stat").read_bytes().rpartition(b") ")[2].split()[36])
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {current})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Clock:
    """Threads that wake while it is `holding` wait for the hold to end, so that one thread works at a time."""

    def __init__(self) -> None:
        self.on_waking: Callable[[], None] = lambda: None
        self._elapsed = 0.0
        self._alarms: dict[Callable[[], None], float] = {}
        # A thread that something else has just woken must not close its alarm while that rings.
        self._ringing = threading.Lock()
        self._hold: tuple[Callable[[threading.Thread], bool], Any] | None = None

    def tick(self, seconds: float = TICK_SECONDS) -> None:
        self._elapsed += seconds
        for wake, due in list(self._alarms.items()):
            with self._ringing:
                if due <= self._elapsed and self._alarms.pop(wake, None) is not None:
                    wake()
        settle()

    def hold(self, but: threading.Thread | None) -> None:
        gate = self._hold[1] if self._hold else threading.Lock()
        gate.acquire(blocking=False)
        self._hold = (lambda thread: thread is not but), gate

    def release(self, but: threading.Thread | None = None) -> None:
        if hold := self._hold:
            (gate := threading.Lock()).acquire()
            self._hold = ((lambda thread: thread is but), gate) if but else None
            hold[1].release()
        settle()

    @contextmanager
    def _waiting(self, seconds: float | None, wake: Callable[[], None]) -> Iterator[None]:
        if seconds is not None:
            self._alarms[wake] = self._elapsed + seconds
        try:
            yield
        finally:
            with self._ringing:
                self._alarms.pop(wake, None)
            while (hold := self._hold) and hold[0](threading.current_thread()):
                with hold[1]:
                    pass
            self.on_waking()

    def _wait(self, condition: Any, timeout: float | None = None) -> bool:
        """`Condition.wait`, under every event, queue and future. A waiter that is still listed was not notified."""
        if timeout is not None and timeout <= 0:
            return False
        (waiter := threading.Lock()).acquire()
        condition._waiters.append(waiter)
        state, expired = condition._release_save(), []

        def expire() -> None:
            with suppress(ValueError):
                condition._waiters.remove(waiter)
                expired.append(True)
                waiter.release()

        try:
            with self._waiting(timeout, expire):
                waiter.acquire()
        finally:
            condition._acquire_restore(state)
        return not expired

    def _select(self, readers: Any, writers: Any, errors: Any, timeout: float | None = None) -> Any:
        if timeout is not None and timeout <= 0:
            return _select(readers, writers, errors, 0)
        alarm = os.eventfd(0)
        try:
            with self._waiting(timeout, lambda: os.eventfd_write(alarm, 1)):
                _select([*readers, alarm], writers, errors)
        finally:
            os.close(alarm)
        return _select(readers, writers, errors, 0)

    def take_over(self) -> None:
        """For the rest of the process. Waits that have begun end by the real time, once."""

        def poll(selector: Any, timeout: float | None = None) -> Any:
            self._select([selector], [], [], timeout)
            return _poll(selector, 0)

        def stopped(read: Callable[[], float]) -> Callable[[], float]:
            # It creeps, for the loops that spin until it has passed a deadline.
            start, reads = read(), count()
            return lambda: start + self._elapsed + 1e-9 * next(reads)

        clocks = {name: stopped(getattr(time, name)) for name in ("time", "monotonic", "perf_counter")}
        vars(time).update(clocks, sleep=lambda seconds: self._select([], [], [], seconds) and None)
        vars(select).update(select=self._select)
        selectors.DefaultSelector.select = poll  # type: ignore[method-assign, assignment]
        threading.Condition.wait = lambda lock, timeout=None: self._wait(lock, timeout)  # type: ignore[method-assign, assignment]
