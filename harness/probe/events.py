"""Server-sent events, from reads that may end anywhere."""

import codecs
import re
from collections.abc import Iterator

from .problems import Problem

MAX_EVENT_BYTES = 64 << 20

_LINE_END = re.compile(rb"\r\n|\r|\n")


class Events:
    """Gives each event's data. Memory is bounded even if a line or an event never ends."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_return = False

    def feed(self, read: bytes) -> Iterator[bytes]:
        if not read:
            return
        # A CR that ended the last read may have been half of a CRLF.
        *whole, rest = _LINE_END.split(read.removeprefix(b"\n") if self._after_return else read)
        self._after_return = read.endswith(b"\r")
        for end in whole:
            line, self._line = (self._line + end).removeprefix(codecs.BOM_UTF8), bytearray()
            name, _, value = line.partition(b":")
            if name == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif not line:
                data, self._data = bytes(self._data[:-1]), bytearray()
                if data:
                    yield data
        self._line += rest
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise Problem(f"one event is over the limit of {MAX_EVENT_BYTES >> 20} MiB; check that the server streams")
