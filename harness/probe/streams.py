"""Reading the audio out of a response's body, in each mode."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import msgspec

from ..audio.wav import BadWav, Encoding, Header, ShortHeader, data_bytes, is_wav, read_header
from .events import Events
from .families import Mode
from .problems import Problem, malformed, reported

_MAX_HEADER_BYTES = 1 << 16
_MAX_SAMPLE_RATE = 1_000_000

Event = TypeVar("Event")


class Stream(ABC):
    """One response. `feed` gives the PCM of each chunk that a read completes.

    `bare` is the encoding of headerless PCM, and None when WAV was asked for. `ended` says that the server has marked
    the end, and `text` holds what a chat model wrote.
    """

    content_types: ClassVar[tuple[str, ...]] = ("text/event-stream",)

    def __init__(self, bare: Encoding | None) -> None:
        self.encoding = self._bare = bare
        self.ended = False
        self.text = io.StringIO()
        self._events = Events()
        self._head = b""
        self._header: Header | None = None

    @abstractmethod
    def feed(self, read: bytes) -> Iterator[bytes]: ...

    def read_as_stated(self, headers: Mapping[str, str]) -> None:
        """The body is headerless PCM, in the encoding that the response's headers state. `bare` must agree."""
        known = self._bare and self._bare.sample_rate
        try:
            rate, channels, bits = (
                int(headers.get(name, default or 0))
                for name, default in (("x-sample-rate", known), ("x-channels", 1), ("x-bit-depth", 16))
            )
        except ValueError:
            rate = channels = bits = 0
        if not (0 < rate <= _MAX_SAMPLE_RATE and channels > 0):
            raise Problem("the response's headers do not state a sample rate; check --engine, or pass --rate")
        if known not in (None, rate):
            raise Problem(f"the server says that its audio is {rate} Hz, not {known}; drop --rate")
        self.encoding, self._bare = None, Encoding(rate, channels, f"PCM_{bits}")
        self._adopt(self._bare)

    def close(self, received_bytes: int) -> None:
        """The body is over. Raises unless the audio is whole."""
        if not self.ended:
            raise Problem("the stream ended without its closing event", "finish")
        if not self.encoding or not received_bytes:
            raise Problem("the request finished without any audio", "lost")
        if received_bytes % self.encoding.frame_bytes:
            raise Problem("the stream ended in the middle of a sample", "finish")
        if self._header and not self._header.open_ended and received_bytes != self._header.stated_bytes:
            raise malformed(f"its header promises {self._header.stated_bytes:,} bytes, and {received_bytes:,} came")

    def _adopt(self, encoding: Encoding) -> None:
        if encoding.subtype != "PCM_16" or encoding.channels > 2:
            raise Problem(
                f"the audio is {encoding.subtype} in {encoding.channels} channels; serve 16-bit mono or stereo"
            )
        if self.encoding not in (None, encoding):
            raise malformed("the sample rate or the channels change in mid-stream")
        self.encoding = encoding

    def _headerless(self, data: bytes) -> bytes:
        self._head += data[: 12 - len(self._head)]
        if is_wav(self._head):
            raise Problem("the server sends WAV although bare samples were asked for; pass --format wav")
        return data

    def _after_header(self, data: bytes) -> bytes:
        """For a stream with one header at its start, which may come alone or in pieces."""
        if self._header:
            return data
        if self._bare:
            return self._headerless(data)
        self._head += data
        try:
            self._header = read_header(io.BytesIO(self._head))
        except BadWav as error:
            if isinstance(error, ShortHeader) and len(self._head) < _MAX_HEADER_BYTES:
                return b""
            raise _not_wav(error) from None
        self._adopt(self._header.encoding)
        return self._head[self._header.data_offset :]


def _not_wav(error: BadWav) -> Problem:
    return Problem(f"the audio {error}; if the server sends bare samples, pass --format pcm")


def _decode(data: bytes, kind: type[Event]) -> Event:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise malformed(f"an event cannot be read ({error})") from None


def _from_base64(text: str) -> bytes:
    try:
        return msgspec.convert(text, bytes)
    except msgspec.ValidationError:
        raise malformed("an event's audio is not base64") from None


def _require_finished(reason: str | None) -> None:
    if reason in ("abort", "error"):
        raise reported(f"the request finished with the reason {reason!r}")


class _Audio(msgspec.Struct):
    data: str | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    audio: _Audio | None = None


class _Metadata(msgspec.Struct):
    sample_rate_hz: int
    frame_count: int
    channels: int


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    audio_metadata: _Metadata | None = None


class _ChatEvent(msgspec.Struct):
    choices: list[_Choice] = []
    modality: str | None = None
    error: Any = None


class ChatStream(Stream):
    """Text and audio events are mixed. In WAV, each audio event is a whole file.

    vllm-omni puts audio in the `content` of an event whose `modality` says so, and sglang-omni in `audio.data`.
    """

    def feed(self, read: bytes) -> Iterator[bytes]:
        for data in self._events.feed(read):
            if data.strip() == b"[DONE]":
                self.ended = True
                return
            event = _decode(data, _ChatEvent)
            if event.error:
                raise reported(event.error)
            for choice in event.choices:
                _require_finished(choice.finish_reason)
                if choice.delta and choice.delta.audio:
                    yield self._pcm(_from_base64(choice.delta.audio.data or ""), None)
                content = (choice.delta and choice.delta.content) or ""
                if event.modality == "audio":
                    yield self._pcm(_from_base64(content), choice.audio_metadata)
                elif event.modality in (None, "text"):
                    self.text.write(content)

    def _pcm(self, data: bytes, stated: _Metadata | None) -> bytes:
        if data:
            data = self._headerless(data) if self._bare else self._unwrap(data)
        if stated and self.encoding:
            heard = _Metadata(self.encoding.sample_rate, len(data) // self.encoding.frame_bytes, self.encoding.channels)
            if self._bare and (stated.sample_rate_hz, stated.channels) != (heard.sample_rate_hz, heard.channels):
                raise Problem(
                    f"the audio is {stated.sample_rate_hz} Hz in {stated.channels} channels; use --format wav"
                )
            if stated != heard:
                raise malformed(
                    f"a chunk's audio_metadata is {stated}, and its audio is {heard}".replace("_Metadata", "")
                )
        return data

    def _unwrap(self, data: bytes) -> bytes:
        file = io.BytesIO(data)
        try:
            header = read_header(file)
            size = data_bytes(file, header)
        except BadWav as error:
            raise malformed(f"a chunk {error}") if data.startswith(b"RIFF") else _not_wav(error) from None
        self._adopt(header.encoding)
        return data[header.data_offset : header.data_offset + size]


class _SpeechEvent(msgspec.Struct):
    type: str = ""
    audio: str | None = None
    finish_reason: str | None = None
    error: Any = None


class SpeechStream(Stream):
    def feed(self, read: bytes) -> Iterator[bytes]:
        for data in self._events.feed(read):
            event = _decode(data, _SpeechEvent)
            if event.error or event.type == "speech.audio.error":
                raise reported(event.error or "no message")
            if event.type == "speech.audio.done":
                _require_finished(event.finish_reason)
                self.ended = True
                return
            if event.type == "speech.audio.delta":
                yield self._after_header(_from_base64(event.audio or ""))


class RawStream(Stream):
    """The network decides where a read ends, so these chunks say nothing of the server's."""

    content_types = ("audio/", "application/octet-stream")

    def feed(self, read: bytes) -> Iterator[bytes]:
        yield self._after_header(read)

    def close(self, received_bytes: int) -> None:
        self.ended = True
        super().close(received_bytes)


STREAMS: dict[Mode, type[Stream]] = {"chat": ChatStream, "speech": SpeechStream, "raw": RawStream}
