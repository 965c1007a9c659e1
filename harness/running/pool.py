"""Dealing tasks to the workers of one target."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from msgspec.structs import replace

from ...reports.model import Result
from ..checks import DECODING
from ..errors import INTERRUPTED, SeamproofError
from .messages import Alive, Done, Hello, Partial, Ready, Task
from .process import Worker, WorkerLost
from .releases import Environment, ReleaseWorker


class Progress:
    """Is told how a run gets on, and shows none of it."""

    def start(self, label: str, tasks: int) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def advance(self, task: Task, result: Result) -> None:
        pass


QUIET = Progress()


class Pool:
    """Up to `jobs` workers, each started when it is first needed. One that is lost takes only its own check with it."""

    def __init__(self, hello: Hello, *, jobs: int, timeout_seconds: float) -> None:
        self._hello, self._jobs, self._timeout = hello, jobs, timeout_seconds
        self._environment = Environment(hello.target)
        # By slot, and by whether it is in the release's environment. The `lacking` checks are known to need that.
        self._workers: dict[tuple[int, bool], Worker] = {}
        self._lacking: set[str] = set()
        self._lost: dict[object, str] = {}
        self._few_decodes = hello.options.profile == "quick" and hello.options.examples is None
        self.interrupted = False

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        for place in list(self._workers):
            self._close(*place)

    def _close(self, slot: int, in_environment: bool) -> None:
        if worker := self._workers.pop((slot, in_environment), None):
            worker.close()

    def _worker(self, slot: int, in_environment: bool = False, progress: Progress = QUIET) -> Worker:
        if (slot, in_environment) not in self._workers:
            self._workers[slot, in_environment] = (
                ReleaseWorker(self._hello, self._timeout, self._environment.python(progress.note))
                if in_environment
                else Worker(self._hello, self._timeout)
            )
        return self._workers[slot, in_environment]

    def ready(self) -> Ready:
        """Starts them all, so that the others load while the first does."""
        workers = [self._worker(slot) for slot in range(self._jobs)]
        return workers[0].ready()

    def _answer(self, slot: int, task: Task, progress: Progress) -> Done:
        """A function check runs from the wheel alone, unless its modules need the packages that they import."""
        has_one = self._environment.exists
        if has_one and task.check.whole_engine:
            # A slot's function checks come before its engines, which need the memory.
            self._close(slot, in_environment=False)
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

        def listen(message: Alive | Partial) -> None:
            if isinstance(message, Partial):
                so_far[:] = [message.result]
            elif message.note:
                progress.note(message.note)

        # The rest of a check that hung would hang too, and each part would wait out the limit.
        code = (task.check.id, task.mutant and task.mutant.id)
        reason = INTERRUPTED if self.interrupted else self._lost.get(code)
        if reason is None:
            try:
                worker = self._worker(slot, in_environment, progress)
                if self.interrupted:
                    worker.kill()
                return worker.run(task, listen)
            except SeamproofError as error:
                reason = INTERRUPTED if self.interrupted else str(error)
                if isinstance(error, WorkerLost):
                    self._lost[code] = reason
                self._close(slot, in_environment)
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

    def run(self, tasks: Sequence[Task], progress: Progress = QUIET) -> list[Done]:
        """An answer for every task, in order. After Ctrl-C, the unfinished ones are errors that say so."""
        if not self._hello.confined and any(task.mutant for task in tasks):
            # Mutants, and the unchanged code that is run after them, get workers that could never write.
            self.__exit__()
            self._hello = replace(self._hello, confined=True)
        answers = [Done(task.result("error", reason=INTERRUPTED)) for task in tasks]
        waiting = self._hands(tasks)

        def serve(slot: int) -> None:
            while True:
                try:
                    hand = waiting.pop() if slot % 2 else waiting.popleft()
                except IndexError:
                    return
                for index in hand:
                    answers[index] = self._answer(slot, tasks[index], progress)
                    if not self.interrupted:
                        progress.advance(tasks[index], answers[index].result)

        serving: list[Future[None]] = []
        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                serving += (threads.submit(serve, slot) for slot in range(self._jobs))
                wait(serving)
            except KeyboardInterrupt:
                self.interrupted = True
                for worker in list(self._workers.values()):
                    worker.kill()
        for each in serving:
            each.result()
        return answers
