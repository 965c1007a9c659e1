"""The oracle for audio that no decode of the same shape can vouch for: is it wrong by more than rounding?"""

from dataclasses import dataclass

import torch

# Two float computations of one thing can err in opposite directions, and the error seen in one is only a sample.
PEAK_FACTOR, RMS_FACTOR = 8, 4


def _rms(samples: torch.Tensor) -> float:
    return float(samples.square().mean().sqrt())


@dataclass(frozen=True)
class Envelope:
    """`exact` is a decode in float64. The same decode in the working precision was this far from it."""

    exact: torch.Tensor
    peak_rounding: float
    rms_rounding: float

    @classmethod
    def measure(cls, working: torch.Tensor, exact: torch.Tensor) -> "Envelope":
        exact = exact.cpu().reshape(-1)
        error = working.cpu().reshape(-1) - exact
        return cls(exact, float(error.abs().max()), _rms(error))

    def __getitem__(self, samples: slice) -> "Envelope":
        return Envelope(self.exact[samples], self.peak_rounding, self.rms_rounding)

    def around(self, exact: torch.Tensor) -> "Envelope":
        """The same rounding, about another float64 decode by the same decoder."""
        return Envelope(exact.cpu().reshape(-1), self.peak_rounding, self.rms_rounding)

    def breach(self, got: torch.Tensor) -> str | None:
        """How `got` lies outside, or None. The peak catches a few wrong samples, the RMS many slightly wrong ones."""
        if got.numel() != self.exact.numel():
            return f"{got.numel():,} samples, expected {self.exact.numel():,}"
        if not got.numel():
            return None
        if broken := int((~got.isfinite()).sum()):
            return f"{broken:,} of {got.numel():,} samples are not finite"
        error = got.cpu().reshape(-1) - self.exact
        for name, size, allowed in (
            ("by up to", float(error.abs().max()), PEAK_FACTOR * self.peak_rounding),
            ("by an RMS of", _rms(error), RMS_FACTOR * self.rms_rounding),
        ):
            if size > allowed:
                return f"off {name} {size:.2g} in audio of RMS {_rms(self.exact):.2g}; rounding explains {allowed:.2g}"
        return None
