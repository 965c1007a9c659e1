"""Finding wrong audio elsewhere in the right audio, when rounding keeps their bits from matching."""

import numpy as np

from .takes import Block

_PATCH_SAMPLES, _LEAST_PATCH_SAMPLES = 256, 16
_HORIZON_SAMPLES = 1 << 18
# A patch has been found where it differs by 20 dB less than it varies, and 20 dB less than in its own place.
_MATCH = 0.01


def _residuals(patch: Block, within: Block) -> Block:
    """The squared distance between `patch` and each stretch of `within`."""
    size = 1 << (len(within) + len(patch)).bit_length()
    products = np.fft.irfft(np.fft.rfft(within, size) * np.fft.rfft(patch[::-1], size), size)
    energy = np.concatenate([[0.0], np.cumsum(np.square(within))])
    stretches = energy[len(patch) :] - energy[: len(energy) - len(patch)]
    return np.asarray(stretches - 2 * products[len(patch) - 1 : len(within)] + np.square(patch).sum())


def _lag_of_patch(expected: Block, patch: Block, start: int) -> int | None:
    origin = max(0, start - _HORIZON_SAMPLES)
    within = expected[origin : start + _HORIZON_SAMPLES]
    if not _LEAST_PATCH_SAMPLES <= len(patch) <= len(within):
        return None
    residuals, spread = _residuals(patch, within), float(patch.var()) * len(patch)
    in_place = residuals[start - origin] if start - origin < len(residuals) else spread
    noise = 1e-9 * float(np.square(patch).sum())
    if spread <= noise or not max(noise, residuals.min()) < _MATCH * min(spread, in_place):
        return None
    # Equal frames give equal audio, so of the places that fit best the nearest is taken.
    lags = start - origin - np.flatnonzero(residuals <= 2 * max(noise, residuals.min()))
    return int(lags[np.abs(lags).argmin()])


def lag(expected: Block, got: Block, first: int) -> int | None:
    """How many samples later than expected the audio comes, from the first wrong sample on. Negative is earlier.

    A crossfade or lost context can spoil the samples right at a seam, so later patches are tried too.
    """
    size = min(_PATCH_SAMPLES, (len(got) - first) // 2)
    starts = (first, first + size, first + 8 * size, len(got) - size)
    return next(filter(None, (_lag_of_patch(expected, got[at : at + size], at) for at in starts)), None)


def nearest_lag(expected: Block, patch: Block, start: int) -> int:
    """How many samples later `patch`, which came at `start`, is than the stretch of `expected` that is most like it."""
    return start - int(_residuals(patch, expected).argmin())
