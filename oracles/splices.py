"""Whether each delivered sample is one that the vocoder made for that place, or a crossfade of those that it made.

A *take* is the audio of one call of the vocoder. It has one place in the request's audio: where it fits best.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from .alignment import nearest_lag
from .envelope import as_floats
from .impact import in_samples
from .mismatch import Mismatch, count
from .takes import Block
from .transcript import Transcript

# A crossfade's weights add up to 1 if it is linear, to 1.08 in a Hamming window, and to √2 at equal power. A ramp
# that is off by one step falls a little short.
_LEAST_GAIN, _MOST_GAIN = 0.98, 2**0.5
# Engines clip at full scale or just under it.
_CLIP = 0.99


def _place(take: Block, timeline: Block) -> int:
    """Where the take's first sample belongs. It may hang over either end."""
    return -nearest_lag(np.pad(timeline, len(take) - 1), take, len(take) - 1)


def _bounds(placed: Sequence[tuple[int, Block]], start: int, stop: int) -> tuple[Block, Block]:
    """The least and the most that each sample can be. Where there is no take, nothing lies between them."""
    low, high, takes = np.full(stop - start, np.inf), np.full(stop - start, -np.inf), np.zeros(stop - start)
    for offset, take in placed:
        if (first := max(start, offset)) < (last := min(stop, offset + len(take))):
            here, made = slice(first - start, last - start), take[first - offset : last - offset]
            low[here], high[here] = np.minimum(low[here], made), np.maximum(high[here], made)
            takes[here] += 1
    least, most = (np.where(takes > 1, gain, 1) for gain in (_LEAST_GAIN, _MOST_GAIN))
    return np.minimum(least * low, most * low), np.maximum(least * high, most * high)


def unmade(
    transcript: Transcript,
    takes: Sequence[Sequence[torch.Tensor]],
    one_shot: torch.Tensor,
    tolerance: float,
    sample_rate: int,
) -> Mismatch | None:
    """The samples of a lone request that are neither. `takes` holds what the vocoder made in each step."""
    got = as_floats(transcript.audio(0))
    # An aborted request's last take goes on past what was delivered.
    timeline = np.concatenate([got, as_floats(one_shot)[len(got) :]])
    placed = [[(_place(take, timeline), take) for take in map(as_floats, step)] for step in takes]
    wrong = np.zeros(len(got), bool)
    for chunk, (start, stop) in zip(transcript.chunks[0], pairwise([0, *transcript.chunk_ends(0)]), strict=True):
        low, high = _bounds([each for step in placed[: chunk.step + 1] for each in step], start, stop)
        heard = got[start:stop]
        within = (np.minimum(low, _CLIP) - tolerance <= heard) & (heard <= np.maximum(high, -_CLIP) + tolerance)
        wrong[start:stop] = ~within
    if not (samples := int(wrong.sum())):
        return None
    first = int(wrong.argmax())
    number = 1 + sum(end <= first for end in transcript.chunk_ends(0))
    summary = (
        f"from sample {first:,}, in chunk {number}: {count(samples, 'sample')} that the vocoder did not make for that "
        "place, and that no crossfade gives"
    )
    impact = in_samples(sample_rate, wrong=samples)
    heading = transcript.schedule.heading(0)
    return Mismatch(("wrong-value",), summary, heading, ("unmade", number), wrong_by=samples, impact=impact)
