"""What a client must know about each model: where it speaks, how it is chunked, and where its seed goes."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...oracles.chunking import Chunking
from ...oracles.geometry import Geometry
from ..errors import SeamproofError
from ..registry import DIALECTS

Mode = Literal["chat", "speech", "raw"]


@dataclass(frozen=True, kw_only=True)
class Family:
    """`served_as` recognises a served model's name.

    In vllm-omni, a chat request's `seed` reaches only the first stage. A later stage takes one only as part of a full
    set of sampling settings, which replaces the server's, so `stages` restates the shipped ones.
    """

    name: str
    served_as: str
    mode: Mode
    sample_rate: int
    geometry: Geometry
    stages: tuple[dict[str, Any], ...] = ()


_FAMILIES = (
    Family(
        name="qwen3-omni",
        served_as=r"qwen3[-_ ]?omni",
        mode="chat",
        sample_rate=24_000,
        geometry=Geometry(hop_samples=1920, trim_samples=555),
        stages=(
            {"temperature": 0.0, "max_tokens": 2048, "detokenize": True},
            {
                "temperature": 0.9,
                "top_k": 50,
                "max_tokens": 4096,
                "repetition_penalty": 1.05,
                "detokenize": False,
                "stop_token_ids": [2150],
            },
            {
                "temperature": 0.0,
                "top_p": 1.0,
                "top_k": -1,
                "max_tokens": 65536,
                "repetition_penalty": 1.1,
                "detokenize": True,
            },
        ),
    ),
    Family(
        name="higgs-audio-v3",
        served_as=r"higgs[-_ ]?(audio[-_ ]?v3|tts[-_ ]?3)",
        mode="speech",
        sample_rate=24_000,
        geometry=Geometry(hop_samples=960),
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise SeamproofError(f"--family {name!r} is not one of {', '.join(FAMILIES)}; for another model pass --hop")
    return FAMILIES[name]


def family_serving(model: str) -> Family | None:
    return next((each for each in FAMILIES.values() if re.search(each.served_as, model, re.IGNORECASE)), None)


def chunking_for(
    family: Family | None, engine: str, geometry: dict[str, int], frames: dict[str, int]
) -> Chunking | None:
    """The family's chunking with the given fields of `Geometry` and `Chunking` changed. None if nothing is known."""
    if family:
        shipped = DIALECTS[engine].chunk_frames.get(family.name, {})
        return Chunking(replace(family.geometry, **geometry), **{**shipped, **frames})
    if "hop_samples" in geometry:
        return Chunking(Geometry(**geometry), **frames)
    if geometry or frames:
        raise SeamproofError("chunk settings need the model's geometry; pass --family or --hop as well")
    return None
