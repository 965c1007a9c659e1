"""Building a user's decoder, and its one-shot decode."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ...fixtures.seeded import seed_weights
from ...reports.model import Scalar
from ..errors import SeamproofError, Unsupported
from ..weights.decoder import cast_parameters, state_hash
from .blame import setting_up
from .frames import Codec, Latents
from .sweep import Job

_OWN_WEIGHTS = "the adapter's own"


class Twins(NamedTuple):
    """The truth has a decoder of its own, so that no state which the engine leaves in the other can reach it."""

    engine: Any
    truth: Any
    record: dict[str, Scalar]


def _built(build: Callable[[], Any], job: Job) -> Any:
    if job.weights.named:
        raise SeamproofError("an adapter's decoder loads its own weights; leave --weights out for it")
    torch.manual_seed(0)
    with setting_up("the decoder does not build"):
        decoder = build()
    job.alive("")
    return decoder


def _digest(module: nn.Module) -> str:
    """A quantised layer keeps several things under one name, and not all are tensors."""
    tensors = {
        name + "." * number: each.dequantize() if each.is_quantized else each
        for name, value in module.state_dict().items()
        for number, each in enumerate(tree_leaves(value))
        if isinstance(each, torch.Tensor)
    }
    return state_hash(tensors)


def _seeded(module: nn.Module, calibrate: Callable[[Any], Any] | None) -> dict[str, Scalar]:
    """Leaves the module in eval mode. `calibrate` runs it once."""
    with setting_up("the decoder does not build"):
        module.eval()
        if calibrate:
            seed_weights(module, partial(calibrate, module))
    return {"weights": "seeded" if calibrate else _OWN_WEIGHTS, "weights_sha256": _digest(module)}


def build_module(
    build: Callable[[], nn.Module], job: Job, calibrate: Callable[[Any], Any] | None = None
) -> tuple[nn.Module, dict[str, Scalar]]:
    """The module on the job's device and in its dtype. With `calibrate`, its weights are seeded."""
    if not isinstance(module := _built(build, job), nn.Module):
        raise SeamproofError(f"decoder() must return a torch module, not {type(module).__name__}")
    record = _seeded(module, calibrate)
    cast_parameters(module.to(job.device), job.dtype)
    return module, record


def build_twins(build: Callable[[], Any], job: Job, calibrate: Callable[[Any], Any] | None, *, whole: bool) -> Twins:
    """The engine's is as `build` returned it, but for the device and for a dtype that was asked for."""
    if not isinstance(own := _built(build, job), nn.Module):
        what = f"decoder() returns {type(own).__name__}, which is no torch module"
        if own is None or calibrate or not whole:
            need = (
                "return the decoder" if own is None else "leave `seeded` out" if whole else "give seam_check a `whole`"
            )
            raise SeamproofError(f"{what}; {need}")
        if job.dtype != torch.float32 or job.arithmetic != "native":
            raise Unsupported(f"{what}, so it runs only in its own dtype and arithmetic")
        return Twins(own, _built(build, job), {"weights": _OWN_WEIGHTS})
    if (twin := _built(build, job)) is own:
        # Some cannot be copied, such as those with weight norm.
        with suppress(Exception):
            twin = copy.deepcopy(own)
    if twin is own and own.training:
        raise SeamproofError("decoder() returns the same module each time, in training mode; build a new one in it")
    record = _seeded(twin, calibrate) if calibrate else _seeded(twin, None) | {"weights_sha256": _digest(own)}
    with setting_up("the decoder does not build the same way twice"):
        if calibrate:
            own.load_state_dict(twin.state_dict())
        else:
            twin.load_state_dict(own.state_dict())
    for module in (own, twin):
        module.to(job.device)
        if job.dtype != torch.float32:
            cast_parameters(module, job.dtype)
    return Twins(own, twin, record)


def decode_behind(
    codec: Codec | Latents, module: Any, codes: torch.Tensor, reference: torch.Tensor | None
) -> torch.Tensor:
    """The one-shot decode where the user gives none."""
    frames = codes if reference is None else torch.cat([reference, codes], dim=1)
    if not isinstance(audio := module(frames[None]), torch.Tensor):
        raise SeamproofError(f"the decoder returns {type(audio).__name__}, not a tensor; give seam_check a `whole`")
    owed, channels = codec._geometry.owed(frames.shape[1], frames.shape[1] - codes.shape[1]), codec.channels
    if audio.numel() != channels * owed.stop:
        raise SeamproofError(
            f"the decoder gives audio of shape {list(audio.shape)} for {frames.shape[1]:,} frames, and "
            f"channels={channels} with that hop and trim needs {[1, channels, owed.stop]}; "
            f"correct the {type(codec).__name__}, or give seam_check a `whole`"
        )
    channels_first = list(audio.shape[-2:]) == [channels, owed.stop]
    return (audio.mT if channels_first else audio).reshape(-1)[channels * owed.start :]
