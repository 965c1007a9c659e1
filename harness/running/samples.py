"""Choosing what to play for each way of failing: a second or more of sound, with the fault inside it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ...oracles.mismatch import Audio, Kind, Mismatch
from ...sweeps.lengthen import lengthened
from ..core.impacts import stored
from ..core.sweep import Sweep
from ..errors import SeamproofError

# A fault may need a certain length, such as a multiple of the chunk size, so this many are tried.
_TRIES, _COSTLY_TRIES = 8, 2
# Frames in a second, for a sweep that keeps its decoder to itself.
_USUAL_FRAME_RATE = 25


def _seconds(audio: Audio, *parts: Any) -> float:
    return float(sum(part.numel() for part in parts if part is not None) / audio.sample_rate)


class _Offer(NamedTuple):
    seconds: float
    shipped: bool
    lead_seconds: float
    gravity: tuple[int, float]
    case: Any
    mismatch: Mismatch


class Samples:
    """Keeps, for each way of failing, a mismatch with a second of sound or the nearest to it.

    Of those that are long enough, it is one that a shipped config produces, then one with sound before its
    chunk, and then the gravest.
    """

    def __init__(self) -> None:
        self._best: dict[tuple[Kind, ...], _Offer] = {}

    def best(self, kinds: tuple[Kind, ...]) -> Mismatch | None:
        return self._best[kinds].mismatch if kinds in self._best else None

    def offer(self, case: object, mismatches: Sequence[Mismatch], *, shipped: bool) -> None:
        for mismatch in mismatches:
            if (audio := mismatch.audio) and mismatch.impact.effect != "none":
                longer = max(audio.tensors["expected"], audio.tensors["actual"], key=lambda take: take.numel())
                seconds, lead = _seconds(audio, audio.before, longer, audio.after), _seconds(audio, audio.before)
                own = _Offer(min(1, seconds), shipped, min(0.25, lead), stored(mismatch.impact).gravity, case, mismatch)
                if own[:4] > self._best.setdefault(mismatch.kinds, own)[:4]:
                    self._best[mismatch.kinds] = own

    def lengthen(self, kinds: tuple[Kind, ...], case: Any, sweep: Sweep[Any], alive: Callable[[str], None]) -> None:
        """If no case so far has enough sound, look for a longer one that fails in the same way. None of it counts.

        The simplest `case` may fail only because it is short, so the longest so far is tried before it.
        """
        if kinds not in self._best:
            return
        decoder, seeds = sweep.decoder, list(dict.fromkeys([self._best[kinds].case, case]))
        if sweep.observed:
            # Finding out which of a crowd is heard takes a whole engine minutes.
            seeds = [each for each in seeds if len(each.requests) <= 2]
        second = _USUAL_FRAME_RATE
        # A one-shot decode may begin with silence or pad its ending, and then has no hop to measure.
        with suppress(SeamproofError):
            second = math.ceil(decoder.sample_rate / decoder.geometry.hop_samples) if decoder else second
        candidates = (each for more in range(_TRIES) for seed in seeds for each in lengthened(seed, second + more))
        # A case at the limit of its type's size has no longer relative.
        with suppress(ValueError):
            for longer in islice(candidates, _COSTLY_TRIES if sweep.costly else _TRIES):
                if self._best[kinds].seconds >= 1:
                    return
                with suppress(SeamproofError):
                    self.offer(longer, [each for each in sweep.judge(longer) if each.kinds == kinds], shipped=False)
                alive("")
