"""A model's real decoder, small and seeded."""

import copy
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from ...fixtures.codes import utterance
from ...fixtures.seeded import seed_weights
from ...fixtures.small import make_seedable
from ...reports.model import Scalar
from ..core.blame import out_of_memory
from ..core.float64 import Float64
from ..core.sweep import Job
from ..errors import SeamproofError, describe
from .decoder import Decoder, cast_parameters, state_hash

Run = Callable[[Any, torch.Tensor], torch.Tensor]


def _codes(codebooks: int, codebook_size: int, voice: int) -> torch.Tensor:
    codes = utterance(voice, codebooks, codebook_size).clone()
    # A real frame may look exactly like padding.
    codes[:, 5::16] = 0
    return codes


def in_float64(model: torch.nn.Module) -> Any:
    """A copy on the CPU, where no kernel or autocast chooses a lower precision."""
    twin = copy.deepcopy(model).cpu().double()
    with Float64():
        _prepare(twin)
    return twin


def _prepare(model: Any) -> None:
    if hasattr(model, "precompute_snake_caches"):
        model.precompute_snake_caches()


def seeded_decoder(
    job: Job,
    build: Callable[[], Any],
    run: Run,
    *,
    codebooks: int,
    codebook_size: int,
    sample_rate: int,
    tables: tuple[str, ...] = (),
    record: dict[str, Scalar] | None = None,
    adjust: Callable[[Any], None] = lambda model: None,
) -> Decoder:
    """`run` decodes `[batch, codebooks, frames]` with what `build` made. `tables` names buffers that hold codebooks.

    `adjust` may change the seeded weights in place.
    Its audio comes back in float32 whatever the working precision is, as every stage hands it on.
    """
    if job.weights.named:
        raise SeamproofError(
            "this model has no loader for pretrained weights; leave it out of --weights, to run seeded"
        )
    codes = cache(partial(_codes, codebooks, codebook_size))
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model = build().eval()
        make_seedable(model, *tables)
        state = seed_weights(model, lambda: run(model, codes(0)[None, :, :8]))
        adjust(model)
    except SeamproofError:
        raise
    except Exception as error:
        raise out_of_memory(error) or SeamproofError(
            f"the target's decoder does not build: {describe(error)}"
        ) from None
    weights = {name: state[name] for name, _ in model.named_parameters()}
    hashed: dict[str, Scalar] = {"weights": "seeded", "weights_sha256": state_hash(weights), **(record or {})}
    cast_parameters(model, job.dtype)
    _prepare(model.to(job.device))
    precise = in_float64(model)

    def decode(codes: torch.Tensor) -> torch.Tensor:
        job.alive("")
        # The memory layout chooses kernels, and so bits.
        return run(model, codes.contiguous()).float()

    def decode_precisely(codes: torch.Tensor) -> torch.Tensor:
        job.alive("")
        with Float64():
            return run(precise, codes.cpu())

    return Decoder(
        decode=decode,
        codes=codes,
        sample_rate=sample_rate,
        device=job.device,
        record={**hashed, "parameters": sum(tensor.numel() for tensor in weights.values())},
        module=model,
        in_float64=lambda: decode_precisely,
    )
