"""Turning a difference between two takes into a finding that can be heard."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import soundfile

from ...oracles.impact import UNMEASURED, Impact, in_samples
from ...oracles.mismatch import count
from ...oracles.snr import samples_off, worst_seam
from ...oracles.takes import Difference, Samples, duration, full_scale
from ...reports.files import sha256_of
from ...reports.model import Finding, Sample, finding_id
from ..core.impacts import stored
from ..errors import SeamproofError

_SECONDS_BEFORE, _SECONDS_AFTER = 1, 3


def write_wav(path: Path, pcm: Samples, sample_rate: int) -> None:
    try:
        soundfile.write(path, pcm, sample_rate, "PCM_16", format="WAV")
    except (OSError, soundfile.SoundFileError):
        raise SeamproofError(f"cannot write {path.name}; free some space or choose another --out") from None


def plain_finding(
    check: str, kinds: Sequence[str], summary: str, detail: Sequence[str], impact: Impact = UNMEASURED
) -> Finding:
    """A finding that was heard, not generated, so it has no case to replay."""
    return Finding(
        id=finding_id(check, kinds),
        kinds=list(kinds),
        summary=summary,
        detail=list(detail),
        case={},
        impact=stored(impact),
        worst=stored(impact),
    )


def _impact(difference: Difference, expected: Samples, actual: Samples, rate: int, least_db: float | None) -> Impact:
    """The lengths show what all the differences add up to, and the first of them how the audio moved."""
    excess, kind = len(actual) - len(expected), difference.kind
    if kind == "wrong-value" and not excess:
        impact = in_samples(rate, wrong=samples_off(expected, actual, least_db or math.inf) or difference.samples)
        return impact._replace(snr_db=worst_seam(expected, actual, rate).snr_db)
    amounts = {"lost": max(0, -excess), "repeated": 0, "wrong": 0}
    amount = kind if kind in amounts else "wrong"
    amounts[amount] = max(difference.samples, amounts["lost"] if kind == "lost" else excess)
    return in_samples(rate, **amounts)


def audible_finding(
    check: str,
    difference: Difference,
    takes: Mapping[str, tuple[str, Samples]],
    sample_rate: int,
    scratch: Path,
    least_db: float | None = None,
) -> Finding:
    """`takes` holds the name and samples of "expected" and "actual". An excerpt of each is left under `scratch`."""
    start = max(0, difference.first - _SECONDS_BEFORE * sample_rate)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    lines = []
    for role, (name, take) in takes.items():
        mono = np.nan_to_num(full_scale(take[start : difference.first + _SECONDS_AFTER * sample_rate])).clip(-1, 1)
        pcm = np.floor(mono.mean(axis=1) * 32768).clip(-32768, 32767).astype(np.int16)
        write_wav(folder / f"{role}.wav", pcm, sample_rate)
        lines.append(f"{role:<9} {name}  {count(len(take), 'sample')} ({duration(len(take), sample_rate)})")
    lines += [f"excerpts  from sample {start:,}"]
    impact = _impact(difference, takes["expected"][1], takes["actual"][1], sample_rate, least_db)
    finding = plain_finding(
        check, [difference.kind], "; ".join([difference.summary, *difference.detail]), lines, impact
    )
    finding.sample = Sample(sample_rate, start=start, fault=difference.first - start)
    finding.folder, finding.files = str(folder), {file.name: sha256_of(file) for file in sorted(folder.iterdir())}
    return finding
