"""An excerpt is a safetensors file with only some tensors of a checkpoint on a hub, made from ranges of its shards."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...reports.files import sha256_of, write_atomically
from ..errors import SeamproofError
from .hub import Repository

MAX_DOWNLOAD_BYTES = 8 << 30
_MAX_HEADER_BYTES = 100_000_000

_Range = tuple[str, int, int]


@dataclass(frozen=True)
class _Entry:
    """`data_offsets` count from the end of the header."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def corrupt(name: str, why: str) -> SeamproofError:
    return SeamproofError(f"{name} is not a sound safetensors file ({why}); fetch it again from its source")


def _header(hub: Repository, shard: str) -> tuple[dict[str, _Entry], int]:
    """The entries in file order, and where their data starts. safetensors vets each when it opens the excerpt.

    huggingface_hub's own reader waits out no rate limit, and takes the whole shard from a server that ignores ranges.
    """
    size = hub.size(shard)
    data_start = 8 + int.from_bytes(b"".join(hub.read(shard, 0, min(size, 8))), "little")
    if data_start > min(size, _MAX_HEADER_BYTES):
        raise corrupt(shard, "its header's length is impossible")
    try:
        document = msgspec.json.decode(b"".join(hub.read(shard, 8, data_start)), type=dict[str, object])
        document.pop("__metadata__", None)
        entries = msgspec.convert(document, dict[str, _Entry])
    except msgspec.MsgspecError:
        raise corrupt(shard, "its header does not parse") from None
    stated = max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if data_start + stated != size:
        raise corrupt(shard, f"it holds {size - data_start:,} bytes of tensors and its header says {stated:,}")
    return dict(sorted(entries.items(), key=lambda item: item[1].data_offsets)), data_start


def _plan(hub: Repository, shards: Sequence[str], wanted: Callable[[str], bool]) -> tuple[bytes, list[_Range]]:
    """The excerpt's header, and the fewest ranges that hold its tensors."""
    document, reached, ranges = {}, 0, list[_Range]()
    for shard in shards:
        entries, data_start = _header(hub, shard)
        for tensor in filter(wanted, entries):
            start, stop = (data_start + offset for offset in entries[tensor].data_offsets)
            document[tensor] = {**vars(entries[tensor]), "data_offsets": [reached, reached + stop - start]}
            reached += stop - start
            if ranges and ranges[-1][::2] == (shard, start):
                start = ranges.pop()[1]
            ranges.append((shard, start, stop))
    header = json.dumps(document).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header, ranges


def _seal(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def is_whole(file: Path) -> bool:
    """Whether `file` was finished, and is still as it was then."""
    return file.is_file() and _seal(file).is_file() and _seal(file).read_text(errors="replace") == sha256_of(file)


def download_excerpt(file: Path, hub: Repository, shards: Sequence[str], wanted: Callable[[str], bool]) -> None:
    """It goes on from whatever an earlier attempt left."""
    head, ranges = _plan(hub, shards, wanted)
    total = len(head) + sum(stop - start for _, start, stop in ranges)
    if total > MAX_DOWNLOAD_BYTES:
        raise SeamproofError(f"{total >> 20:,} MiB of weights are past the limit of {MAX_DOWNLOAD_BYTES >> 30} GiB")
    plan = hashlib.sha256(head + repr(ranges).encode()).hexdigest()[:16]
    partial = file.with_name(f"{file.name}.{plan}.part")
    with partial.open("ab") as out:
        out.write(head[out.tell() :])
        place = len(head)
        for shard, start, stop in ranges:
            for block in hub.read(shard, start + out.tell() - place, stop):
                out.write(block)
                hub.note_progress(out.tell(), total)
            place += stop - start
    write_atomically(_seal(file), sha256_of(partial))
    partial.replace(file)
