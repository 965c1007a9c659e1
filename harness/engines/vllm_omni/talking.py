"""A model's talker, saying the frames of a schedule's pieces."""

from dataclasses import replace

import torch

from ...core.stream import Piece
from .talker import Ending, Moment, Step, Talker


class Talking:
    """One request. It keeps its newest row back, so that the finish can come with a row whenever it comes.

    In a `session`, every row ends a segment.
    """

    def __init__(self, talker: Talker, *, session: bool) -> None:
        self._talker, self._session = talker, session
        self._frames = torch.zeros(0, talker.codebooks, dtype=torch.long)
        self._said = 0
        self.ending = next(iter(talker.endings.values()))

    def _choose_ending(self, *, after_the_frames: bool) -> Ending:
        """Of the ways in which the talker stops, with or after its last row, the request's length picks one."""
        endings = [ending for ending in self._talker.endings.values() if ending.reason != "session"]
        fitting = [ending for ending in endings if bool(ending.steps) == after_the_frames] or endings
        return fitting[len(self._frames) % len(fitting)]

    def steps(self, piece: Piece) -> list[Step]:
        talker, steps = self._talker, []
        if talker.prefill and not len(self._frames):
            reference = self._frames if piece.reference is None else piece.reference.T.cpu() + talker.lowest_code
            steps.append(talker.prefill(reference))
        frames = self._frames = torch.cat([self._frames, piece.codes.T.cpu() + talker.lowest_code])
        if piece.last:
            self.ending = self._choose_ending(after_the_frames=not piece.codes.shape[1])
        # A delay pattern's last rows hold the beginnings of frames that are never completed.
        rows = self.ending.rows(frames, frames[-1].roll(1).expand(talker.codebooks, -1))
        for count in range(self._said + 1, len(rows) + 1 if piece.last else len(frames)):
            step = talker.say(Moment(rows[:count], self._session, piece.last and count == len(rows)))
            steps.append(replace(step, has_audio=True, ends_segment=self._session))
            self._said = count
        return [*steps, *self.ending.steps] if piece.last else steps
