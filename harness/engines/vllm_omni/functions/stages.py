"""How the engine's runner configures and calls a decoder stage. It is the same for nearly every model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .....oracles.crop_cases import Call
from .....oracles.stage_cases import holdback_frames
from ....core.blame import Double, mark_incomplete
from ....core.crops.driver import Engine
from ....core.crops.tap import Tap
from ....core.instances import fresh_copy
from ....errors import SeamproofError
from ....loading.layout import MODELS
from ....loading.source import Source, double, member, require_signature
from .names import (
    COUNTS,
    INFORMATION,
    LEFT_FIELD,
    ON_FINISH,
    RIGHT_FIELD,
    nests_metadata,
    require_fields,
    require_keywords,
)

Info = dict[str, Any]


def stage_keywords(infos: list[Info] | None, counts: Sequence[int]) -> dict[str, object]:
    return {INFORMATION: infos, COUNTS: list(counts)}


def stage_class(source: Source, folder: str, file: str, name: str) -> Any:
    """The stage's class. A target without the model is a skip; one with the model and without the class an error."""
    if source.is_reference:
        source.require_any(f"decoder stage for {folder.replace('_', '-')}")
    source.require_any(folder.replace("_", "-"), f"{MODELS}.{folder}")
    if not nests_metadata(source):
        raise SeamproofError("seamproof cannot call decoder stages that take flat metadata; check 0.22.0 or later")
    cls = source.registered(f"{MODELS}.{folder}.{file}", name)
    require_fields(source, LEFT_FIELD)
    require_keywords(source, cls, INFORMATION, COUNTS)
    require_signature(cls.forward, "self", input_ids=None, positions=None, **stage_keywords(None, []))
    return cls


def vllm_config(device: object, extra: Mapping[str, object], **model: object) -> Double:
    """`extra` holds the connector's settings, as a deploy file would."""
    settings = {
        "model": "seeded",
        "hf_config": Double(),
        "async_chunk": True,
        "stage_connector_config": {"extra": extra},
    }
    return Double(model_config=Double(**{**settings, **model}), device_config=Double(device=device), quant_config=None)


def construct(cls: Any, config: Double) -> Any:
    require_signature(cls, vllm_config=None)
    return cls(vllm_config=config)


def assemble(cls: Any, **attributes: object) -> Any:
    """An instance whose `__init__` needs a whole engine, with only what its `forward` reads."""
    instance = object.__new__(cls)
    nn.Module.__init__(instance)
    vars(instance).update(attributes)
    mark_incomplete(instance)
    return instance


def install(stage: object, **attributes: object) -> None:
    """Put things where the stage's loader would. If it has no such place, it would not use them."""
    for name, value in attributes.items():
        member(stage, name)
        vars(stage)[name] = double(name, value) if inspect.isfunction(value) or isinstance(value, Tap) else value


def run_stage(
    stage: Any, ids: Sequence[torch.Tensor], infos: list[Info] | None, *, key: str = "model_outputs", **more: object
) -> Any:
    """One forward pass over each request's ids. Flat audio comes back as `[1, samples]`, anything else as it is."""
    flat = torch.cat([each.reshape(-1) for each in ids])
    output = stage.forward(
        input_ids=flat,
        positions=torch.arange(len(flat), device=flat.device),
        **stage_keywords(infos, [each.numel() for each in ids]),
        **more,
    )
    audios = getattr(output, "multimodal_outputs", None)
    if not isinstance(audios, Mapping) or not isinstance(audios.get(key), list | tuple):
        raise SeamproofError(f"{type(stage).__name__}.forward returns no list under {key!r}; update seamproof")
    return [audio[None] if isinstance(audio, torch.Tensor) and audio.ndim == 1 else audio for audio in audios[key]]


def finish(stage: object, request_id: str) -> None:
    """As the runner tells a stage that a request has left."""
    if hasattr(stage, ON_FINISH):
        getattr(stage, ON_FINISH)({request_id})


def window_infos(call: Call, *, holdback: bool = False) -> list[Info] | None:
    if not call.described:
        return None
    metas = [{LEFT_FIELD: call.context_frames(row)} for row in range(len(call.requests))]
    if holdback:
        metas = [{**meta, RIGHT_FIELD: holdback_frames(call, row)} for row, meta in enumerate(metas)]
    return [{"meta": meta} for meta in metas]


def send_ids(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
    """The codes are the request's token ids, a codebook after another."""
    return run_stage(stage, windows, window_infos(call))


def send_tensors(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
    """The codes travel beside the metadata, and the request has one placeholder id."""
    if (infos := window_infos(call)) is None:
        return send_ids(stage, windows, call)
    infos = [{**info, "codes": {"audio": window.cpu()}} for info, window in zip(infos, windows, strict=True)]
    return run_stage(stage, [window.new_zeros(1) for window in windows], infos)


def engines(stage: Any, send: Callable[[Any, Sequence[torch.Tensor], Call], Any] = send_ids) -> Callable[[], Engine]:
    def new_engine() -> Engine:
        instance = fresh_copy(stage)
        return lambda windows, call: send(instance, windows, call)

    return new_engine
