"""A decoder's tensors out of a much larger checkpoint, from a hub or a folder. Only their bytes are read."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from ...reports.model import Scalar
from ..errors import SeamproofError
from .choice import WeightsChoice
from .downloads import Download, Range, discard, fetch_file, is_whole
from .hub import NotFound, Ranges, cached_file, fetch_files
from .safetensors_format import Entry, corrupt, header_for, header_length, parse_header

_CONFIG, _INDEX, _SINGLE = "config.json", "model.safetensors.index.json", "model.safetensors"


@dataclass(frozen=True)
class Layout:
    """Where a model's pretrained decoder is: the tensors under `prefix` whose remaining name matches `wanted`."""

    repository: str
    revision: str
    prefix: str
    wanted: str = ".*"

    def holds(self, tensor: str) -> bool:
        return tensor.startswith(self.prefix) and bool(re.fullmatch(self.wanted, tensor.removeprefix(self.prefix)))


@dataclass(frozen=True)
class Checkpoint:
    """`tensors` are named without the layout's prefix. `record` goes into the result."""

    config: dict[str, Any]
    tensors: dict[str, torch.Tensor]
    record: dict[str, Scalar]


def _json_object(name: str, data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise SeamproofError(f"the checkpoint's {name} is not a JSON object; fetch it again from its source")
    return document


def _shards(index: bytes, layout: Layout) -> list[str]:
    files = _json_object(_INDEX, index).get("weight_map")
    if not isinstance(files, dict):
        raise SeamproofError(f"the checkpoint's {_INDEX} has no weight_map; fetch it again from its source")
    shards = sorted({str(file) for tensor, file in files.items() if layout.holds(tensor)})
    if any(PurePosixPath(shard).is_absolute() or ".." in PurePosixPath(shard).parts for shard in shards):
        raise SeamproofError(f"the checkpoint's {_INDEX} names a file outside the checkpoint")
    return shards


def _no_decoder(source: str, layout: Layout) -> SeamproofError:
    return SeamproofError(f"{source} has no tensors under {layout.prefix!r}; give --weights MODEL=… for its own model")


def _read_tensors(files: Sequence[Path], layout: Layout, source: str) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for file in files:
        try:
            with safe_open(file, framework="pt") as opened:
                names = filter(layout.holds, opened.keys())
                tensors |= {name.removeprefix(layout.prefix): opened.get_tensor(name) for name in names}
        except FileNotFoundError:
            raise SeamproofError(f"{source} lacks {file.name}, which holds the decoder; copy it there") from None
        except (SafetensorError, OSError) as error:
            raise corrupt(file.name, str(error)) from None
    if not tensors:
        raise _no_decoder(source, layout)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise SeamproofError(f"{name} in {source} is not finite floating point; the file may be corrupt")
    return tensors


def _from_folder(folder: Path, layout: Layout) -> Checkpoint:
    if not (folder / _CONFIG).is_file():
        raise SeamproofError(f"the folder {folder.name} has no {_CONFIG}; pass the checkpoint's own folder")
    files = sorted(folder.glob("*.safetensors"))
    if (folder / _INDEX).is_file():
        files = [folder / shard for shard in _shards((folder / _INDEX).read_bytes(), layout)]
    return Checkpoint(
        _json_object(_CONFIG, (folder / _CONFIG).read_bytes()),
        _read_tensors(files, layout, f"the folder {folder.name}"),
        {"weights": "folder", "weights_source": folder.name},
    )


def _files_on_hub(name: str, commit: str, layout: Layout, note: Callable[[str], None]) -> list[str]:
    # With no hub in reach, only the cache can say that there is no index.
    if cached_file(name, commit, _SINGLE) and not cached_file(name, commit, _INDEX):
        return [_SINGLE]
    try:
        return _shards((fetch_files(name, commit, [_INDEX], note) / _INDEX).read_bytes(), layout)
    except NotFound:
        return [_SINGLE]


def _plan(hub: Ranges, shards: Sequence[str], layout: Layout) -> tuple[bytes, list[Range]]:
    """A header for the decoder's tensors, and the fewest ranges that hold them."""
    entries: dict[str, Entry] = {}
    ranges: list[Range] = []
    for shard in shards:
        data_start = 8 + header_length(shard, b"".join(hub.read(shard, 0, 8)))
        header = b"".join(hub.read(shard, 8, data_start))
        data_bytes = hub.sizes[shard] - data_start if shard in hub.sizes else None
        for tensor, entry in parse_header(shard, header, data_bytes).items():
            if layout.holds(tensor):
                entries[tensor] = entry
                start, stop = (data_start + offset for offset in entry.data_offsets)
                if ranges and ranges[-1][::2] == (shard, start):
                    start = ranges.pop()[1]
                ranges.append((shard, start, stop))
    if not entries:
        raise _no_decoder(hub.repository, layout)
    return header_for(entries), ranges


def _tensors_on_hub(name: str, commit: str, layout: Layout, note: Callable[[str], None]) -> dict[str, torch.Tensor]:
    download = Download(name, commit, note)
    wanted = hashlib.sha256(f"{layout.prefix} {layout.wanted}".encode()).hexdigest()[:8]
    file = download.folder / f"decoder-{wanted}.safetensors"
    with download.alone():
        if not is_whole(file):
            shards = _files_on_hub(name, commit, layout, note)
            cached = [found for shard in shards if (found := cached_file(name, commit, shard))]
            if len(cached) == len(shards):
                return _read_tensors(cached, layout, name)
            download.assemble(file, *_plan(download.ranges, shards, layout))
        try:
            return _read_tensors([file], layout, name)
        except SeamproofError:
            discard(file)
            raise


def _from_hub(name: str, revision: str, layout: Layout, note: Callable[[str], None]) -> Checkpoint:
    config, commit = fetch_file(name, revision, _CONFIG, note)
    return Checkpoint(
        _json_object(_CONFIG, config.read_bytes()),
        _tensors_on_hub(name, commit, layout, note),
        {"weights": "pretrained", "weights_source": name, "weights_revision": commit},
    )


def load_checkpoint(choice: WeightsChoice, layout: Layout, note: Callable[[str], None]) -> Checkpoint:
    """The weights that were asked for, or an error. Nothing here falls back to anything else."""
    if choice.kind == "folder":
        return _from_folder(Path(choice.location), layout)
    name = choice.location or layout.repository
    return _from_hub(name, choice.revision or (layout.revision if name == layout.repository else "main"), layout, note)
