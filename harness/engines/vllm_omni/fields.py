"""What the target calls the fields of a payload's metadata. seamproof itself uses the names in `_TRIALS`."""

import inspect
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

import torch

from ...core.blame import quietly
from ...errors import SeamproofError
from ...loading.source import Source
from .pipelines import producer_of, routes
from .sender import ADAPTER, Sender, Transfers
from .streams.payloads import LEFT_FIELD, RIGHT_FIELD, parts_of

_TYPES = "data_entry_keys"
_LEFT_FRAMES, _RIGHT_FRAMES = 3, 2
_SETTINGS = {
    "codec_chunk_frames": 7,
    "initial_codec_chunk_frames": 0,
    "codec_left_context_frames": _LEFT_FRAMES,
    "codec_right_holdback_frames": _RIGHT_FRAMES,
}
# The pipelines whose producers send each field, and what it holds in their first payload and in a late one.
_TRIALS = {
    LEFT_FIELD: (("qwen3_omni_moe", "fish_qwen3_omni", "higgs_multimodal_qwen3"), (0, _LEFT_FRAMES)),
    RIGHT_FIELD: (("higgs_multimodal_qwen3",), (_RIGHT_FRAMES, _RIGHT_FRAMES)),
}


@cache
def _payload_types(source: Source) -> ModuleType | None:
    """The module that defines a payload's sections. If it has moved, the transfer adapter knows where to."""
    if source.has(_TYPES):
        return source.module(_TYPES)
    unflatten = getattr(source.module(ADAPTER), "unflatten_payload", None) if source.has(ADAPTER) else None
    return unflatten and inspect.getmodule(unflatten)


def nests_metadata(source: Source) -> bool:
    """Whether a request's metadata travels under "meta", and not beside its codes."""
    return source.is_reference or _payload_types(source) is not None


@cache
def declared_fields(source: Source) -> set[str]:
    """The fields of all the target's payload types."""
    types = vars(module).values() if (module := _payload_types(source)) else ()
    return {name for each in types if isinstance(each, type) for name in inspect.get_annotations(each)}


@cache
def _metadata_sent(source: Source, pipeline: str) -> list[Mapping[str, Any]]:
    """Of each payload of an unfinished request. A producer that raises sends none; its own check reports that."""
    route, payloads = routes(source)[pipeline], list[Any]()
    sender = Sender(
        Transfers(source, *producer_of(source, route)),
        settings=_SETTINGS,
        stage=route.talker,
        max_running=1,
        put=lambda key, payload: payloads.append(payload),
        fail=lambda request_id, error: None,
    )
    request, row = sender.admit("trial", "trial", {}, resumable=False), torch.ones(1, 8, dtype=torch.long)
    with quietly():
        for _ in range(40):
            sender.step(request, {"codes.audio": row, "audio_codes": row}, 1, None)
            sender.send()
    return [parts_of(payload)[1] for payload in payloads]


@cache
def field_name(source: Source, usual: str) -> str:
    """A field that the payload types no longer have is the one in which the producers now send its value."""
    if not declared_fields(source) or usual in declared_fields(source):
        return usual
    pipelines, values = _TRIALS[usual]
    streaming = [name for name in pipelines if name in routes(source) and routes(source)[name].producer]
    if not streaming:
        return usual
    names = set()
    for sent in filter(None, (_metadata_sent(source, name) for name in streaming)):
        numbers = (name for name, value in sent[-1].items() if type(value) is int)
        names |= {name for name in numbers if (sent[0].get(name), sent[-1][name]) == values}
    if len(names) != 1:
        raise SeamproofError(f"the target's payloads have no {usual}, nor one field in its place; update seamproof")
    return names.pop()


def renamed_fields(source: Source) -> dict[str, str]:
    """The target's name for each field that it does not call as seamproof does."""
    return {usual: name for usual in _TRIALS if (name := field_name(source, usual)) != usual}


def in_own_words(source: Source, meta: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata that seamproof made, as the target's producer would have written it."""
    return {field_name(source, name) if name in _TRIALS else name: value for name, value in meta.items()}
