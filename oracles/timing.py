"""When a request's audio came, counted in the frames and pieces that it had been given."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from .mismatch import Mismatch, count
from .schedule import Schedule, Turn
from .transcript import Transcript

# No engine that streams gathers more frames than this for one chunk.
ENOUGH_FRAMES = 200
# An engine may take a few steps to get through what it has been given.
ENOUGH_PIECES = 8


class TimedTurn(NamedTuple):
    step: int
    turn: Turn


def given(schedule: Schedule) -> dict[int, list[TimedTurn]]:
    """Each request's turns."""
    turns = defaultdict(list)
    for number, step in enumerate(schedule.steps()):
        for turn in step.turns:
            turns[turn.request].append(TimedTurn(number, turn))
    return turns


def first_sound(transcript: Transcript, request: int, turns: list[TimedTurn]) -> int:
    """How many of the request's turns passed before one brought audio."""
    chunks = transcript.chunks[request]
    return bisect_left([each.step for each in turns], chunks[0].step) if chunks else len(turns)


def held_back(transcript: Transcript, enough_frames: int) -> Mismatch | None:
    """A request that went on being given frames, and got nothing for them until later. Chunks may grow, as by doubling.

    Audio that never comes is lost, and not late.
    """
    for request, turns in given(transcript.schedule).items():
        steps = [each.step for each in turns]
        sounding = {bisect_left(steps, chunk.step) for chunk in transcript.chunks[request]}
        since, pieces = 0, 0
        for number, (_, turn) in enumerate(turns[: max(sounding, default=0)]):
            since, pieces = (turn.stop, 0) if number in sounding or turn.last else (since, pieces + 1)
            if turn.stop - since >= max(1, enough_frames, 2 * since) and pieces >= min(ENOUGH_PIECES, enough_frames):
                audio = f"no audio since frame {since:,}" if since else "no audio"
                summary = (
                    f"it had been given {count(turn.stop, 'frame')} in {count(number + 1, 'piece')}, and had {audio}: "
                    "the engine holds audio back, and does not stream"
                )
                return Mismatch(("late",), summary, transcript.schedule.heading(request), (request, since))
    return None
