"""What the target calls the fields of a payload's metadata. seamproof itself uses the names in `_TRIALS`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from types import ModuleType
from typing import Any

import msgspec
import torch

from ...core.blame import quietly
from ...errors import SeamproofError
from ...loading.definitions import home
from ...loading.source import Source
from .pipelines import producer_of, routes
from .sender import Sender, Transfers, adapter_class
from .streams.payloads import LEFT_FIELD, RIGHT_FIELD, parts_of

_TYPES = "data_entry_keys"
_LEFT_FRAMES, _RIGHT_FRAMES = 3, 2
_SETTINGS = {
    "codec_chunk_frames": 7,
    "initial_codec_chunk_frames": 0,
    "codec_left_context_frames": _LEFT_FRAMES,
    "codec_right_holdback_frames": _RIGHT_FRAMES,
}
_ID, _VOICE_FRAMES, _STEPS = "trial", 2, 40

Sent = Sequence[Any]
"""What one field holds in each payload of a request."""


@dataclass(frozen=True)
class _Trial:
    """The producers of `pipelines` send the field, and `fits` knows it by what it holds and by the payloads' codes.

    A `required` one is sent by every release that has such a pipeline. With `segments`, one ends half way.
    """

    pipelines: tuple[str, ...]
    fits: Callable[[Sent, Sent], bool]
    required: bool = False
    segments: bool = False


def _is(value: object, wanted: object) -> bool:
    value = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
    return type(value) is type(wanted) and value == wanted


def _starts(first: object, later: object = None) -> Callable[[Sent, Sent], bool]:
    return lambda sent, codes: _is(sent[0], first) and (later is None or _is(sent[-2], later))


def _only_last(sent: Sent, codes: Sent) -> bool:
    return _is(sent[-1], True) and not any(_is(each, True) for each in sent[:-1])


_WINDOWS, _HIGGS = ("qwen3_omni_moe", "fish_qwen3_omni", "higgs_multimodal_qwen3"), ("higgs_multimodal_qwen3",)
# A field is none of those before it.
_TRIALS = {
    LEFT_FIELD: _Trial(_WINDOWS, _starts(0, _LEFT_FRAMES), required=True),
    RIGHT_FIELD: _Trial(_HIGGS, _starts(_RIGHT_FRAMES, _RIGHT_FRAMES), required=True),
    "finished": _Trial(_WINDOWS, _only_last, required=True, segments=True),
    "is_segment_finished": _Trial(_WINDOWS, lambda sent, _: any(_is(each, True) for each in sent), segments=True),
    "stream_finished": _Trial(("cosyvoice3", "moss_tts_realtime"), _only_last),
    "req_id": _Trial(("cosyvoice3", "moss_tts_realtime"), _starts([_ID])),
    "code_flat_numel": _Trial(("moss_tts_realtime",), lambda sent, codes: _is(sent[0], len(codes[0]))),
    "ref_context_size": _Trial(("qwen3_tts",), _starts(_VOICE_FRAMES)),
    "ref_context_included": _Trial(("qwen3_tts",), _starts(True)),
    "ref_context_request_id": _Trial(("qwen3_tts",), _starts(_ID)),
}


@cache
def _payload_types(source: Source) -> ModuleType | None:
    """The module that defines a payload's sections. If it has moved, the transfer adapter knows where to."""
    if source.has(_TYPES):
        return source.module(_TYPES)
    unflatten = None if source.is_reference else getattr(home(adapter_class(source)), "unflatten_payload", None)
    return unflatten and inspect.getmodule(unflatten)


def nests_metadata(source: Source) -> bool:
    """Whether a request's metadata travels under "meta", and not beside its codes."""
    return source.is_reference or _payload_types(source) is not None


@cache
def declared_fields(source: Source) -> set[str]:
    """The fields of all the target's payload types."""
    types = vars(module).values() if (module := _payload_types(source)) else ()
    return {name for each in types if isinstance(each, type) for name in inspect.get_annotations(each)}


def has_structs(source: Source) -> bool:
    """Whether payloads are typed. Before they were, some talkers gave their keys outside any section."""
    types = vars(module).values() if (module := _payload_types(source)) else ()
    return any(isinstance(each, type) and issubclass(each, msgspec.Struct) for each in types)


def require_fields(source: Source, *names: str) -> None:
    """For fields that no trial can follow. A target with no payload types has nothing to hold them against."""
    if declared_fields(source) and (missing := set(names) - declared_fields(source)):
        raise SeamproofError(f"the target's payload types have no {min(missing)}; update seamproof if it was renamed")


@cache
def _payloads(source: Source, pipeline: str, segments: bool) -> list[tuple[Any, dict[str, Any]]]:
    """Of one request. A producer that raises sends none; its own check reports that."""
    route, payloads = routes(source)[pipeline], list[Any]()
    sender = Sender(
        Transfers(source, *producer_of(source, route)),
        settings=_SETTINGS,
        stage=route.talker,
        max_running=1,
        put=lambda key, payload: payloads.append(payload),
        fail=lambda request_id, error: None,
    )
    request, row = sender.admit(_ID, _ID, {}, resumable=segments), torch.ones(1, 8, dtype=torch.long)
    # The voice goes under every name that it could have.
    voice = {f"codes.{name}": row.repeat(_VOICE_FRAMES, 1) for name in declared_fields(source)}
    output = {**voice, "codes.audio": row, "audio_codes": row}
    stops = {_STEPS: "stop", **({_STEPS // 2: "segment"} if segments else {})}
    with quietly():
        for step in range(1, _STEPS + 1):
            sender.step(request, output, 1, stops.get(step))
            sender.send()
    return list(map(parts_of, payloads))


@cache
def field_name(source: Source, usual: str) -> str:
    """A field that the payload types no longer have is the one in which the producers now send its value."""
    require_fields(source, "codes", "audio", "meta")
    if not declared_fields(source) or usual in declared_fields(source):
        return usual
    trial, names = _TRIALS[usual], set[str]()
    streaming = [name for name in trial.pipelines if name in routes(source) and routes(source)[name].producer]
    taken = {"request_id", *(field_name(source, each) for each in takewhile(usual.__ne__, _TRIALS))}
    for payloads in (_payloads(source, name, trial.segments) for name in streaming):
        if len(payloads) > 2:
            codes, metadata = zip(*payloads, strict=True)
            others = set().union(*metadata) - taken - _TRIALS.keys()
            names |= {name for name in others if trial.fits([each.get(name) for each in metadata], codes)}
    if len(names) > 1 or (streaming and trial.required and not names):
        raise SeamproofError(f"the target's payloads have no {usual}, nor one field in its place; update seamproof")
    return names.pop() if names else usual


def renamed_fields(source: Source) -> dict[str, str]:
    """The target's name for each field that it does not call as seamproof does."""
    return {usual: name for usual in _TRIALS if (name := field_name(source, usual)) != usual}


def in_own_words(source: Source, meta: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata that seamproof made, as the target's producer would have written it."""
    return {field_name(source, name) if name in _TRIALS else name: value for name, value in meta.items()}
