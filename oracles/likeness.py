"""Whether audio that cannot equal a one-shot decode is still that of its own frames and voice, in its own place.

Each chunk must fit its one-shot decode best in its own place, and clearly better than it fits any decoy decode.
"""

from collections.abc import Mapping
from itertools import pairwise

import torch

from .alignment import nearest_lag
from .envelope import as_floats, rms
from .impact import in_samples
from .mismatch import Kind, Mismatch, count
from .transcript import Transcript

# In fewer frames than this, a decoy can be nearer by chance.
_LEAST_FRAMES = 4
# Audio that is of neither is as far from its own decode as from a decoy, so its own must leave half the error power.
_CLEARLY = 2**0.5


def unlike(
    transcript: Transcript,
    request: int,
    own: torch.Tensor,
    decoys: Mapping[str, torch.Tensor],
    hop_samples: int,
    sample_rate: int,
) -> Mismatch | None:
    """The first chunk that is not. `decoys` are decodes of the same length, by what they are decodes of."""
    got, expected = as_floats(transcript.audio(request)), as_floats(own)
    for number, (start, stop) in enumerate(pairwise([0, *transcript.chunk_ends(request)]), 1):
        if stop - start < _LEAST_FRAMES * hop_samples:
            continue
        chunk = got[start:stop]
        error = _CLEARLY * rms(chunk - expected[start:stop])
        nearer = [name for name, decoy in decoys.items() if rms(chunk - as_floats(decoy[start:stop])) <= error]
        kind: Kind
        if late := nearest_lag(expected, chunk, start):
            kind, what = "shifted", f"fits best {count(abs(late), 'sample')} {'earlier' if late > 0 else 'later'} in"
        elif nearer:
            kind, what = "wrong-value", f"is about as like the decode of {nearer[0]} as it is like"
        else:
            continue
        summary = f"chunk {number}, from sample {start:,}, {what} its own one-shot decode"
        # No sample is meant to equal the one-shot decode's, so there is no SNR to give.
        impact = in_samples(sample_rate, wrong=min(abs(late), len(chunk)) or len(chunk))
        return Mismatch((kind,), summary, transcript.schedule.heading(request), (request, number), impact=impact)
    return None
