"""Two saved takes, compared bit for bit, or by their worst 20 ms."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...oracles.snr import window_samples, worst_seam
from ...oracles.takes import Difference, duration, first_difference
from ...reports.files import sha256_of
from ...reports.model import Measurement, Result, Seam, storable_db
from ..errors import SeamproofError
from .files import RAW_SUFFIXES, Recording, open_recording, share_dtype
from .findings import audible_finding
from .wav import Encoding

CHECK, METHOD = "audio/identical", "samples"


def _open_both(
    stack: ExitStack, paths: tuple[Path, Path], rate: int | None, channels: int | None, subtype: str
) -> tuple[Recording, Recording]:
    """A raw file takes what the options leave out from the other file's header, so that one is opened first."""
    raw = Encoding(rate, channels or 1, subtype) if rate else None
    opened = {}
    for path in sorted(paths, key=lambda path: path.suffix.lower() in RAW_SUFFIXES):
        opened[path] = stack.enter_context(open_recording(path, raw))
        like = opened[path].encoding
        raw = replace(like, sample_rate=rate or like.sample_rate, channels=channels or like.channels, subtype=subtype)
    return opened[paths[0]], opened[paths[1]]


def _require_comparable(expected: Recording, actual: Recording) -> None:
    one, other = expected.encoding, actual.encoding
    if one.sample_rate != other.sample_rate:
        raise SeamproofError(
            f"the sample rates differ: {expected.path} has {one.sample_rate:,} Hz and {actual.path} has "
            f"{other.sample_rate:,} Hz; save both at the model's own rate"
        )
    if one.channels != other.channels:
        raise SeamproofError(
            f"the channels differ: {expected.path} has {one.channels} and {actual.path} has {other.channels}; "
            "save both as the model made them"
        )
    if not len(expected) and not len(actual):
        raise SeamproofError("neither file holds any samples, so there is nothing to compare; save the takes again")


def _difference(
    expected: Recording, actual: Recording, least_db: float | None
) -> tuple[Difference | None, Seam | None]:
    """Takes of different lengths differ, however low the bar."""
    rate = expected.encoding.sample_rate
    if least_db is None or len(expected) != len(actual):
        return first_difference(expected, actual, rate), None
    snr_db, start = worst_seam(expected, actual, rate)
    summary = (
        f"from sample {start:,} ({duration(start, rate)}): the worst 20 ms have an SNR of {snr_db:.1f} dB, "
        f"and --min-snr asks for {least_db:g} dB"
    )
    wrong = Difference("wrong-value", start, min(len(actual), window_samples(rate)), summary)
    return wrong if snr_db < least_db else None, Seam(storable_db(snr_db))


def compare_files(
    paths: tuple[Path, Path],
    names: tuple[str, str],
    scratch: Path,
    *,
    rate: int | None = None,
    channels: int | None = None,
    subtype: str = "PCM_16",
    min_snr_db: float | None = None,
) -> Result:
    """The first path is the expected take. `rate`, `channels` and `subtype` describe raw files."""
    started = time.monotonic()
    with ExitStack() as stack:
        expected, actual = _open_both(stack, paths, rate, channels, subtype)
        _require_comparable(expected, actual)
        share_dtype(expected, actual)
        rate = expected.encoding.sample_rate
        takes = {"expected": (names[0], expected), "actual": (names[1], actual)}
        difference, seam = _difference(expected, actual, min_snr_db)
        findings = [audible_finding(CHECK, difference, takes, rate, scratch, min_snr_db)] if difference else []
        result = Result(
            check=CHECK,
            method=METHOD,
            verdict="fail" if difference else "pass",
            cases=1,
            failed=1 if difference else 0,
            findings=findings,
            seam=seam,
            setup={"sample_rate": rate, "channels": expected.encoding.channels},
        )
        for role, recording in (("expected", expected), ("actual", actual)):
            result.setup |= {
                f"{role}_encoding": recording.encoding.subtype,
                f"{role}_sha256": sha256_of(recording.path),
            }
            result.counters[f"{role}_samples"] = len(recording)
    if difference:
        result.counters |= {"first_difference": difference.first, "difference_samples": difference.samples}
    elif seam is None:
        result.measurements = [Measurement("identical", result.counters["actual_samples"], "samples")]
    result.seconds = round(time.monotonic() - started, 3)
    return result
