"""How the engine's runner configures and calls a decoder stage. It is the same for nearly every model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ....oracles.crop_cases import Call
from ....oracles.stage_cases import holdback_frames
from ...core.blame import Double, mark_incomplete, quietly
from ...core.crops.driver import Engine
from ...core.crops.tap import Tap
from ...core.instances import fresh_copy
from ...errors import SeamproofError
from ...loading.layout import MODELS
from ...loading.runtime import WORKING
from ...loading.source import Source, double, member, name_in, require_signature
from ...loading.standins import StandIn
from .fields import in_own_words, nests_metadata
from .runner import runner_of

Info = dict[str, Any]

_CODEC = "_codec"


def _outside_a_runner() -> bool:
    return False


WORKING.setdefault("vllm.forward_context.is_forward_context_available", _outside_a_runner)


def stage_keywords(infos: list[Info] | None, counts: Sequence[int]) -> dict[str, object]:
    """Metadata that seamproof made, under the names that the target's producers and runner would give it."""
    source, runner = Source.current, runner_of(Source.current)
    own = infos and [{**info, "meta": in_own_words(source, info["meta"])} if "meta" in info else info for info in infos]
    return {runner.information[-1]: own, runner.counts: list(counts)}


def stage_class(source: Source, folder: str, file: str, name: str) -> Any:
    """The stage's class. A target without the model is a skip; one with the model and without the class an error."""
    if source.is_reference:
        source.require_any(f"decoder stage for {folder.replace('_', '-')}")
    source.require_any(folder.replace("_", "-"), f"{MODELS}.{folder}")
    if not nests_metadata(source):
        raise SeamproofError("seamproof cannot call decoder stages that take flat metadata; check 0.22.0 or later")
    module = source.module(f"{MODELS}.{folder}.{file}")
    if isinstance(vars(module).get("is_forward_context_available"), StandIn):
        # Another check imported the module before this file was loaded.
        vars(module)["is_forward_context_available"] = _outside_a_runner
    cls = source.registered(f"{MODELS}.{folder}.{file}", name)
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


class _Used(BaseException):
    """Not an Exception, so that the stage's own handlers do not swallow it."""


class _Placeholder:
    def __init__(self, place: str) -> None:
        self._place = place

    def __getattr__(self, name: str) -> Any:
        if name in ("decode", "from_indices", "parameters"):
            raise _Used(self._place)
        raise AttributeError(name)


def _codec_place(stage: Any, codebooks: int) -> str:
    """The attribute in which the stage keeps its codec: of those that are still empty, the one that it decodes with."""
    if not hasattr(stage, _CODEC):
        trial = fresh_copy(stage)
        vars(trial).update({name: _Placeholder(name) for name, value in vars(stage).items() if value is None})
        try:
            with suppress(Exception), quietly():
                run_stage(trial, [torch.ones(codebooks, 2, dtype=torch.long)], [{}])
        except _Used as used:
            return str(used)
    return name_in(stage, _CODEC)


def install_codec(stage: Any, codec: object, codebooks: int) -> None:
    install(stage, **{_codec_place(stage, codebooks): codec})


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


def window_infos(call: Call, *, holdback: bool = False) -> list[Info] | None:
    if not call.described:
        return None
    metas = [{"left_context_size": call.context_frames(row)} for row in range(len(call.requests))]
    if holdback:
        metas = [{**meta, "right_holdback_size": holdback_frames(call, row)} for row, meta in enumerate(metas)]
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
