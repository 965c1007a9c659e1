"""Comparing tensors by their bit patterns."""

import numpy as np
import torch

from .envelope import as_floats
from .impact import UNMEASURED, Impact, in_samples
from .snr import worst_seam

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements as flat integers on the CPU, so that -0.0 differs from 0.0 and a NaN equals itself."""
    flat = tensor.detach().cpu().resolve_neg().reshape(-1)
    if flat.is_complex():
        flat = torch.view_as_real(flat.resolve_conj()).reshape(-1)
    return flat.view(_INTEGER_OF_SIZE[flat.element_size()])


def differing(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Flat indices at which two tensors of one shape and dtype differ."""
    return (bits(actual) != bits(expected)).nonzero().flatten()


def bit_difference(actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    """How `actual` falls short of being `expected` bit for bit, or None. A NaN never passes."""
    if actual.dtype != expected.dtype:
        return f"dtype is {actual.dtype}, expected {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
    if nans := int(actual.isnan().sum()):
        return f"{nans:,} of {actual.numel():,} samples are NaN"
    wrong = differing(actual, expected)
    if not len(wrong):
        return None
    first = int(wrong[0])
    got, wanted = actual.reshape(-1)[first].item(), expected.reshape(-1)[first].item()
    return f"{len(wrong):,} of {actual.numel():,} samples differ, first at {first:,}: {got!r}, expected {wanted!r}"


def with_snr(impact: Impact, actual: torch.Tensor, expected: torch.Tensor, sample_rate: int) -> Impact:
    """Adds how loud the error is, where some audio is wrong. What one side lacks counts as silence."""
    if impact.effect != "audio" or not impact.wrong or not expected.numel():
        return impact
    length = max(actual.numel(), expected.numel())
    wanted, got = (np.pad(as_floats(take), (0, length - take.numel()))[:, None] for take in (expected, actual))
    return impact._replace(snr_db=worst_seam(wanted, got, sample_rate).snr_db)


def impact_in_place(actual: torch.Tensor, expected: torch.Tensor, sample_rate: int, *, allowed: float = 0) -> Impact:
    """Sample by sample, for audio that is not known to have moved. An error of up to `allowed` does not count."""
    got, wanted = as_floats(actual), as_floats(expected)
    shared = min(len(got), len(wanted))
    with np.errstate(invalid="ignore"):
        wrong = int((~(np.abs(got[:shared] - wanted[:shared]) <= allowed)).sum()) + len(got) - shared
    if not wrong and shared == len(wanted):
        return UNMEASURED
    return with_snr(in_samples(sample_rate, lost=len(wanted) - shared, wrong=wrong), actual, expected, sample_rate)


def assert_bitwise_equal(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Raise AssertionError unless dtype, shape and every bit match, and `actual` holds no NaN."""
    __tracebackhide__ = True
    if difference := bit_difference(actual, expected):
        raise AssertionError(f"not bitwise equal: {difference}")


def locate(piece: torch.Tensor, row: torch.Tensor, *, near: int) -> int | None:
    """Where `piece` stands in `row` bit for bit. Of several places, the one closest to `near`."""
    if piece.dtype != row.dtype or not 0 < piece.numel() <= row.numel():
        return None
    needle, haystack = bits(piece), bits(row)
    starts = (haystack[: len(haystack) - len(needle) + 1] == needle[0]).nonzero().flatten()
    for offset in range(1, min(len(needle), 8)):
        starts = starts[haystack[starts + offset] == needle[offset]]
    for start in sorted(starts.tolist(), key=lambda start: abs(start - near))[:256]:
        if torch.equal(haystack[start : start + len(needle)], needle):
            return int(start)
    return None


def tail_rms(audio: torch.Tensor, sample_rate: int) -> float:
    """The RMS of the last 20 ms, where a frame decoded from special codes is heard as a click."""
    tail = audio.reshape(-1)[-(sample_rate // 50) :].double()
    return float(tail.square().mean().sqrt()) if tail.numel() else 0.0
