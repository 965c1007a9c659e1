"""What a decoder takes and gives: frames of codes or of latents, and so many samples for each."""

from dataclasses import dataclass
from numbers import Integral

import torch

from ...fixtures.words import SPEECH_CODEBOOK_SIZE, SPEECH_CODEBOOKS, SPEECH_HOP_SAMPLES, latents, spoken
from ...oracles.geometry import Geometry
from ...oracles.schedule import Words


@dataclass(frozen=True, kw_only=True)
class _Frames:
    hop_samples: int
    trim_samples: int = 0
    sample_rate: int = 24_000
    channels: int = 1

    def __post_init__(self) -> None:
        if self._geometry.hop_samples > 8192 or self.trim_samples > 12 * self.hop_samples:
            raise ValueError("the hop can be at most 8,192 samples, and the trim at most 12 hops")
        if self.sample_rate <= 0:
            raise ValueError(f"sample_rate must be positive, not {self.sample_rate!r}")
        if not (isinstance(self.channels, Integral) and 1 <= self.channels <= 8):
            raise ValueError(f"channels must be from 1 to 8, not {self.channels!r}")

    @property
    def _geometry(self) -> Geometry:
        return Geometry(self.hop_samples, self.trim_samples)


@dataclass(frozen=True, kw_only=True)
class Codec(_Frames):
    """A decoder from `[batch, codebooks, frames]` to `[batch, channels, frames * hop_samples - trim_samples]`."""

    codebooks: int
    codebook_size: int

    def __post_init__(self) -> None:
        if not (1 <= self.codebooks <= 64 and 2 <= self.codebook_size <= 1 << 20):
            raise ValueError("a codec has 1 to 64 codebooks of 2 to 2**20 codes")
        super().__post_init__()

    def _frames(self, words: Words) -> torch.Tensor:
        return spoken(words, self.codebooks, self.codebook_size)


@dataclass(frozen=True, kw_only=True)
class Latents(_Frames):
    """As a `Codec`, for a decoder that takes `[batch, features, frames]` floats. They are standard normal."""

    features: int

    def __post_init__(self) -> None:
        if not (isinstance(self.features, Integral) and 1 <= self.features <= 4096):
            raise ValueError(f"features must be from 1 to 4,096, not {self.features!r}")
        super().__post_init__()

    def _frames(self, words: Words) -> torch.Tensor:
        return latents(words, self.features)


def holds_speech(codec: Codec | Latents) -> bool:
    """Whether the codec has Mimi's shape, so that Mimi's codes of speech can be given to it."""
    return (
        isinstance(codec, Codec)
        and (codec.codebook_size, codec.hop_samples) == (SPEECH_CODEBOOK_SIZE, SPEECH_HOP_SAMPLES)
        and codec.codebooks <= SPEECH_CODEBOOKS
    )
