"""Measuring the spots in which real audio is wrong."""

import math

import numpy as np

from .envelope import as_floats, rms
from .mismatch import Audio
from .spots import PER_REQUEST, SPOT_SAMPLES, Spot, Spots
from .takes import Block

# A chirp with a power of 1. Next to no real error is at right angles to it in every stretch.
_PATTERN = math.sqrt(2) * np.sin(1 + 0.618 * np.arange(SPOT_SAMPLES) ** 2)
# Where rounding was not measured, it is taken to be this share of the audio's level, as it can be in TF32.
_ROUNDING = 1e-3


def find_spots(expected: Block, actual: Block, *, rounding_rms: float, allowed_rms: float, request: int = 0) -> Spots:
    """Where one take is shorter it counts as silence, and a sample that is not finite is off by the take's level."""
    length = -(-max(len(expected), len(actual)) // SPOT_SAMPLES) * SPOT_SAMPLES
    wanted, heard = (np.pad(take, (0, length - len(take))) for take in (expected, actual))
    error = heard - wanted
    error = np.where(np.isfinite(error), error, rms(wanted[np.isfinite(wanted)])).clip(-1e30, 1e30)
    stretches = error.reshape(-1, SPOT_SAMPLES)
    rounding, allowed = (each * math.sqrt(SPOT_SAMPLES) for each in (rounding_rms, allowed_rms))
    measures = zip(np.linalg.norm(stretches, axis=1).tolist(), (stretches @ _PATTERN).tolist(), strict=True)
    # A loud error is itself rounded.
    return {
        key: Spot(size, shape, rounding + 1e-7 * size, allowed)
        for key, (size, shape) in enumerate(measures, request * PER_REQUEST)
        if size > allowed / 2
    }


def spots_in(audio: Audio) -> Spots:
    expected, actual = (as_floats(audio.tensors[side]) for side in ("expected", "actual"))
    rounding = _ROUNDING * rms(expected)
    return find_spots(expected, actual, rounding_rms=rounding, allowed_rms=8 * rounding)
