"""What a stream is owed when it decodes windows of limited context by design: the decode of exactly those windows."""

from collections.abc import Callable, Iterator

import torch
from torch.nn.functional import pad

from ...oracles.envelope import Envelope, as_floats, rms
from ...oracles.schedule import Request, Settings
from ...oracles.transcript import Transcript
from .truth import Truth

Promise = Callable[[Settings, int], tuple[int, int]]
"""Settings, and the frames delivered so far → the fewest frames of left and of right context for the next chunk."""

# An engine may give more left context than it promised: all there is, or up to this many frames more.
_SPARE_FRAMES = 32
# Rounding may have grown to this many times that of a short utterance, and a window that is further off is another.
_GROWTH = 1000


def _more_context(promised: int, delivered: int) -> Iterator[int]:
    yield from range(promised + 1, min(delivered, promised + _SPARE_FRAMES + 1))
    yield from [delivered] * (delivered > promised)


class Windows:
    def __init__(self, truth: Truth, promise: Promise, kept_reference: Callable[[Settings], int]) -> None:
        self._truth, self.promise, self._kept_reference = truth, promise, kept_reference

    def _decoded(
        self, request: Request, kept: int, first: int, stop: int, before_end: int, samples: int
    ) -> torch.Tensor:
        """`samples` of the decode of frames `first` up to `stop`, which end `before_end` samples before it does."""
        audio = self._truth.window(request.words, request.reference, first, stop, kept)
        audio = audio[: len(audio) - before_end]
        return pad(audio, (samples - len(audio), 0))

    def owed(self, transcript: Transcript, index: int, one_shot: Envelope) -> torch.Tensor:
        """The engine chooses where its chunks end. Frames that it never delivered are owed their one-shot decode."""
        request, hop = transcript.schedule.requests[index], self._truth.hop_samples
        frames, expected = sum(request.pieces), one_shot.exact.clone()
        trim, kept = frames * hop - len(expected), self._kept_reference(transcript.schedule.settings)
        delivered, searching = 0, True
        for chunk, end in zip(transcript.chunks[index], transcript.chunk_ends(index), strict=True):
            stop = min(frames, round((end + trim) / hop))
            place = slice(max(0, delivered * hop - trim), max(0, stop * hop - trim))
            if not (samples := len(expected[place])):
                continue
            left, right = self.promise(transcript.schedule.settings, delivered)
            ahead = min(frames - stop, right)

            def behind(context: int, at: tuple[int, int, int, int] = (delivered, stop, ahead, samples)) -> Envelope:
                start, stop, ahead, samples = at
                audio = self._decoded(request, kept, start - context, stop + ahead, ahead * hop, samples)
                return one_shot.around(audio)

            window = behind(min(left, delivered))
            if searching and len(chunk.audio) == samples and window.breach(chunk.audio):
                found = _closest(chunk.audio, window, map(behind, _more_context(left, delivered)))
                # One chunk that no window explains is enough for a finding, and the search is slow.
                window, searching = found or window, bool(found)
            expected[place], delivered = window.exact, stop
        return expected


def _closest(got: torch.Tensor, best: Envelope, others: Iterator[Envelope]) -> Envelope | None:
    for window in others:
        if not window.breach(got):
            return window
        best = min(best, window, key=lambda each: rms(as_floats(got) - as_floats(each.exact)))
    return None if Envelope(best.exact, best.rounding.times(_GROWTH)).breach(got) else best
