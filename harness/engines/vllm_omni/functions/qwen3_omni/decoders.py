"""The real decoders that go behind Qwen3-Omni's crop. Seeded and pretrained weights take the same path in."""

from dataclasses import replace
from functools import partial

import torch

from .....core.building import Recipe, codes_of, real_decoder, shared_by_checks
from .....core.sweep import Job
from .....weights.decoder import Decoder
from .....weights.piper import is_piper, piper_decoder
from .....weights.pretrained import QWEN3_OMNI
from ...codecs.qwen import NARROW, SIZES
from .calls import CODEBOOKS, Qwen3Omni, transformers_config, vllm_config

# The full decoder's hop, trim and layer types, at a five-hundredth of its size.
SMALL = {**NARROW, "decoder_dim": 32}


def recipe(job: Job) -> Recipe:
    return Recipe(
        build=lambda own: Qwen3Omni(job.source).decoder_class(vllm_config=vllm_config(transformers_config(**own))),
        small={} if job.profile == "release" else SMALL,
        pretrained=QWEN3_OMNI,
        **SIZES,
    )


@shared_by_checks
def decoder_for(job: Job) -> Decoder:
    if is_piper(job.weights):
        return piper_decoder(job.weights, CODEBOOKS, job.dtype, job.device, job.alive)
    decoder = real_decoder(job, recipe(job))
    model, record = decoder.module, decoder.record

    def decode(codes: torch.Tensor) -> torch.Tensor:
        """The crop is given the audio as the decoder made it, in the working precision."""
        audio: torch.Tensor = model(codes)
        job.alive("")
        # On CUDA the target tries a Triton kernel, and only logs it when it falls back.
        record["snake_kernel"] = (
            "triton" if any(getattr(snake, "_triton_kernel", None) for snake in snakes) else "torch"
        )
        return audio

    snakes = {type(layer) for layer in model.modules() if hasattr(layer, "_triton_kernel")}
    codes = partial(codes_of, model.config.num_quantizers, model.config.codebook_size)
    return replace(decoder, decode=decode, codes=codes)
