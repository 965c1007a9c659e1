"""How one engine's server differs from another's. An engine says so in its own folder, in `server.py`."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

DEFAULT_ENGINE = "vllm-omni"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """`chunk_frames` holds, for each family of models, the fields of `Chunking` that the engine ships.

    With `bare_speech`, speech comes only as headerless PCM, which the response's headers describe, and in events only
    if they are asked for. With `seeds_stages`, a chat request's `seed` reaches only the first stage.
    """

    chunk_frames: Mapping[str, Mapping[str, int]]
    bare_speech: bool = False
    chat_takes_voice: bool = True
    seeds_stages: bool = False


@cache
def dialects() -> dict[str, Dialect]:
    """By the engine's name, which is also the owner that its server gives for its models."""
    folders = sorted(file.parent.name for file in Path(__file__).parent.parent.glob("engines/*/server.py"))
    modules = {name: importlib.import_module(f"..engines.{name}.server", __package__) for name in folders}
    return {name.replace("_", "-"): module.DIALECT for name, module in modules.items()}
