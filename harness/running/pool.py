"""Dealing tasks to the workers of one target."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from ...reports.model import Result
from ..checks import DECODING
from ..errors import INTERRUPTED, SeamproofError
from .messages import Alive, Done, Hello, Partial, Ready, Task
from .process import Worker, WorkerLost
from .releases import Environment, ReleaseWorker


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
        self._new_worker: Callable[[], Worker] = lambda: Worker(self._hello, timeout_seconds)
        self._hello, self._timeout, self._environment = hello, timeout_seconds, Environment(hello)
        self._workers: list[Worker | None] = [None] * jobs
        # Each slot may have a second worker, in the release's environment, and these checks are known to need it.
        self._release_workers: list[Worker | None] = [None] * jobs
        self._lacking: set[str] = set()
        self._lost: dict[object, str] = {}
        self._few_decodes = hello.options.profile == "quick" and hello.options.examples is None
        self.interrupted = False

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in filter(None, [*self._workers, *self._release_workers]):
            worker.close()

    def ready(self) -> Ready:
        """Starts them all, so that the others load while the first does."""
        self._workers[:] = workers = [worker or self._new_worker() for worker in self._workers]
        return workers[0].ready()

    def _answer(self, slot: int, task: Task, progress: Progress) -> Done:
        """A function check runs from the wheel alone, unless its modules need the packages that they import."""
        target = self._hello.target
        has_one = target.engine == "vllm-omni" and target.kind != "reference"
        if has_one and task.check.whole_engine and (idle := self._workers[slot]):
            # A slot's function checks come before its engines, which need the memory.
            self._workers[slot] = None
            idle.close()
        if has_one and (task.check.whole_engine or task.check.id in self._lacking):
            return self._attempt(slot, task, progress, in_environment=True)
        done = self._attempt(slot, task, progress)
        if done.lacks_packages and has_one and self._hello.options.imports == "auto":
            with suppress(SeamproofError):
                self._environment.python(progress.note)
                self._lacking.add(task.check.id)
                again = self._attempt(slot, task, progress, in_environment=True)
                return replace(again, needs=again.needs and again.needs + (done.needs or []))
        return done

    def _attempt(self, slot: int, task: Task, progress: Progress, *, in_environment: bool = False) -> Done:
        so_far: list[Result] = []
        workers = self._release_workers if in_environment else self._workers

        def listen(message: Alive | Partial) -> None:
            if isinstance(message, Partial):
                so_far[:] = [message.result]
            elif message.note:
                progress.note(message.note)

        # The rest of a check that hung would hang too, and each part would wait out the limit.
        code = (task.check.id, task.mutant and task.mutant.id)
        reason = INTERRUPTED if self.interrupted else self._lost.get(code)
        if reason is None:
            worker = workers[slot]
            try:
                if worker is None and in_environment:
                    worker = ReleaseWorker(self._hello, self._timeout, self._environment.python(progress.note))
                worker = workers[slot] = worker or self._new_worker()
                if self.interrupted:
                    worker.kill()
                return worker.run(task, listen)
            except SeamproofError as error:
                reason = INTERRUPTED if self.interrupted else str(error)
                if isinstance(error, WorkerLost):
                    self._lost[code] = reason
                workers[slot] = None
                if worker:
                    worker.close()
        return Done(replace(so_far[0], reason=reason) if so_far else task.result("error", reason=reason))

    def _hands(self, tasks: Sequence[Task]) -> deque[list[int]]:
        """Indices of tasks that go to one worker together.

        Real decoders take longest and load slowly, so the first worker starts on them and the others end on them.
        Where loading takes longer than the cases do, only one worker loads a check's decoder or a model's engine.
        """
        hands: dict[object, list[int]] = {}
        for index, task in sorted(enumerate(tasks), key=lambda pair: pair[1].method not in DECODING):
            together = self._few_decodes and task.method in DECODING and not task.mutant
            owner = task.check.model if task.check.whole_engine else task.check.id
            hands.setdefault(owner if together else index, []).append(index)
        return deque(hands.values())

    def run(self, tasks: Sequence[Task], progress: Progress) -> list[Done]:
        """An answer for every task, in order. After Ctrl-C, the unfinished ones are errors that say so."""
        if not self._hello.confined and any(task.mutant for task in tasks):
            # Mutants, and the unchanged code that is run after them, get workers that could never write.
            self.__exit__()
            self._workers, self._hello = [None] * len(self._workers), replace(self._hello, confined=True)
            self._release_workers = [None] * len(self._workers)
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
                        answers[index] = self._answer(slot, tasks[index], progress)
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
                for worker in filter(None, [*self._workers, *self._release_workers]):
                    worker.kill()
        if failures:
            raise failures[0]
        return answers
