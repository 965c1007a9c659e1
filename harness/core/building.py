"""A model's real decoder: small and seeded, or as its checkpoint has it."""

import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from ...fixtures.codes import utterance
from ...fixtures.seeded import seed_weights
from ...fixtures.small import make_seedable
from ...reports.model import Scalar
from ..errors import SeamproofError
from ..weights.checkpoints import load_checkpoint
from ..weights.choice import WeightsChoice
from ..weights.decoder import Decode, Decoder, cast_parameters, require_layout, state_hash
from ..weights.pretrained import Pretrained
from .blame import setting_up
from .float64 import float64
from .instances import twin
from .sweep import Job

Run = Callable[[Any, torch.Tensor], torch.Tensor]
Settings = Mapping[str, Any]

_UNBUILT = "the target's decoder does not build"
# torch has two ways to normalise a weight, and loads the older one's names into the newer.
_WEIGHT_NORM = (("weight_g", "parametrizations.weight.original0"), ("weight_v", "parametrizations.weight.original1"))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to make a decoder. `build` makes its module from settings, and `run` decodes `[batch, codebooks, frames]`.

    To be seeded, it is built from `small`, and `adjust` may then change the weights in place. With `pretrained`, it can
    be built from a checkpoint's settings instead. `tables` names the buffers that hold codebooks.
    """

    build: Callable[[Settings], Any]
    run: Run = operator.call
    codebooks: int
    codebook_size: int
    sample_rate: int
    small: Settings
    pretrained: Pretrained | None
    tables: tuple[str, ...] = ()
    adjust: Callable[[Any], None] = lambda model: None


@cache
def codes_of(codebooks: int, codebook_size: int, voice: int) -> torch.Tensor:
    codes = utterance(voice, codebooks, codebook_size).clone()
    # A real frame may look exactly like padding.
    codes[:, 5::16] = 0
    return codes


def _prepare(model: Any) -> None:
    if hasattr(model, "precompute_snake_caches"):
        model.precompute_snake_caches()


def in_float64(model: torch.nn.Module, run: Run, job: Job) -> Decode:
    """The decode of a twin, since layers keep what they derive or cast, and the code under test runs `model` too."""
    own = twin(model)
    with float64(job.dtype):
        _prepare(own)

    def decode(codes: torch.Tensor) -> torch.Tensor:
        job.alive("")
        with float64(job.dtype, list(own.parameters())):
            return run(own, codes)

    return decode


def _built(build: Callable[[Settings], Any], settings: Settings) -> Any:
    with setting_up(_UNBUILT), warnings.catch_warnings(action="ignore", category=FutureWarning):
        return build(settings).eval()


def _record(weights: Mapping[str, torch.Tensor]) -> dict[str, Scalar]:
    return {"weights_sha256": state_hash(weights), "parameters": sum(each.numel() for each in weights.values())}


def _own_name(name: str, pretrained: Pretrained, own: Collection[str]) -> str:
    tried = (name, *(name.replace(*rename) for rename in (*pretrained.renames, *_WEIGHT_NORM)))
    return next((each for each in tried if each in own), name)


def load_module(job: Job, pretrained: Pretrained, build: Callable[[Settings], Any]) -> tuple[Any, dict[str, Scalar]]:
    """The module that the checkpoint's settings describe, in float32, with every tensor that is wanted loaded.

    Its other tensors, such as an encoder's, are made NaN. So a decoder that does read one of them gives no verdict.
    """
    checkpoint = load_checkpoint(job.weights, pretrained, job.alive)
    model = _built(build, checkpoint.settings).float()
    job.alive("")
    own = model.state_dict()
    state = {_own_name(name, pretrained, own): tensor for name, tensor in checkpoint.tensors.items()}
    require_layout(state, {name: tensor for name, tensor in own.items() if name in state or pretrained.wants(name)})
    for name, tensor in own.items():
        if name not in state and tensor.is_floating_point():
            tensor.fill_(torch.nan)
    model.load_state_dict(state, strict=False)
    return model, checkpoint.record | _record(checkpoint.tensors)


def takes_checkpoint(choice: WeightsChoice, pretrained: Pretrained | None) -> bool:
    """A model with no known repository runs seeded, unless it is named or is given a place to look."""
    return bool(pretrained and choice.kind != "seeded" and (choice.named or choice.location or pretrained.repository))


def real_module(job: Job, recipe: Recipe) -> tuple[Any, dict[str, Scalar]]:
    """In float32 on the CPU, with the weights that the job asks for, and what the result records of them."""
    if (pretrained := recipe.pretrained) and takes_checkpoint(job.weights, pretrained):
        model, record = load_module(job, pretrained, recipe.build)
        make_seedable(model, *recipe.tables)
        return model, record
    if job.weights.named:
        raise SeamproofError(
            "this model has no loader for pretrained weights; leave it out of --weights, to run seeded"
        )
    model, codes = _built(recipe.build, recipe.small), codes_of(recipe.codebooks, recipe.codebook_size, 0)
    with setting_up(_UNBUILT):
        make_seedable(model, *recipe.tables)
        seed_weights(model, lambda: recipe.run(model, codes[None, :, :8]))
        recipe.adjust(model)
    return model, {"weights": "seeded", **_record(dict(model.named_parameters()))}


def real_decoder(job: Job, recipe: Recipe) -> Decoder:
    """Its audio comes back in float32 whatever the working precision is, as every stage hands it on."""
    model, record = real_module(job, recipe)
    cast_parameters(model, job.dtype)
    _prepare(model.to(job.device))

    def decode(codes: torch.Tensor) -> torch.Tensor:
        job.alive("")
        # The memory layout chooses kernels, and so bits.
        return recipe.run(model, codes.contiguous()).float()

    return Decoder(
        decode=decode,
        codes=partial(codes_of, recipe.codebooks, recipe.codebook_size),
        sample_rate=recipe.sample_rate,
        device=job.device,
        record=record,
        module=model,
        in_float64=in_float64(model, recipe.run, job),
    )


def seeded_decoder(job: Job, build: Callable[[], Any], run: Run, **sizes: Any) -> Decoder:
    """For a decoder with no checkpoint that can be loaded, such as one that is published only as a pickle."""
    return real_decoder(job, Recipe(build=lambda settings: build(), run=run, small={}, pretrained=None, **sizes))


def shared_by_checks(build: Callable[[Job], Decoder]) -> Callable[[Job], Decoder]:
    """For a decoder that is slow to load: a worker keeps one for each choice of weights and dtype.

    This is the only way in which what a function check builds outlives its task. A mutant gets none and leaves none,
    since its edit may be to the code that builds.
    """
    kept: dict[object, Decoder] = {}

    def decoder(job: Job) -> Decoder:
        if job.mutant:
            return build(job)
        if (key := (job.source, job.weights, job.dtype, job.profile)) not in kept:
            kept[key] = build(job)
        return kept[key]

    return decoder
