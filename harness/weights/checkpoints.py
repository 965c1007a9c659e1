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
from .downloads import Download, Range, discard, is_whole
from .hub import NotFound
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


def _plan(download: Download, layout: Layout) -> tuple[dict[str, Entry], list[Range]]:
    """The decoder's tensors, and the fewest ranges that hold them."""
    repository = download.repository
    try:
        shards = _shards(download.small_file(_INDEX), layout)
    except NotFound:
        shards = [_SINGLE]
    entries: dict[str, Entry] = {}
    ranges: list[Range] = []
    for shard in shards:
        data_start = 8 + header_length(shard, b"".join(repository.read(shard, 0, 8)))
        header = b"".join(repository.read(shard, 8, data_start))
        data_bytes = repository.sizes[shard] - data_start if shard in repository.sizes else None
        for tensor, entry in parse_header(shard, header, data_bytes).items():
            if layout.holds(tensor):
                entries[tensor] = entry
                start, stop = (data_start + offset for offset in entry.data_offsets)
                if ranges and ranges[-1][::2] == (shard, start):
                    start = ranges.pop()[1]
                ranges.append((shard, start, stop))
    if not entries:
        raise _no_decoder(repository.name, layout)
    return entries, ranges


def _from_hub(name: str, revision: str, layout: Layout, note: Callable[[str], None]) -> Checkpoint:
    download = Download(name, revision, note)
    folder = download.pin(_CONFIG)
    file = folder / f"decoder-{hashlib.sha256(f'{layout.prefix} {layout.wanted}'.encode()).hexdigest()[:8]}.safetensors"
    with download.alone():
        config = download.whole_file(_CONFIG, folder / _CONFIG)
        if not is_whole(file):
            entries, ranges = _plan(download, layout)
            download.assemble(file, header_for(entries), ranges)
        try:
            settings, tensors = _json_object(_CONFIG, config.read_bytes()), _read_tensors([file], layout, name)
        except SeamproofError:
            discard(config)
            discard(file)
            raise
    record: dict[str, Scalar] = {"weights_source": name, "weights_revision": download.repository.revision}
    return Checkpoint(settings, tensors, {"weights": "pretrained", **record})


def load_checkpoint(choice: WeightsChoice, layout: Layout, note: Callable[[str], None]) -> Checkpoint:
    """The weights that were asked for, or an error. Nothing here falls back to anything else."""
    if choice.kind == "folder":
        return _from_folder(Path(choice.location), layout)
    name = choice.location or layout.repository
    return _from_hub(name, choice.revision or (layout.revision if name == layout.repository else "main"), layout, note)
