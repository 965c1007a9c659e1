"""What a stream is owed when its author promises some context, and the engine chooses its windows and its chunks."""

from collections.abc import Iterable
from itertools import product

import torch

from ...oracles.envelope import Envelope, as_floats, rms
from ...oracles.transcript import Transcript
from .windows import Windows

# How many frames more than its promise a window is looked for with, on each side.
_SPARE_FRAMES = 32
# In a window this short both sides err in the same samples, so every pair is tried.
_NEAR_FRAMES = 6

Window = tuple[int, int]
"""Its first frame, and the one after its last."""


class OwnWindows(Windows):
    """Each frame is owed its samples from some window with the promised context on both sides of it.

    So a chunk may join several windows or be a part of one. Usually it is one window, which is tried first.
    """

    def owed(self, transcript: Transcript, index: int, one_shot: Envelope) -> torch.Tensor:
        request, hop = transcript.schedule.requests[index], self._truth.hop_samples
        by_chunks = super().owed(transcript, index, one_shot)
        expected, got = by_chunks.clone(), transcript.audio(index)[: len(by_chunks)]
        frames = sum(request.pieces)
        trim, (left, right) = frames * hop - len(expected), self.promise(transcript.schedule.settings, 0)
        if request.ending != "abort" and len(got) < len(expected):
            return by_chunks
        bounds = [0, *((end + trim) // hop for end in transcript.chunk_ends(index))]

        def samples(frame: int) -> int:
            return max(0, frame * hop - trim)

        def from_frame(window: Window, frame: int) -> Envelope:
            """The samples from `frame` on that the window has enough right context for."""
            first, stop = window
            spare = 0 if stop == frames else right
            size = samples(stop - spare) - samples(frame)
            return one_shot.around(self._decoded(request, 0, first, stop, spare * hop, size))

        def search(frame: int, usual: Window) -> Window | None:
            """The two sides err nearly apart, so each is varied in turn with the other at its best so far."""
            own = got[samples(frame) : samples(frame + 1)]
            latest, earliest = max(0, frame - left), min(frames, frame + 1 + right)
            firsts = [*range(latest, max(-1, latest - _SPARE_FRAMES - 1), -1), 0]
            stops = [*range(earliest, min(frames, earliest + _SPARE_FRAMES) + 1), frames]
            errors: dict[Window, float] = {}

            def fitting(windows: Iterable[Window]) -> Window | None:
                for window in (each for each in windows if each not in errors):
                    if not (heard := from_frame(window, frame)[: len(own)]).breach(own):
                        return window
                    errors[window] = rms(as_floats(own) - as_floats(heard.exact))
                return None

            def best() -> Window:
                return min(errors, key=errors.__getitem__)

            usual_stop = min(frames, max(earliest, usual[1]))
            return (
                fitting([(min(latest, usual[0]), usual_stop), (latest, usual_stop)])
                or fitting([(best()[0], stop) for stop in stops])
                or fitting([(first, best()[1]) for first in firsts])
                or fitting([(best()[0], stop) for stop in stops])
                or fitting(product(firsts[:_NEAR_FRAMES], stops[:_NEAR_FRAMES]))
            )

        settled, first = 0, 0
        while settled < len(got):
            if (wrong := one_shot.around(expected[settled : len(got)]).first_breach(got[settled:])) is None:
                break
            frame = (settled + wrong + trim) // hop
            start, stop = max(b for b in bounds if b <= frame), min((b for b in bounds if b > frame), default=frames)
            if not (window := search(frame, (max(first, start - left), stop + right))):
                break
            audio, first = from_frame(window, frame).exact, window[0]
            expected[samples(frame) : samples(frame) + len(audio)] = audio
            settled = min(len(got), samples(frame + 1))
        return expected
