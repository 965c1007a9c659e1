"""A stream is owed audio before its end, and on a used, idle engine no later than on a fresh one."""

import time
from collections.abc import Container, Iterator
from dataclasses import replace

from ...oracles.mismatch import Mismatch, count
from ...oracles.schedule import Request, Schedule
from ...oracles.timing import ENOUGH_FRAMES, TimedTurn, first_sound, given, held_back
from ...oracles.transcript import Transcript
from .consumers import any_other_thread_runs
from .player import Player

# What an engine that works between its steps is given to catch up in: for a long request, and for each of a few steps.
_WAIT_SECONDS, _STEP_SECONDS = 2.0, 0.05
# Threads can put a chunk off by fewer pieces than this, however long they are waited for.
_JITTER_PIECES = 4
# A thread that is still at work gets up to this many times as long.
_LONGEST_WAIT = 20


class Promptness:
    """Audio that seems late may only be on its way, on another thread. So the case is played again, slowly.

    Once that has shown a fault which does not come from the pace, no more time is spent on waiting.
    """

    def __init__(self, player: Player) -> None:
        self._player, self._subject = player, player.subject
        self._enough_frames = min(ENOUGH_FRAMES, self._subject.domain.max_frames - 1)
        self._confirmed: set[str] = set()
        self._streams = False

    def _slowly(self, schedule: Schedule, steps: Container[int], seconds: float, last_step: int | None) -> Transcript:
        def wait(number: int) -> None:
            for _ in range(_LONGEST_WAIT * (number in steps)):
                time.sleep(seconds)
                if not any_other_thread_runs():
                    break

        return self._player.play(schedule, after_step=wait, last_step=last_step)

    def _held(self, transcript: Transcript) -> Mismatch | None:
        if (found := held_back(transcript, self._enough_frames)) and "held" not in self._confirmed:
            steps = range(len(transcript.schedule.steps()))
            again = self._slowly(transcript.schedule, steps, _WAIT_SECONDS / len(steps), None)
            if found := held_back(again, self._enough_frames) if again.played_out else None:
                self._confirmed.add("held")
        return found

    def _later_than_fresh(self, transcript: Transcript, request: int, turns: list[TimedTurn]) -> Mismatch | None:
        schedule = transcript.schedule
        if not (used := min(first_sound(transcript, request, turns), len(turns) - turns[-1].turn.last)):
            return None
        alone = replace(schedule.only(request), reuses_ids=False)
        own = given(alone)[0]
        if (fresh := first_sound(self._player.play(alone, last_step=used - 1), 0, own)) >= used:
            return None
        if self._subject.paces and used - fresh < _JITTER_PIECES:
            # Its stages step apart, and one may spend a step on the request that has just left.
            return None
        if "later" not in self._confirmed:
            steps = range(turns[0].step - 1, turns[-1].step + 1)
            slow_used = first_sound(self._slowly(schedule, steps, _STEP_SECONDS, steps[-1]), request, turns)
            slow_fresh = first_sound(self._slowly(alone, range(used), _STEP_SECONDS, used - 1), 0, own)
            slow_used = min(slow_used, len(turns) - turns[-1].turn.last)
            if (slow_used, slow_fresh) == (used, fresh):
                self._confirmed.add("later")
            elif slow_used - slow_fresh < _JITTER_PIECES:
                return None
        summary = (
            f"a fresh engine gives it audio after {count(own[fresh].turn.stop, 'frame')}; once other requests have "
            f"come and gone, it has none after {turns[used - 1].turn.stop:,}"
        )
        return Mismatch(("late", "state-left"), summary, schedule.heading(request), (request, fresh, used))

    def judge(self, transcript: Transcript, *, only_held: bool) -> list[Mismatch]:
        """Other settings than the shipped ones may ask for any chunk size. Lost audio makes a first sound late too."""
        schedule = transcript.schedule
        if self._subject.whole_utterances or schedule.settings:
            return []
        turns = given(schedule)
        self._streams |= any(first_sound(transcript, n, own) < len(own) - 1 for n, own in turns.items())
        if found := self._held(transcript):
            return [found]
        if only_held or schedule.slots > 1 or not (heirs := list(turns)[1:]):
            return []
        heir = max(reversed(heirs), key=lambda request: len(turns[request]))
        return list(filter(None, [self._later_than_fresh(transcript, heir, turns[heir])]))

    def schedules(self) -> Iterator[Schedule]:
        """A costly engine's other schedules may all be too short to show that it holds its audio."""
        if not (self._streams or self._subject.whole_utterances or self._confirmed):
            yield Schedule((Request((1,) * (self._enough_frames + 1)),))
