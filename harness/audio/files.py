"""Saved takes, read a stretch at a time."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import soundfile

from ...oracles.takes import Block
from ..errors import SeamproofError
from .wav import BadWav, Encoding, data_bytes, is_wav, read_header

MAX_CHANNELS = 8
RAW_SUFFIXES = (".pcm", ".raw")

# The narrowest dtype that holds each lossless subtype exactly. Each dtype also holds all those before it.
_DTYPES = {
    **dict.fromkeys(["PCM_S8", "PCM_U8", "PCM_16"], "int16"),
    **dict.fromkeys(["PCM_24", "PCM_32"], "int32"),
    **dict.fromkeys(["FLOAT", "DOUBLE"], "float64"),
}
_UNKNOWN_LENGTH = 1 << 62


class _Stretch(io.RawIOBase):
    """Part of a file, as a file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._at = file, start, size, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._at)
        data = self._file.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class Recording:
    """An open take. It slices to `[samples, channels]` of `dtype`."""

    def __init__(self, path: Path, sound: soundfile.SoundFile) -> None:
        self.path, self._sound = path, sound
        self.encoding = Encoding(sound.samplerate, sound.channels, sound.subtype)
        self.dtype = _DTYPES[sound.subtype]

    def __len__(self) -> int:
        return int(self._sound.frames)

    def __getitem__(self, span: slice, /) -> Block:
        start, stop, _ = span.indices(len(self))
        try:
            if self._sound.tell() != start < stop:
                self._sound.seek(start)
            block: Block = self._sound.read(stop - start, dtype=self.dtype, always_2d=True)
            if len(block) == stop - start:
                return block
        except soundfile.SoundFileError:
            pass
        raise SeamproofError(f"{self.path} is damaged or cut short after sample {start:,}; copy or save it again")


def share_dtype(*recordings: Recording) -> None:
    """Make them all slice to one dtype that loses nothing of any."""
    widest = max((each.dtype for each in recordings), key=list(_DTYPES.values()).index)
    for each in recordings:
        each.dtype = widest


def _headerless(file: BinaryIO, start: int, size: int, encoding: Encoding) -> soundfile.SoundFile:
    layout = {"samplerate": encoding.sample_rate, "channels": encoding.channels, "subtype": encoding.subtype}
    return soundfile.SoundFile(_Stretch(file, start, size), "r", format="RAW", endian="LITTLE", **layout)


def _open_sound(path: Path, file: BinaryIO, raw: Encoding | None) -> soundfile.SoundFile:
    wav, size = is_wav(file.read(12)), file.seek(0, 2)
    file.seek(0)
    if wav:
        header = read_header(file)
        return _headerless(file, header.data_offset, data_bytes(file, header), header.encoding)
    if path.suffix.lower() in RAW_SUFFIXES:
        if raw is None:
            raise SeamproofError(f"{path} has no header to give its sample rate; pass --rate")
        if size % raw.frame_bytes:
            raise SeamproofError(f"{path} ends in the middle of a sample; check --channels and --encoding")
        return _headerless(file, 0, size, raw)
    if not size:
        raise SeamproofError(f"{path} is empty; save the take again")
    return soundfile.SoundFile(_Stretch(file, 0, size), "r")


@contextmanager
def open_recording(path: Path, raw: Encoding | None = None) -> Iterator[Recording]:
    """`raw` is how to read a .pcm or .raw file."""
    with ExitStack() as stack:
        try:
            if path.exists() and not path.is_file():
                raise SeamproofError(f"{path} is not a regular file; pass a saved take")
            sound = stack.enter_context(_open_sound(path, stack.enter_context(path.open("rb")), raw))
        except OSError as error:
            raise SeamproofError(f"cannot read {path}: {error.strerror}; check the path") from None
        except BadWav as error:
            raise SeamproofError(f"{path} {error}; save it again as one PCM WAV") from None
        except soundfile.SoundFileError:
            raise SeamproofError(f"{path} is not audio in WAV or FLAC; if it is raw PCM, name it .pcm") from None
        if sound.subtype not in _DTYPES:
            raise SeamproofError(f"{path} is lossy ({sound.subtype}), so its bits mean nothing; use WAV or FLAC")
        if sound.frames >= _UNKNOWN_LENGTH:
            raise SeamproofError(f"{path} does not state its length; encode it again to a file, not to a pipe")
        if sound.channels > MAX_CHANNELS:
            raise SeamproofError(f"{path} has {sound.channels} channels, over the limit of {MAX_CHANNELS}; split it")
        yield Recording(path, sound)
