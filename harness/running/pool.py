"""Dealing tasks to the workers of one target."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from ...reports.model import Result
from ..checks import DECODING
from ..errors import SeamproofError
from .messages import Alive, Done, Hello, Partial, Ready, Task
from .process import Worker, WorkerLost

INTERRUPTED = "the run was interrupted"


class Progress(Protocol):
    def start(self, label: str, tasks: int) -> None: ...

    def note(self, text: str) -> None: ...

    def advance(self, task: Task, result: Result) -> None: ...


class Quiet:
    def start(self, label: str, tasks: int) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def advance(self, task: Task, result: Result) -> None:
        pass


class Pool:
    """Up to `jobs` workers, each started when it is first needed. One that is lost takes only its own check with it."""

    def __init__(self, hello: Hello, *, jobs: int, timeout_seconds: float) -> None:
        self._new_worker: Callable[[], Worker] = lambda: Worker(hello, timeout_seconds, confined=self._confined)
        self._confined = False
        self._workers: list[Worker | None] = [None] * jobs
        self._lost: dict[object, str] = {}
        self._few_decodes = hello.options.profile == "quick" and hello.options.examples is None
        self.interrupted = False

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in filter(None, self._workers):
            worker.close()

    def ready(self) -> Ready:
        """Starts them all, so that the others load while the first does."""
        self._workers[:] = workers = [worker or self._new_worker() for worker in self._workers]
        return workers[0].ready()

    def _attempt(self, slot: int, task: Task, progress: Progress) -> Done:
        so_far: list[Result] = []

        def listen(message: Alive | Partial) -> None:
            if isinstance(message, Partial):
                so_far[:] = [message.result]
            elif message.note:
                progress.note(message.note)

        # The rest of a check that hung would hang too, and each part would wait out the limit.
        code = (task.check.id, task.mutant and task.mutant.id)
        reason = INTERRUPTED if self.interrupted else self._lost.get(code)
        if reason is None:
            worker = self._workers[slot] = self._workers[slot] or self._new_worker()
            try:
                if self.interrupted:
                    worker.kill()
                return worker.run(task, listen)
            except SeamproofError as error:
                reason = INTERRUPTED if self.interrupted else str(error)
                if isinstance(error, WorkerLost):
                    self._lost[code] = reason
                self._workers[slot] = None
                worker.close()
        return Done(replace(so_far[0], reason=reason) if so_far else task.result("error", reason=reason))

    def _hands(self, tasks: Sequence[Task]) -> deque[list[int]]:
        """Indices of tasks that go to one worker together.

        Real decoders take longest and load slowly, so the first worker starts on them and the others end on them.
        Where loading takes longer than the cases do, a check's decoder is loaded by one worker only.
        """
        hands: dict[object, list[int]] = {}
        for index, task in sorted(enumerate(tasks), key=lambda pair: pair[1].method not in DECODING):
            together = self._few_decodes and task.method in DECODING and not task.mutant
            hands.setdefault(task.check.id if together else index, []).append(index)
        return deque(hands.values())

    def run(self, tasks: Sequence[Task], progress: Progress) -> list[Done]:
        """An answer for every task, in order. After Ctrl-C, the unfinished ones are errors that say so."""
        if not self._confined and any(task.mutant for task in tasks):
            # Mutants, and the unchanged code that is run after them, get workers that could never write.
            self.__exit__()
            self._workers, self._confined = [None] * len(self._workers), True
        answers = [Done(task.result("error", reason=INTERRUPTED)) for task in tasks]
        waiting = self._hands(tasks)
        failures: list[BaseException] = []

        def serve(slot: int, finished: threading.Event) -> None:
            try:
                while True:
                    try:
                        hand = waiting.pop() if slot % 2 else waiting.popleft()
                    except IndexError:
                        return
                    for index in hand:
                        answers[index] = self._attempt(slot, tasks[index], progress)
                        if not self.interrupted:
                            progress.advance(tasks[index], answers[index].result)
            except BaseException as error:
                failures.append(error)
            finally:
                finished.set()

        events = [threading.Event() for _ in self._workers]
        for slot, event in enumerate(events):
            threading.Thread(target=serve, args=(slot, event), daemon=True).start()
        while not all(event.is_set() for event in events):
            try:
                for event in events:
                    event.wait()
            except KeyboardInterrupt:
                self.interrupted = True
                for worker in filter(None, self._workers):
                    worker.kill()
        if failures:
            raise failures[0]
        return answers
