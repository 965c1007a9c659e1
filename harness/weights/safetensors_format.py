"""The safetensors header, which says where each tensor's bytes are."""

import json
import math
from dataclasses import dataclass

import msgspec

from ..errors import SeamproofError

MAX_HEADER_BYTES = 100_000_000

_ITEM_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class Entry:
    """`data_offsets` count from the end of the header."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


def corrupt(name: str, why: str) -> SeamproofError:
    return SeamproofError(f"{name} is not a sound safetensors file ({why}); fetch it again from its source")


def header_length(name: str, first_bytes: bytes) -> int:
    length = int.from_bytes(first_bytes, "little")
    if len(first_bytes) != 8 or not 2 <= length <= MAX_HEADER_BYTES:
        raise corrupt(name, "its header's length is impossible")
    return length


def parse_header(name: str, header: bytes, data_bytes: int | None) -> dict[str, Entry]:
    """The entries in file order. They must tile the data exactly, which catches a cut or shifted file."""
    try:
        document = msgspec.json.decode(header, type=dict[str, object])
        document.pop("__metadata__", None)
        entries = dict(
            sorted(msgspec.convert(document, dict[str, Entry]).items(), key=lambda item: item[1].data_offsets)
        )
    except msgspec.MsgspecError:
        raise corrupt(name, "its header does not parse") from None
    reached = 0
    for tensor, entry in entries.items():
        item_bytes = _ITEM_BYTES.get(entry.dtype)
        misfits = item_bytes is not None and entry.size != item_bytes * math.prod(entry.shape)
        if entry.data_offsets[0] != reached or entry.size < 0 or misfits:
            raise corrupt(name, f"the offsets of {tensor} are wrong")
        reached += entry.size
    if data_bytes is not None and data_bytes != reached:
        raise corrupt(name, f"it holds {data_bytes:,} bytes of tensors and its header says {reached:,}")
    return entries


def header_for(entries: dict[str, Entry]) -> bytes:
    """The start of a file that holds just these tensors, one after another."""
    document, reached = {}, 0
    for tensor, entry in entries.items():
        document[tensor] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [reached, reached + entry.size]}
        reached += entry.size
    header = json.dumps(document).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header
