"""What a stream is owed when it decodes windows of limited context by design: the decode of exactly those windows."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import starmap
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from ...oracles.envelope import Envelope, as_floats, rms
from ...oracles.impact import out_of_context
from ...oracles.mismatch import Mismatch, count
from ...oracles.schedule import MAX_FRAMES, Request, Settings
from ...oracles.transcript import Transcript
from .reach import reach_beyond
from .truth import Truth

Promise = Callable[[Settings, int], tuple[int, int]]
"""Settings, and the frames delivered so far → the fewest frames of left and of right context for the next chunk."""

Fade = Callable[[Settings], torch.Tensor]
"""Settings → a window's weight in each sample that the window before it held back for a crossfade, if any."""

# An engine may give more context than it promised, on one side: this many frames more, or on the left all there is.
_SPARE_LEFT, _SPARE_RIGHT = 32, 8
# Rounding may have grown to this many times that of a short utterance, and a window that is further off is another.
_GROWTH = 1000


def _more_context(left: int, right: int, before: int, after: int) -> Iterator[tuple[int, int]]:
    """`left` and `right` are of the promised window, and `before` and `after` all the frames on each side."""
    yield from ((more, right) for more in range(left + 1, min(before, left + _SPARE_LEFT + 1)))
    yield from [(before, right)] * (before > left)
    yield from ((left, more) for more in range(right + 1, min(after, right + _SPARE_RIGHT) + 1))


class _Placed(NamedTuple):
    """A chunk of frames `start` up to `stop`, which was promised `left` and `right`. `within` decodes it so."""

    got: torch.Tensor
    start: int
    stop: int
    left: int
    right: int
    within: Callable[[int, int], Envelope]


class Windows:
    def __init__(self, truth: Truth, promise: Promise, kept_reference: Callable[[Settings], int], fade: Fade) -> None:
        self._truth, self.promise, self._kept_reference, self._fade = truth, promise, kept_reference, fade
        self._reach_beyond = cache(partial(reach_beyond, truth))

    def _decoded(
        self, request: Request, kept: int, first: int, stop: int, before_end: int, samples: int
    ) -> torch.Tensor:
        """`samples` of the decode of frames `first` up to `stop`, which end `before_end` samples before it does."""
        audio = self._truth.window(request.words, request.reference, first, stop, kept)
        audio = audio[: len(audio) - before_end]
        return pad(audio, (samples - len(audio), 0))

    def owed(self, transcript: Transcript, index: int, one_shot: Envelope) -> torch.Tensor:
        """Frames that the engine never delivered are owed their one-shot decode."""
        expected = one_shot.exact.clone()
        for _ in self._chunks(transcript, index, one_shot, expected):
            pass
        return expected

    def too_short(self, transcript: Transcript) -> Iterator[Mismatch]:
        """Chunks that had less left context than the decoder's convolutions reach, because the settings give no more.

        How much that costs depends on the weights, so no level of error excuses it.
        """
        schedule = transcript.schedule
        given = self.promise(schedule.settings, MAX_FRAMES)[0]
        if (reach := self._reach_beyond(given)) is None:
            return
        for index, request in enumerate(schedule.requests):
            one_shot = self._truth.envelope(request)
            for got, start, stop, left, right, within in self._chunks(
                transcript, index, one_shot, one_shot.exact.clone()
            ):
                needed = min(start, reach)
                lefts = range(left, needed + 1) if given < needed else ()
                fits = [each for each in lefts if not within(each, right)[: len(got)].breach(got)]
                # An engine may raise a setting that is too low.
                if fits and (fits[0] == left or fits[-1] < needed):
                    summary = (
                        f"the settings give {count(given, 'frame')} of left context, and the decoder's convolutions "
                        f"reach {reach} back; the chunk from frame {start} is decoded without the rest"
                    )
                    impact = out_of_context(stop - start).timed(self._truth.hop_samples, self._truth.sample_rate)
                    heading, observed = schedule.heading(index), (index, start, given)
                    yield Mismatch(
                        ("wrong-context",), summary, heading, observed, wrong_by=reach - given, impact=impact
                    )

    def _chunks(
        self, transcript: Transcript, index: int, one_shot: Envelope, expected: torch.Tensor
    ) -> Iterator[_Placed]:
        """Writes each chunk's window into `expected`, after yielding it. The engine chooses where its chunks end."""
        request, hop = transcript.schedule.requests[index], self._truth.hop_samples
        frames = sum(request.pieces)
        trim, kept = frames * hop - len(expected), self._kept_reference(transcript.schedule.settings)
        fade = self._fade(transcript.schedule.settings)

        def decoded(start: int, stop: int, place: slice, left: int, right: int) -> Envelope:
            audio = self._decoded(request, kept, start - left, stop + right, right * hop, len(expected[place]))
            if start and (held := len(fade)):
                audio = torch.cat([expected[place][:held].lerp(audio[:held], fade.to(audio.dtype)), audio[held:]])
            return one_shot.around(audio)

        delivered, searching = 0, True
        for chunk, end in zip(transcript.chunks[index], transcript.chunk_ends(index), strict=True):
            stop = min(frames, round((end + trim + len(fade)) / hop))
            place = slice(max(0, delivered * hop - trim - len(fade)), max(0, stop * hop - trim))
            if stop == delivered or not (samples := len(expected[place])):
                continue
            left, right = self.promise(transcript.schedule.settings, delivered)
            left, right = min(left, delivered), min(right, frames - stop)
            within, got = partial(decoded, delivered, stop, place), chunk.audio
            window = within(left, right)
            if whole := len(got) in (samples, samples - len(fade)):
                yield _Placed(got, delivered, stop, left, right, within)
            if searching and whole and window[: len(got)].breach(got):
                found = _closest(got, window, starmap(within, _more_context(left, right, delivered, frames - stop)))
                # One chunk that no window explains is enough for a finding, and the search is slow.
                window, searching = found or window, bool(found)
            expected[place], delivered = window.exact, stop


def _closest(got: torch.Tensor, best: Envelope, others: Iterator[Envelope]) -> Envelope | None:
    """`got` may stop short of a window's end, by what is held back."""
    heard = slice(len(got))
    for window in others:
        if not window[heard].breach(got):
            return window
        best = min(best, window, key=lambda each: rms(as_floats(got) - as_floats(each.exact[heard])))
    return None if Envelope(best.exact[heard], best.rounding.times(_GROWTH)).breach(got) else best
