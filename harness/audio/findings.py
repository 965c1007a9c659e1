"""Turning a difference between two takes into a finding that can be heard."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import soundfile

from ...oracles.mismatch import count
from ...oracles.takes import Difference, Samples, duration, full_scale
from ...reports.files import sha256_of
from ...reports.model import Finding, finding_id
from ..errors import SeamproofError

_SECONDS_BEFORE, _SECONDS_AFTER = 1, 3


def write_wav(path: Path, pcm: Samples, sample_rate: int) -> None:
    try:
        soundfile.write(path, pcm, sample_rate, "PCM_16", format="WAV")
    except (OSError, soundfile.SoundFileError):
        raise SeamproofError(f"cannot write {path.name}; free some space or choose another --out") from None


def plain_finding(check: str, kinds: Sequence[str], summary: str, detail: Sequence[str]) -> Finding:
    """A finding that was heard, not generated, so it has no case to replay."""
    return Finding(id=finding_id(check, kinds), kinds=list(kinds), summary=summary, detail=list(detail), case={})


def audible_finding(
    check: str, difference: Difference, takes: Mapping[str, tuple[str, Samples]], sample_rate: int, scratch: Path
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
    finding = plain_finding(check, [difference.kind], "; ".join([difference.summary, *difference.detail]), lines)
    finding.folder, finding.files = str(folder), {file.name: sha256_of(file) for file in sorted(folder.iterdir())}
    return finding
