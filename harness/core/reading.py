"""Reading what an engine or a one-shot decode gives as audio."""

import numpy as np
import torch

from ..errors import SeamproofError


class Unreadable(SeamproofError):
    """Something came in the place of audio. The message says what, and what is needed."""


def _tensor(value: object) -> torch.Tensor:
    if isinstance(value, bytes | bytearray | memoryview):
        if len(data := bytes(value)) % 2:
            raise Unreadable(f"audio as bytes must be whole 16-bit samples, not {len(data):,} bytes")
        value = np.frombuffer(data, "<i2")
    if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
        value = torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.dtype == torch.int16):
        what = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        raise Unreadable(f"audio must be a float or 16-bit tensor or array, or bytes of 16-bit PCM, not {what}")
    return value.detach().to("cpu", copy=True)


def read_audio(value: object) -> torch.Tensor:
    """A flat copy on the CPU."""
    return _tensor(value).reshape(-1)


class Interleaving:
    """Reads the audio of one source as flat, interleaved samples.

    A chunk with as many samples as channels is taken to lie as the source's last one did.
    """

    def __init__(self, channels: int, hop_samples: int) -> None:
        self._channels, self._hop_samples, self._channels_first = channels, hop_samples, True

    def __call__(self, value: object) -> torch.Tensor:
        audio, channels = _tensor(value), self._channels
        shape = list(audio.shape)
        if channels == 1:
            # Mono may come as a row for each frame, but then no row is several frames long.
            sizes = sorted(size for size in shape if size > 1)
            if len(sizes) == 2 and sizes[0] == 2 and sizes[1] > 4 * self._hop_samples:
                raise Unreadable(f"audio of shape {shape} has 2 channels, not 1; declare channels=2")
            return audio.reshape(-1)
        while audio.ndim > 2 and len(audio) == 1:
            audio = audio[0]
        if audio.ndim < 2 or not audio.numel():
            return audio.reshape(-1)
        if audio.ndim > 2 or channels not in audio.shape:
            raise Unreadable(
                f"{channels} channels must come as [{channels}, samples], [samples, {channels}] or flat, not {shape}"
            )
        if len(audio) != audio.shape[1]:
            self._channels_first = len(audio) == channels
        return (audio.T if self._channels_first else audio).reshape(-1)
