"""Saving the tensors of a failed comparison, and a WAV of each side to listen to."""

import wave
from pathlib import Path

import torch
from safetensors.torch import save

from ...oracles.mismatch import Audio
from ...reports.files import sha256_of
from ..errors import SeamproofError


def _write_wav(path: Path, samples: torch.Tensor, sample_rate: int) -> None:
    pcm = (samples.reshape(-1).double().nan_to_num() * 32768).floor().clamp(-32768, 32767).numpy().astype("<i2")
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(sample_rate)
        wav.writeframes(pcm.tobytes())


def save_audio(audio: Audio, folder: Path) -> dict[str, str]:
    """Returns each file's hash. The tensors keep their dtype and bits; the WAVs are 16-bit, for ears only."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in audio.tensors.items()}
    try:
        (folder / "tensors.safetensors").write_bytes(save(tensors))
        for name in ("expected", "actual"):
            _write_wav(folder / f"{name}.wav", tensors[name], audio.sample_rate)
    except OSError as error:
        raise SeamproofError(f"cannot save the evidence: {error.strerror}; free some space and run again") from None
    return {file.name: sha256_of(file) for file in sorted(folder.iterdir())}
