"""Finding the samples in a WAV. A streamed one has placeholders for its sizes, which readers take in different ways."""

import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

MAX_HEADER_BYTES = 16 << 20

_SUBTYPES = {
    (1, 8): "PCM_U8",
    (1, 16): "PCM_16",
    (1, 24): "PCM_24",
    (1, 32): "PCM_32",
    (3, 32): "FLOAT",
    (3, 64): "DOUBLE",
}
_EXTENSIBLE = 0xFFFE
# Writers that cannot know the size put 0, or some number near 2 or 4 GiB.
_LEAST_LARGE_PLACEHOLDER = 1_900_000_000
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_TRAILER_NAME = re.compile(rb"LIST|id3 |ID3 |cue |JUNK")


class BadWav(Exception):
    """The message completes a sentence about the file or stream."""


class ShortHeader(BadWav):
    """More bytes may put it right."""


@dataclass(frozen=True, slots=True)
class Encoding:
    sample_rate: int
    channels: int = 1
    subtype: str = "PCM_16"

    @property
    def frame_bytes(self) -> int:
        (bits,) = (bits for (_, bits), subtype in _SUBTYPES.items() if subtype == self.subtype)
        return self.channels * bits // 8


@dataclass(frozen=True, slots=True)
class Header:
    encoding: Encoding
    data_offset: int
    stated_bytes: int

    @property
    def open_ended(self) -> bool:
        return not 0 < self.stated_bytes < _LEAST_LARGE_PLACEHOLDER


def is_wav(start: bytes) -> bool:
    return start[:4] == b"RIFF" and start[8:12] == b"WAVE"


def _read(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise ShortHeader("ends inside its WAV header")
    return data


def _encoding(body: bytes) -> Encoding:
    if len(body) < 16:
        raise BadWav("has a damaged format chunk")
    tag, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", body)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(body[24:26], "little")
    if (tag, bits) not in _SUBTYPES:
        raise BadWav(f"is neither integer nor float PCM (WAV format {tag}, {bits} bits)")
    encoding = Encoding(rate, channels, _SUBTYPES[tag, bits])
    if not (0 < rate < 1 << 31 and channels and frame_bytes == encoding.frame_bytes):
        raise BadWav(f"has an impossible format ({rate} Hz, {channels} channels, {frame_bytes} bytes a sample)")
    return encoding


def read_header(file: BinaryIO) -> Header:
    if not is_wav(_read(file, 12)):
        raise BadWav("does not begin with a WAV header")
    encoding = None
    while True:
        name, size = struct.unpack("<4sI", _read(file, 8))
        if name == b"data":
            if encoding is None:
                raise BadWav("has no format chunk before its samples")
            return Header(encoding, file.tell(), size)
        if not _CHUNK_NAME.fullmatch(name) or file.tell() + size > MAX_HEADER_BYTES:
            raise BadWav("has a damaged WAV header")
        body = _read(file, size + size % 2)
        if name == b"fmt ":
            encoding = _encoding(body)


def _only_metadata(file: BinaryIO, start: int, end: int) -> bool:
    """Whether these bytes are whole chunks or a tag. Anything else could be audio that a reader would leave out."""
    while start < end:
        file.seek(start)
        head = file.read(8)
        name = head[:4]
        if (name[:3] == b"TAG" and end - start == 128) or name in (b"ID3\x02", b"ID3\x03", b"ID3\x04"):
            return True
        size = int.from_bytes(head[4:], "little")
        if name in (b"RIFF", b"data") or not _CHUNK_NAME.fullmatch(name) or start + 8 + size > end:
            return False
        start += 8 + size + size % 2
    return True


def data_bytes(file: BinaryIO, header: Header) -> int:
    """How many bytes of samples a whole file holds."""
    end, start, size = file.seek(0, 2), header.data_offset, header.stated_bytes
    if header.open_ended:
        # Some writers add their tags after the last sample, although they could not go back to fill in the size.
        near_end = file.seek(max(start, end - (1 << 16)))
        trailers = [near_end + match.start() for match in _TRAILER_NAME.finditer(file.read())]
        size = next((at for at in trailers if _only_metadata(file, at, end)), end) - start
    elif start + size > end:
        raise BadWav(f"is cut short: its header promises {size:,} bytes of samples, and {end - start:,} follow")
    elif not _only_metadata(file, start + size + size % 2, end):
        raise BadWav(f"has {end - start - size:,} bytes after its stated end, as when several WAVs are joined")
    if size % header.encoding.frame_bytes:
        raise BadWav("is cut short in the middle of a sample")
    return size
