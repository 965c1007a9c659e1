"""The one measure of rounding, for audio that no decode of the same shape can vouch for."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from .snr import window_means
from .takes import Block

# Two float computations of one thing can err in opposite directions, and the error seen in one is only a sample.
PEAK_FACTOR, RMS_FACTOR = 8, 4
# 20 ms at 24 kHz. An error in one such burst would vanish in the RMS of a long take.
BURST_SAMPLES = 480
PCM_STEP = 1 / 32768
# An error of a thousand times what rounding explains on a short utterance is a fault on any utterance.
# Rotary positions make rounding grow with the length, so past a thousand frames the factor is the length.
_BEYOND_DOUBT = 1000
# Units in float32's last place. With the factors above, that allows an error about 96 dB below the audio.
_ASSUMED_ULPS = 32


def as_floats(audio: torch.Tensor) -> Block:
    """Flat float64 samples, with 16-bit integers scaled to run from -1 to 1."""
    samples = audio.detach().reshape(-1).to("cpu", torch.float64).numpy()
    return samples * PCM_STEP if audio.dtype == torch.int16 else samples


def rms(samples: Block) -> float:
    return math.sqrt(float(np.square(samples).mean())) if len(samples) else 0.0


def moved(one: torch.Tensor, other: torch.Tensor, *, by: float = 1e-5) -> bool:
    """Whether two runs of the same shapes differ by a share `by` of the peak, which float32 rounding does not reach."""
    first, second = as_floats(one.nan_to_num(0, 0, 0)), as_floats(other.nan_to_num(0, 0, 0))
    return len(first) != len(second) or bool((abs(first - second) > by * abs(first).max(initial=0)).any())


def _burst(error: Block) -> float:
    power = float(window_means(np.square(error), BURST_SAMPLES).max())
    return math.sqrt(power * min(1, len(error) / BURST_SAMPLES))


def _is_pcm(samples: Block) -> bool:
    """Whether floats are 16-bit steps, at either of the two scales in use."""
    return any(np.abs(samples * scale - np.round(samples * scale)).max(initial=0) < 0.01 for scale in (32767, 32768))


def _beyond_a_step(got: Block, expected: Block) -> Block:
    """Converters differ in how they round, which moves a sample by a step, and in scaling by 32,767 or by 32,768.

    Loud BF16 samples are whole steps too, although nothing converted or clipped them.
    """
    clipped = expected.clip(-1, 1)
    error = np.minimum(np.abs(got - clipped), np.abs(got - expected))
    return np.asarray((error - PCM_STEP * (1 + np.abs(clipped))).clip(min=0))


@dataclass(frozen=True, slots=True)
class Rounding:
    """How far a decode in the working precision is from the same decode in float64. `pcm` is a 16-bit decode."""

    peak: float
    burst: float
    rms: float
    pcm: bool = False

    @classmethod
    def measure(cls, working: torch.Tensor, exact: torch.Tensor, *, pcm: bool | None = None) -> "Rounding":
        """Never less than half a unit in the last place, since a decode can happen to be exact."""
        got, wanted = as_floats(working), as_floats(exact)
        if pcm is None:
            pcm = working.dtype == torch.int16 or (bool(got.any()) and _is_pcm(got))
        error = _beyond_a_step(got, wanted) if pcm else np.abs(got - wanted)
        error = np.nan_to_num(error, posinf=0)
        floor = np.abs(got) * torch.finfo(working.dtype if working.is_floating_point() else torch.float32).eps / 2
        sizes = [(float(each.max(initial=0)), _burst(each), rms(each)) for each in (error, floor)]
        peak, burst, overall = map(max, *sizes)
        return cls(peak, burst, overall, pcm)

    @classmethod
    def assume(cls, working: torch.Tensor) -> "Rounding":
        """For a decoder that cannot be run in float64."""
        size = np.abs(as_floats(working)) * _ASSUMED_ULPS * torch.finfo(torch.float32).eps
        return cls(float(size.max(initial=0)), _burst(size), rms(size))

    def times(self, factor: float) -> "Rounding":
        return Rounding(factor * self.peak, factor * self.burst, factor * self.rms, self.pcm)

    def __or__(self, other: "Rounding") -> "Rounding":
        return Rounding(max(self.peak, other.peak), max(self.burst, other.burst), max(self.rms, other.rms), self.pcm)


@dataclass(frozen=True)
class Envelope:
    """`exact` is the audio that is right, and `rounding` says how far from it a correct decode may be."""

    exact: torch.Tensor
    rounding: Rounding

    @classmethod
    def measure(cls, working: torch.Tensor, exact: torch.Tensor) -> "Envelope":
        return cls(exact.cpu().reshape(-1), Rounding.measure(working, exact))

    def __getitem__(self, samples: slice) -> "Envelope":
        return replace(self, exact=self.exact[samples])

    def around(self, expected: torch.Tensor) -> "Envelope":
        """The same rounding, about another decode by the same decoder."""
        return replace(self, exact=expected.cpu().reshape(-1))

    def widest(self, frames: int) -> "Envelope":
        """For rounding that was measured on a short utterance: the most that it could be on one of `frames`."""
        return replace(self, rounding=self.rounding.times(max(_BEYOND_DOUBT, frames)))

    def _error(self, got: torch.Tensor) -> Block:
        actual, expected = as_floats(got), as_floats(self.exact)
        pcm = self.rounding.pcm or got.dtype == torch.int16
        return _beyond_a_step(actual, expected) if pcm else np.abs(actual - expected)

    def first_breach(self, got: torch.Tensor) -> int | None:
        """The first sample that is wrong by more than rounding, in audio of the expected length."""
        error, rounding = self._error(got), self.rounding
        if (wrong := ~(error <= PEAK_FACTOR * rounding.peak)).any():
            return int(wrong.argmax())
        for size, allowed in ((_burst(error), rounding.burst), (rms(error), rounding.rms)):
            if size > RMS_FACTOR * allowed:
                return int((error > RMS_FACTOR * allowed).argmax())
        return None

    def allowed(self, got: torch.Tensor) -> float:
        """The widest of the bounds of `first_breach` that a sample of `got` is past, or the narrowest."""
        error, rounding = self._error(got), self.rounding
        bounds = (PEAK_FACTOR * rounding.peak, RMS_FACTOR * rounding.burst, RMS_FACTOR * rounding.rms)
        return next((bound for bound in bounds if not (error <= bound).all()), bounds[-1])

    def wrong_samples(self, got: torch.Tensor) -> int:
        """How many samples are wrong by more than rounding."""
        return int((~(self._error(got) <= self.allowed(got))).sum())

    def breach(self, got: torch.Tensor) -> str | None:
        """How `got` lies outside, or None. The peak catches a few wrong samples, the RMS many slightly wrong ones."""
        if got.numel() != self.exact.numel():
            return f"{got.numel():,} samples, expected {self.exact.numel():,}"
        if broken := int((~got.isfinite()).sum()):
            return f"{broken:,} of {got.numel():,} samples are not finite"
        if self.first_breach(got) is None:
            return None
        error, level = self._error(got), rms(as_floats(self.exact))
        sizes = (
            ("by up to", float(error.max()), PEAK_FACTOR * self.rounding.peak),
            ("by an RMS of", rms(error), RMS_FACTOR * self.rounding.rms),
            ("in one burst by an RMS of", _burst(error), RMS_FACTOR * self.rounding.burst),
        )
        name, size, allowed = next((each for each in sizes if each[1] > each[2]), sizes[0])
        return f"off {name} {size:.2g} in audio of RMS {level:.2g}; rounding explains {allowed:.2g}"
