"""A decoder's tensors out of a much larger checkpoint, from a hub or a folder. Only their bytes are read."""

import hashlib
import json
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
from .pretrained import Pretrained
from .safetensors_format import Entry, corrupt, header_for, header_length, parse_header


@dataclass(frozen=True)
class Checkpoint:
    """`settings` are the decoder's own, and `tensors` are named without the prefix. `record` goes into the result."""

    settings: dict[str, Any]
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


def _settings(config: Path, pretrained: Pretrained) -> dict[str, Any]:
    if pretrained.section is None:
        return {}
    settings, remedy = _json_object(config.name, config.read_bytes()), "give --weights MODEL=… for its own model"
    for key in pretrained.section:
        if not isinstance(settings.get(key), dict):
            raise SeamproofError(f"the checkpoint's {config.name} has no {key}; {remedy}")
        settings = settings[key]
    for key, assumed in pretrained.assumes.items():
        if settings.get(key, assumed) != assumed:
            raise SeamproofError(f"the checkpoint's {key} is {settings[key]!r}, not {assumed!r}; {remedy}")
    return settings


def _index(pretrained: Pretrained) -> str:
    return f"{pretrained.weights_file}.index.json"


def _shards(index: Path, pretrained: Pretrained) -> list[str]:
    files = _json_object(index.name, index.read_bytes()).get("weight_map")
    if not isinstance(files, dict):
        raise SeamproofError(f"the checkpoint's {index.name} has no weight_map; fetch it again from its source")
    shards = sorted({str(file) for tensor, file in files.items() if pretrained.holds(tensor)})
    if any(PurePosixPath(shard).is_absolute() or ".." in PurePosixPath(shard).parts for shard in shards):
        raise SeamproofError(f"the checkpoint's {index.name} names a file outside the checkpoint")
    return shards


def _no_decoder(source: str, pretrained: Pretrained) -> SeamproofError:
    what = f"no tensors under {pretrained.prefix!r}" if pretrained.prefix else "none of the decoder's tensors"
    return SeamproofError(f"{source} has {what}; give --weights MODEL=… for its own model")


def _read_tensors(files: Sequence[Path], pretrained: Pretrained, source: str) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for file in files:
        try:
            with safe_open(file, framework="pt") as opened:
                names = filter(pretrained.holds, opened.keys())
                tensors |= {name.removeprefix(pretrained.prefix): opened.get_tensor(name) for name in names}
        except FileNotFoundError:
            raise SeamproofError(f"{source} lacks {file.name}, which holds the decoder; copy it there") from None
        except (SafetensorError, OSError) as error:
            raise corrupt(file.name, str(error)) from None
    if not tensors:
        raise _no_decoder(source, pretrained)
    for name, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            raise SeamproofError(f"{name} in {source} is not finite; the file may be corrupt")
    return tensors


def _from_folder(root: Path, pretrained: Pretrained) -> Checkpoint:
    """`root` is a copy of the repository, or of its subfolder alone."""
    folder = root / pretrained.subfolder if (root / pretrained.subfolder).is_dir() else root
    config, source = folder / pretrained.config_file, f"the folder {root.name}"
    if not config.is_file():
        raise SeamproofError(f"{source} has no {config.name}; pass the checkpoint's own folder")
    files = sorted(folder.glob("*.safetensors"))
    if (folder / _index(pretrained)).is_file():
        files = [folder / shard for shard in _shards(folder / _index(pretrained), pretrained)]
    elif not files:
        raise SeamproofError(f"{source} has no safetensors file, and nothing is unpickled; convert its weights")
    return Checkpoint(
        _settings(config, pretrained),
        _read_tensors(files, pretrained, source),
        {"weights": "folder", "weights_source": root.name},
    )


def _on_hub(pretrained: Pretrained, file: str) -> str:
    return str(PurePosixPath(pretrained.subfolder, file))


def _files_on_hub(name: str, commit: str, pretrained: Pretrained, note: Callable[[str], None]) -> list[str]:
    single, index = _on_hub(pretrained, pretrained.weights_file), _on_hub(pretrained, _index(pretrained))
    # With no hub in reach, only the cache can say that there is no index.
    if cached_file(name, commit, single) and not cached_file(name, commit, index):
        return [single]
    try:
        shards = _shards(fetch_files(name, commit, [index], note) / index, pretrained)
    except NotFound:
        return [single]
    return [_on_hub(pretrained, shard) for shard in shards]


def _plan(hub: Ranges, shards: Sequence[str], pretrained: Pretrained) -> tuple[bytes, list[Range]]:
    """A header for the decoder's tensors, and the fewest ranges that hold them."""
    entries: dict[str, Entry] = {}
    ranges: list[Range] = []
    for shard in shards:
        data_start = 8 + header_length(shard, b"".join(hub.read(shard, 0, 8)))
        header = b"".join(hub.read(shard, 8, data_start))
        data_bytes = hub.sizes[shard] - data_start if shard in hub.sizes else None
        for tensor, entry in parse_header(shard, header, data_bytes).items():
            if pretrained.holds(tensor):
                entries[tensor] = entry
                start, stop = (data_start + offset for offset in entry.data_offsets)
                if ranges and ranges[-1][::2] == (shard, start):
                    start = ranges.pop()[1]
                ranges.append((shard, start, stop))
    if not entries:
        raise _no_decoder(hub.repository, pretrained)
    return header_for(entries), ranges


def _tensors_on_hub(
    name: str, commit: str, pretrained: Pretrained, note: Callable[[str], None]
) -> dict[str, torch.Tensor]:
    if (pretrained.prefix, pretrained.wanted) == ("", ".*"):
        # Every byte is wanted, so the files go in the standard cache, where other programs find them too.
        shards = _files_on_hub(name, commit, pretrained, note)
        return _read_tensors([fetch_files(name, commit, [shard], note) / shard for shard in shards], pretrained, name)
    download = Download(name, commit, note)
    wanted = hashlib.sha256(f"{_on_hub(pretrained, pretrained.prefix)} {pretrained.wanted}".encode()).hexdigest()[:8]
    file = download.folder / f"decoder-{wanted}.safetensors"
    with download.alone():
        if not is_whole(file):
            shards = _files_on_hub(name, commit, pretrained, note)
            cached = [found for shard in shards if (found := cached_file(name, commit, shard))]
            if len(cached) == len(shards):
                return _read_tensors(cached, pretrained, name)
            download.assemble(file, *_plan(download.ranges, shards, pretrained))
        try:
            return _read_tensors([file], pretrained, name)
        except SeamproofError:
            discard(file)
            raise


def _from_hub(name: str, revision: str, pretrained: Pretrained, note: Callable[[str], None]) -> Checkpoint:
    config, commit = fetch_file(name, revision, _on_hub(pretrained, pretrained.config_file), note)
    return Checkpoint(
        _settings(config, pretrained),
        _tensors_on_hub(name, commit, pretrained, note),
        {"weights": "pretrained", "weights_source": name, "weights_revision": commit},
    )


def load_checkpoint(choice: WeightsChoice, pretrained: Pretrained, note: Callable[[str], None]) -> Checkpoint:
    """The weights that were asked for, or an error. Nothing here falls back to anything else."""
    if choice.kind == "folder":
        return _from_folder(Path(choice.location), pretrained)
    if not (name := choice.location or pretrained.repository):
        raise SeamproofError("no repository is known for this model; give --weights MODEL=OWNER/REPO or MODEL=DIR")
    pinned = pretrained.revision if name == pretrained.repository else "main"
    return _from_hub(name, choice.revision or pinned, pretrained, note)
