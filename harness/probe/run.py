"""Carrying out a plan. However it ends, the takes so far are judged and kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...reports.model import Result
from ..errors import INTERRUPTED, describe
from .checks import COMPLETE, Level, chunk_lengths, completion
from .client import Caller
from .pace import held_back
from .plan import Plan
from .singleton import AGAIN, SECOND, SINGLETON, Reference, singletons
from .takes import Take
from .transcripts import Whisper, score, transcript_measurements

TRANSCRIPTS = "server/transcripts"


class Probe:
    """`takes` holds every request that was sent. `say` is given a line for each one that ends."""

    def __init__(self, plan: Plan, folder: Path, say: Callable[[str], None]) -> None:
        self._plan, self._folder, self._say = plan, folder, say
        self._new_caller = partial(Caller, limits=plan.limits, folder=folder, heard=self._heard)
        self._caller = self._new_caller(server=plan.server, asking=plan.asking)
        self._stopped: str | None = None
        self.takes: list[Take] = []

    def _heard(self, take: Take) -> None:
        self._say(f"{take.name}: {take.problem or f'{take.samples:,} samples'}")

    def _record(self, caller: Caller, prompts: Sequence[str], names: Sequence[str], concurrency: int) -> list[Take]:
        takes: list[Take] = []
        if not self._stopped:
            try:
                caller.record(prompts, names, concurrency, takes)
            except KeyboardInterrupt:
                self._stopped = INTERRUPTED
        self.takes += takes
        return takes

    def _level(self, caller: Caller, prefix: str, concurrency: int) -> Level:
        prompts = self._plan.levels[concurrency]
        takes = self._record(caller, prompts, [f"{prefix}-{index:03}" for index in range(len(prompts))], concurrency)
        whose = "" if caller is self._caller else "the second server: "
        unchecked = (whose + take.problem for take in takes if take.problem and not take.kind)
        self._stopped = self._stopped or next(unchecked, None)
        mode = self._plan.asking.mode
        return Level(mode=mode, concurrency=concurrency, planned=len(prompts), takes=takes, stopped=self._stopped)

    def _again(self, take: Take) -> Take | None:
        name = f"{AGAIN}-{take.name}"
        earlier = sum(each.name.startswith(name) for each in self.takes)
        repeats = self._record(self._caller, [take.prompt], [f"{name}-{earlier + 1}" if earlier else name], 1)
        if repeats and repeats[0].problem and not repeats[0].kind:
            self._stopped = repeats[0].problem
        return repeats[0] if repeats else None

    def _singletons(self, alone: Level) -> Result:
        reference = self._plan.earlier
        if self._plan.second:
            server, asking = self._plan.second
            stopped_before = self._stopped
            second = self._level(self._new_caller(server=server, asking=asking), SECOND, 1)
            if second.stopped:
                # The second server's trouble is no reason to stop asking the first.
                self._stopped = INTERRUPTED if second.stopped == INTERRUPTED else stopped_before
                return alone.result(SINGLETON, error=second.stopped)
            reference = Reference("the second server", second.takes, self._folder)
        if reference is None:
            return alone.result(SINGLETON, skip="nothing to compare with; pass --against RUN_DIR or --against URL")
        return singletons(alone, reference, self._folder, self._again)

    def _transcribe(self, level: Level, whisper: Whisper) -> str | None:
        """Returns why it could not be done."""
        if self._stopped == INTERRUPTED:
            return INTERRUPTED
        try:
            for take in level.completed:
                score(take, take.text if level.mode == "chat" else take.prompt, whisper.hear(self._folder / take.file))
                self._say(f"{take.name}: heard {take.transcript!r}")
        except KeyboardInterrupt:
            self._stopped = INTERRUPTED
            return INTERRUPTED
        except Exception as error:
            return f"Whisper failed: {describe(error)}; the takes are kept"
        return None

    def run(self, whisper: Whisper | None = None) -> list[Result]:
        results: list[Result] = []
        completions = []
        for concurrency in self._plan.levels:
            level = self._level(self._caller, f"c{concurrency}", concurrency)
            alone = level.completed if concurrency == 1 else []
            held = held_back(COMPLETE, alone, self._again, chunked=level.mode != "raw")
            level = replace(level, stopped=self._stopped)
            completions.append((level, completion(level, held)))
            results += [completions[-1][1], chunk_lengths(level, self._plan.chunking)]
            if concurrency == 1:
                try:
                    results.append(self._singletons(level))
                except KeyboardInterrupt:
                    self._stopped = INTERRUPTED
                    results.append(level.result(SINGLETON, error=INTERRUPTED))
        # Whisper comes last, so that it takes no time from a server on the same machine.
        for level, result in completions:
            if whisper and (error := self._transcribe(level, whisper)):
                results.append(level.result(TRANSCRIPTS, error=error))
            result.measurements += transcript_measurements(level.takes)
        return results
