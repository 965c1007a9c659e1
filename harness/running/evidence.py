"""Saving the tensors of a failed comparison, a WAV of each side, and a sample of the fault to hear."""

import wave
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from ...oracles.envelope import as_floats
from ...oracles.mismatch import Audio, Mismatch
from ...reports.files import sha256_of
from ...reports.model import Sample
from ..core.impacts import stored
from ..errors import scrub

# How much of a long take is kept on each side of the fault.
_AROUND_SECONDS = 1


def _write_wav(path: Path, samples: torch.Tensor, audio: Audio) -> None:
    samples = samples.reshape(-1)[: samples.numel() - samples.numel() % audio.channels]
    pcm = (samples.double().nan_to_num() * 32768).floor().clamp(-32768, 32767).numpy().astype("<i2")
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(audio.channels)
        wav.setsampwidth(2)
        wav.setframerate(audio.sample_rate // audio.channels)
        wav.writeframes(pcm.tobytes())


def _fault_at(audio: Audio) -> int:
    """Where one side ends early, or the error first comes to a quarter of its peak."""
    expected, actual = (as_floats(audio.tensors[side]) for side in ("expected", "actual"))
    length, shared = max(len(expected), len(actual)), min(len(expected), len(actual))
    with np.errstate(invalid="ignore"):
        error = np.abs(np.pad(expected, (0, length - len(expected))) - np.pad(actual, (0, length - len(actual))))
    error[np.isnan(error)] = np.inf
    return min(shared, int((error >= error.max() / 4).argmax())) if error.any() else shared


def _save_sample(heard: Mismatch, audio: Audio, folder: Path) -> Sample:
    before, after = (as_floats(torch.empty(0) if side is None else side) for side in (audio.before, audio.after))
    rate, fault = audio.sample_rate, len(before) + _fault_at(audio)
    takes = {
        side: torch.from_numpy(np.concatenate([before, as_floats(audio.tensors[side]), after]))
        for side in ("expected", "actual")
    }
    span = 2 * _AROUND_SECONDS * rate
    # Near either end, the other side makes up the length.
    start = max(0, min(fault - span // 2, max(map(len, takes.values())) - span))
    start -= start % audio.channels
    for side, take in takes.items():
        _write_wav(folder / f"hear-{side}.wav", take[start : start + span], audio)
    lines = [*heard.detail, scrub(heard.summary)]
    return Sample(rate, start=start, fault=fault - start, lines=lines, impact=stored(heard.impact))


def save_audio(audio: Audio, heard: Mismatch | None, folder: Path) -> tuple[dict[str, str], Sample | None]:
    """The simplest case's `audio`, and an excerpt of the case that is best `heard`. Returns each file's hash.

    The tensors keep their dtype and bits; the WAVs are 16-bit, for ears only.
    """
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in audio.tensors.items()}
    (folder / "tensors.safetensors").write_bytes(save(tensors))
    for name in ("expected", "actual"):
        _write_wav(folder / f"{name}.wav", tensors[name], audio)
    sample = _save_sample(heard, heard.audio, folder) if heard and heard.audio else None
    return {file.name: sha256_of(file) for file in sorted(folder.iterdir())}, sample
