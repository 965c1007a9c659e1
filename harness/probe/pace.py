"""Whether a server sends audio while it makes it, from when the audio of lone requests arrived.

A server that makes everything first is silent for long, and then sends the rest in a burst. So does a fast one that
is slow to start, but that one is as slow with a short utterance. And so does any on a busy machine, but not every time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ...reports.model import Finding
from ..audio.findings import plain_finding
from .takes import Take

# The wait is this many times as long as the burst, and at least this much longer than a short utterance's.
_TIMES_THE_BURST, _LONGER_SECONDS = 5, 0.15
# Without a short utterance to compare with, the start's own share of the wait is not known.
_ALONE_SECONDS = 0.5
# No shipped first chunk is as long.
_ONE_CHUNK_SECONDS = 6
_REPEATS = 3


@dataclass(frozen=True)
class _Pace:
    """A take's longest `wait` for audio, and the `burst` in which the `audio` after that came, all in seconds.

    With `divisible`, that audio was enough to have come in parts.
    """

    wait: float
    burst: float
    audio: float
    divisible: bool

    @classmethod
    def of(cls, take: Take, *, chunked: bool) -> "_Pace":
        chunks = take.sounding
        waits = [later - earlier for earlier, later in pairwise([0, *(chunk.arrived for chunk in chunks)])]
        rest = chunks[waits.index(max(waits)) :]
        audio, first = ((stop - rest[0].start) / (take.sample_rate or 1) for stop in (take.samples, rest[0].stop))
        several = chunked and len(rest) >= 3 and audio >= max(1, 2 * first)
        # Later chunks may grow by design, so length alone counts only where next to nothing came before.
        whole = audio >= _ONE_CHUNK_SECONDS and rest[0].start * 100 <= take.samples
        return cls(max(waits), rest[-1].arrived - rest[0].arrived, audio, several or whole)

    def is_held(self, short_wait: float | None) -> bool:
        own, least = (self.wait, _ALONE_SECONDS) if short_wait is None else (self.wait - short_wait, _LONGER_SECONDS)
        return self.divisible and own >= max(least, _TIMES_THE_BURST * self.burst)


def held_back(
    check: str, takes: Sequence[Take], again: Callable[[Take], Take | None], *, chunked: bool
) -> list[Finding]:
    """`takes` are complete and ran alone. A suspicion must hold each time that its requests are asked for `again`."""
    if not takes:
        return []
    longest, shortest = (pick(takes, key=lambda take: take.samples) for pick in (max, min))
    asked = [longest, shortest] if 2 * shortest.samples <= longest.samples else [longest]
    if not _Pace.of(longest, chunked=chunked).is_held(0):
        return []
    # Only repeats are compared, since a server's first request is slow for other reasons.
    rounds: list[list[_Pace]] = []
    for _ in range(_REPEATS):
        repeats = [repeat for take in asked if (repeat := again(take)) and not repeat.problem]
        if len(repeats) < len(asked):
            return []
        rounds.append([_Pace.of(take, chunked=chunked) for take in repeats])
        if not rounds[-1][0].is_held(0):
            return []
    short_wait = median(paces[1].wait for paces in rounds) if asked[1:] else None
    if not all(paces[0].is_held(short_wait) for paces in rounds):
        return []
    long, *short = rounds[-1]
    summary = (
        f"the server makes its audio before it sends it: {long.audio:.1f} s of audio came within "
        f"{1000 * long.burst:.0f} ms, after a wait of {long.wait:.2f} s"
    )
    detail = [longest.heading, f"it came so each of {1 + _REPEATS} times"]
    detail += [f"{shortest.name}, which is shorter, waits {each.wait:.2f} s" for each in short]
    return [plain_finding(check, ["finish"], summary, detail)]
