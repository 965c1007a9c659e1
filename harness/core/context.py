"""How far a decoder reads, and what each amount of left context is worth. Both come from decoding."""

from collections.abc import Iterator
from typing import Any

import torch

from ...oracles.bits import differing
from ...oracles.envelope import Envelope
from ...oracles.geometry import Geometry
from ...oracles.snr import worst_seam
from ...reports.model import Context, ContextPoint, storable_db
from ..errors import SeamproofError, Unsupported
from ..weights.decoder import Decoder
from .reach import span_frames
from .sweep import Job, Sweep

TRIED_FRAMES = 256
CHUNK_FRAMES = 10

# The curve decodes this much on both sides of its chunks, within one voice's codes.
_MOST_TRIED_FRAMES = 1024
# Attention in blocks reads further from some frames than from others, so several are changed in turn.
_CHANGED_FRAMES = 4
_SEAMS = 3
_AMOUNTS = (0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 25, 32, 48, 72, 96, 128)
# What a chunk is given of its future when the decoder reads further ahead than was tried.
_LOOKAHEAD_FRAMES = 32


class _Meter:
    def __init__(self, decoder: Decoder, job: Job) -> None:
        self._decoder, self._job, self._codes = decoder, job, decoder.codes(0)
        longer, shorter = (len(self._decode(self._codes[:, :frames])) for frames in (32, 24))
        if longer <= shorter or (longer - shorter) % 8:
            raise SeamproofError(
                "the decoder does not give a whole number of samples a frame, so frames cannot be told"
            )
        hop = (longer - shorter) // 8
        self._geometry = Geometry(hop, max(0, 32 * hop - longer))
        # A short utterance says nothing of a long one: a lone far tap reads only padding in it.
        self.tried_frames = max(TRIED_FRAMES, span_frames(self._decode, self._codes[:, :32]))
        if self.tried_frames > _MOST_TRIED_FRAMES:
            raise SeamproofError(f"the decoder's convolutions span over {_MOST_TRIED_FRAMES:,} frames, too many to try")

    def _decode(self, codes: torch.Tensor) -> torch.Tensor:
        self._job.alive("")
        return self._decoder.decode(codes[None].to(self._decoder.device)).reshape(-1).cpu()

    def _moved_frames(self, audio: torch.Tensor, frames: int, changed: int) -> list[int]:
        """The first and last frame whose samples move when frame `changed` does. At one shape, no other bit moves."""
        codes = self._codes[:, :frames].clone()
        others = self._decoder.codes(1)[:, :64]
        codes[:, changed] = others[:, int((others != codes[:, changed, None]).sum(0).argmax())]
        moved = differing(self._decode(codes), audio)
        hop, trim = self._geometry.hop_samples, self._geometry.trim_samples
        return [(int(sample) + trim) // hop for sample in (moved[0], moved[-1])] if len(moved) else []

    def reach(self, *, left: bool) -> int | None:
        """How many frames before, or after, its own can move a sample."""
        silent = self._geometry.trim_samples // self._geometry.hop_samples
        frames = silent + self.tried_frames + 1 + _CHANGED_FRAMES
        audio, furthest = self._decode(self._codes[:, :frames]), 0
        for offset in range(_CHANGED_FRAMES):
            changed = silent + offset if left else frames - 1 - offset
            for frame in self._moved_frames(audio, frames, changed):
                furthest = max(furthest, frame - changed if left else changed - frame)
            if furthest > self.tried_frames:
                return None
        return furthest

    def curve(self, left: int | None, right: int | None) -> Iterator[ContextPoint]:
        """Chunks get all the future that the decoder reads, so that only their past is short."""
        amounts = _AMOUNTS if left is None else (*(amount for amount in _AMOUNTS if amount < left), left)
        ahead = _LOOKAHEAD_FRAMES if right is None else right
        starts = [amounts[-1] + CHUNK_FRAMES * (1 + seam) for seam in range(_SEAMS)]
        codes = self._codes[:, : starts[-1] + CHUNK_FRAMES + ahead]
        whole, rate = self._decode(codes), self._decoder.sample_rate
        exact = self._decoder.in_float64(codes[None].to(self._decoder.device)) if self._decoder.in_float64 else whole
        envelope, expected = Envelope.measure(whole, exact), whole.double()
        for amount in amounts:
            streamed = expected.clone()
            for start in starts:
                owed = self._geometry.owed(start + CHUNK_FRAMES, start)
                window = self._decode(codes[:, start - amount : start + CHUNK_FRAMES + ahead])
                # With less context than the trim, the first samples of a chunk are never made.
                placed = torch.nn.functional.pad(window, ((start - amount) * self._geometry.hop_samples, 0))
                streamed[owed.start : owed.stop] = placed[owed.start : owed.stop]
            snr_db = worst_seam(expected[:, None].numpy(), streamed[:, None].numpy(), rate).snr_db
            yield ContextPoint(amount, storable_db(snr_db), rounding=not envelope.breach(streamed))


def measure_context(sweep: Sweep[Any], job: Job) -> Context:
    if sweep.decoder is None:
        raise Unsupported("this check has no decoder of its own to measure; try the model's crop or seams check")
    with torch.inference_mode():
        meter = _Meter(sweep.decoder, job)
        left, right = meter.reach(left=True), meter.reach(left=False)
        curve = list(meter.curve(left, right))
    return Context(
        left_frames=left, right_frames=right, tried_frames=meter.tried_frames, chunk_frames=CHUNK_FRAMES, curve=curve
    )
