"""A pool that starts workers only for the tasks whose answers it does not have."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..reuse.setting import places_of
from .environment import describe_environment
from .memory import Memory
from .messages import Done, Hello, Ready, Task
from .pool import QUIET, Pool, Progress

_REASONS_SHOWN = 3


class ReusingPool(Pool):
    def __init__(self, hello: Hello, memory: Memory, *, jobs: int, timeout_seconds: float) -> None:
        recording = replace(hello, places=places_of(hello.target, hello.options))
        super().__init__(recording, jobs=jobs, timeout_seconds=timeout_seconds)
        self._target, self._memory, self._tells = hello.target, memory, not memory.is_empty

    def ready(self) -> Ready:
        if earlier := self._memory.recall_start(self._target):
            return replace(earlier, environment=earlier.environment | describe_environment())
        self._memory.keep_start(self._target, ready := super().ready())
        return ready

    def run(self, tasks: Sequence[Task], progress: Progress = QUIET) -> list[Done]:
        recalled = [self._memory.recall(self._target, task) for task in tasks]
        if self._tells and any(task.goal == "sweep" for task in tasks):
            self._memory.say(_account(self._target.label, recalled))
        missing = [task for task, answer in zip(tasks, recalled, strict=True) if isinstance(answer, str)]
        for task, answer in zip(tasks, recalled, strict=True):
            if isinstance(answer, Done):
                progress.advance(task, answer.result)
        fresh = super().run(missing, progress)
        for task, answer in zip(missing, fresh, strict=True):
            # A full disk must not take the answers with it.
            with suppress(OSError):
                self._memory.keep(self._target, task, answer)
        answers = iter(fresh)
        return [answer if isinstance(answer, Done) else next(answers) for answer in recalled]


def _account(label: str, recalled: Sequence[Done | str]) -> str:
    reasons = Counter(each for each in recalled if isinstance(each, str))
    told = [f"running {count} because {why}" for why, count in reasons.most_common(_REASONS_SHOWN)]
    if rest := sum(count for _, count in reasons.most_common()[_REASONS_SHOWN:]):
        told.append(f"running {rest} for other changes")
    return "; ".join([f"{label}: reusing {len(recalled) - reasons.total()} of {len(recalled)} parts", *told])
