"""How long the chunks of a served stream must be. This is all that a client can know without the codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .geometry import Geometry
from .impact import UNMEASURED, in_samples
from .mismatch import Kind, Mismatch, count


@dataclass(frozen=True, slots=True)
class Chunking:
    """A first chunk of `initial_frames`, then `chunk_frames` at a time, then what is left with the frames held back.

    With no `initial_frames` the first chunk is like the others. With no `chunk_frames` any whole frames will do.
    """

    geometry: Geometry
    chunk_frames: int = 0
    initial_frames: int = 0
    holdback_frames: int = 0

    def nearest_frames(self, samples: int, frames_before: int) -> int:
        """The number of new frames that `samples` is closest to."""
        hop, trim = self.geometry.hop_samples, self.geometry.trim_samples
        reached = self.geometry.samples(frames_before) + samples + trim
        return max(1, (reached + hop // 2) // hop - frames_before)

    def frames_due(self, index: int, heard_frames: int, *, last: bool) -> int:
        """How many frames chunk `index` must hold. Where there is a choice, the one closest to what was heard."""
        if not self.chunk_frames:
            return heard_frames
        full = (index == 0 and self.initial_frames) or self.chunk_frames
        return min(heard_frames, full + self.holdback_frames) if last else full


def misfits(chunk_samples: Sequence[int], chunking: Chunking, sample_rate: int) -> Iterator[Mismatch]:
    """Each chunk of a wrong length. Empty chunks carry no audio and do not count."""
    geometry, frames_before = chunking.geometry, 0
    lengths = [samples for samples in chunk_samples if samples]
    for index, samples in enumerate(lengths):
        heard = chunking.nearest_frames(samples, frames_before)
        frames = chunking.frames_due(index, heard, last=index == len(lengths) - 1)
        owed = geometry.owed(frames_before + frames, frames_before).samples
        if excess := samples - owed:
            kind: Kind = "lost" if excess < 0 else "wrong-value"
            why = f"{count(abs(excess), 'sample')} too {'few' if excess < 0 else 'many'}"
            impact = in_samples(sample_rate, lost=max(0, -excess), wrong=max(0, excess))
            if index == 0 and excess == geometry.trim_samples:
                kind, why = "padding", f"{why}: the decoder's trim, which only padding can fill, was not cut off"
            elif excess % geometry.hop_samples == 0:
                kind, why = "wrong-value", f"{count(heard, 'whole frame')}: the server may have other chunk settings"
                impact = UNMEASURED
            summary = (
                f"chunk {index} has {count(samples, 'sample')} where {owed:,} is right for {count(frames, 'frame')}"
            )
            yield Mismatch((kind,), summary, (why,), observed=(index, samples, owed), impact=impact)
        frames_before += frames
