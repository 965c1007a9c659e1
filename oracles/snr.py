"""A seam's SNR: the utterance's RMS over the error's RMS in the worst 20 ms, so a click cannot hide in a long take."""

import math
from typing import NamedTuple

import numpy as np

from .takes import BLOCK_SAMPLES, Block, Samples, full_scale


class Worst(NamedTuple):
    """The worst 20 ms begin at sample `start`. With no error the SNR is infinite; with a NaN, infinitely low."""

    snr_db: float
    start: int


def window_samples(sample_rate: int) -> int:
    return max(1, sample_rate // 50)


def decibels(signal_power: float, error_power: float) -> float:
    if error_power == 0:
        return math.inf
    return 10 * math.log10(ratio) if (ratio := signal_power / error_power) > 0 else -math.inf


def window_means(power: Block, window: int) -> Block:
    """The mean of `power` over each stretch of `window` samples, or over all of them if there are fewer."""
    window = min(window, len(power))
    running = np.concatenate([[0.0], np.cumsum(power)])
    return np.asarray((running[window:] - running[: len(running) - window]) / max(1, window))


def samples_off(expected: Samples, actual: Samples, least_db: float) -> int:
    """For takes of one length: how many samples have an error that is not `least_db` below the utterance's RMS."""
    blocks = [slice(at, at + BLOCK_SAMPLES) for at in range(0, len(expected), BLOCK_SAMPLES)]
    energy = sum(float(np.square(full_scale(expected[block])).mean(axis=1).sum()) for block in blocks)
    allowed = math.sqrt(energy / max(1, len(expected))) / 10 ** (least_db / 20)
    errors = (np.abs(full_scale(actual[block]) - full_scale(expected[block])) for block in blocks)
    return sum(int((~(error <= allowed)).any(axis=1).sum()) for error in errors)


def worst_seam(expected: Samples, actual: Samples, sample_rate: int) -> Worst:
    """For takes of one length. They are read in blocks that overlap by a window, and each channel counts alone."""
    window, length = window_samples(sample_rate), len(expected)
    energy, worst = 0.0, (0.0, 0)
    for at in range(0, length, BLOCK_SAMPLES):
        first = max(0, at - window + 1)
        wanted, got = (full_scale(take[first : at + BLOCK_SAMPLES]) for take in (expected, actual))
        if not (finite := (np.isfinite(wanted) & np.isfinite(got)).all(axis=1)).all():
            return Worst(-math.inf, first + int(finite.argmin()))
        energy += float(np.square(wanted[at - first :]).mean(axis=1).sum())
        for channel in np.square(got - wanted).T:
            means = window_means(channel, window)
            worst = max(worst, (float(means.max()), first + int(means.argmax())))
    return Worst(decibels(energy / max(1, length), worst[0]), worst[1])
