"""A decoder's tensors out of a much larger checkpoint, from a hub or a folder. Only their bytes are read."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open

from ...reports.model import Scalar
from ..cache import cache_folder, writing_cache
from ..errors import SeamproofError
from .choice import WeightsChoice
from .excerpts import corrupt, download_excerpt, is_whole
from .hub import NotFound, Repository
from .pretrained import Pretrained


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


def _read_tensors(files: Iterable[Path], pretrained: Pretrained, source: str) -> dict[str, torch.Tensor]:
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
        what = f"no tensors under {pretrained.prefix!r}" if pretrained.prefix else "none of the decoder's tensors"
        raise SeamproofError(f"{source} has {what}; give --weights MODEL=… for its own model")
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


def _files_on_hub(hub: Repository, pretrained: Pretrained) -> list[str]:
    single, index = _on_hub(pretrained, pretrained.weights_file), _on_hub(pretrained, _index(pretrained))
    # With no hub in reach, only the cache can say that there is no index.
    if hub.is_cached(single) and not hub.is_cached(index):
        return [single]
    try:
        return [_on_hub(pretrained, shard) for shard in _shards(hub.fetch(index), pretrained)]
    except NotFound:
        return [single]


def _tensors_on_hub(hub: Repository, pretrained: Pretrained) -> dict[str, torch.Tensor]:
    if (pretrained.prefix, pretrained.wanted) == ("", ".*"):
        # Every byte is wanted, so the files go in the standard cache, where other programs find them too.
        return _read_tensors(map(hub.fetch, _files_on_hub(hub, pretrained)), pretrained, hub.name)
    wanted = hashlib.sha256(f"{_on_hub(pretrained, pretrained.prefix)} {pretrained.wanted}".encode()).hexdigest()[:8]
    folder = cache_folder("weights", hub.name.replace("/", "--"), hub.revision)
    excerpt = folder / f"decoder-{wanted}.safetensors"
    # One process downloads. The others wait, and then find the file.
    with writing_cache(), hub.waiting() as locked, FileLock(folder.parent / "lock"):
        locked.set()
        if not is_whole(excerpt):
            shards = _files_on_hub(hub, pretrained)
            if all(map(hub.is_cached, shards)):
                return _read_tensors(map(hub.fetch, shards), pretrained, hub.name)
            download_excerpt(excerpt, hub, shards, pretrained.holds)
        try:
            return _read_tensors([excerpt], pretrained, hub.name)
        except SeamproofError:
            excerpt.unlink()
            raise


def load_checkpoint(choice: WeightsChoice, pretrained: Pretrained, note: Callable[[str], None]) -> Checkpoint:
    """The weights that were asked for, or an error. Nothing here falls back to anything else."""
    if choice.kind == "folder":
        return _from_folder(Path(choice.location), pretrained)
    if not (name := choice.location or pretrained.repository):
        raise SeamproofError("no repository is known for this model; give --weights MODEL=OWNER/REPO or MODEL=DIR")
    pinned = pretrained.revision if name == pretrained.repository else "main"
    hub = Repository(name, choice.revision or pinned, note)
    settings = _settings(hub.fetch(_on_hub(pretrained, pretrained.config_file)), pretrained)
    return Checkpoint(settings, _tensors_on_hub(hub, pretrained), hub.record())
