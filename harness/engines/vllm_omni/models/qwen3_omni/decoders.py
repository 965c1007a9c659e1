"""The real decoders that go behind Qwen3-Omni's crop. Seeded and pretrained weights take the same path in."""

import copy
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch

from ......fixtures.codes import utterance
from ......fixtures.seeded import seed_weights
from ......reports.model import Scalar
from .....core.sweep import Job
from .....errors import SeamproofError
from .....loading.source import Source
from .....weights.checkpoints import Layout, load_checkpoint
from .....weights.choice import WeightsChoice
from .....weights.decoder import Decode, Decoder, cast_parameters, require_layout, state_hash
from .....weights.piper import is_piper, piper_decoder
from .calls import CODEBOOKS, SAMPLE_RATE, load, transformers_config, vllm_config

LAYOUT = Layout(
    repository="Qwen/Qwen3-Omni-30B-A3B-Instruct",
    revision="26291f793822fb6be9555850f06dfe95f2d7e695",
    prefix="code2wav.",
)

# The full decoder's hop, trim and layer types, at a five-hundredth of its size.
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "decoder_dim": 32,
}

State = Mapping[str, torch.Tensor]


def _codes(config: Any, voice: int) -> torch.Tensor:
    codes = utterance(voice, config.num_quantizers, config.codebook_size).clone()
    # A real frame may look exactly like padding.
    codes[:, 5::16] = 0
    return codes


def _construct(source: Source, config: Any) -> Any:
    return load(source).decoder_class(vllm_config=vllm_config(config)).eval()


@cache
def _seeded(source: Source, full_size: bool) -> tuple[Any, State, dict[str, Scalar]]:
    config = transformers_config(**({} if full_size else SMALL))
    model = _construct(source, config)
    state = seed_weights(model, lambda: model(_codes(config, 0)[None, :, :8]))
    return config, state, {"weights": "seeded"}


def _pretrained(choice: WeightsChoice, alive: Callable[[str], None]) -> tuple[Any, State, dict[str, Scalar]]:
    checkpoint = load_checkpoint(choice, LAYOUT, alive)
    settings = checkpoint.config.get("code2wav_config")
    if not isinstance(settings, dict) or settings.get("num_quantizers", CODEBOOKS) != CODEBOOKS:
        raise SeamproofError(f"config.json has no code2wav_config with {CODEBOOKS} codebooks; is this Qwen3-Omni?")
    return transformers_config(**settings), checkpoint.tensors, checkpoint.record


def _ready(model: Any, dtype: torch.dtype, device: torch.device) -> Any:
    cast_parameters(model, dtype)
    model.to(device)
    if hasattr(model, "precompute_snake_caches"):
        model.precompute_snake_caches()
    return model


def _build(job: Job) -> Decoder:
    if is_piper(job.weights):
        return piper_decoder(job.weights, CODEBOOKS, job.dtype, job.device, job.alive)
    if job.weights.kind == "seeded":
        config, state, record = _seeded(job.source, job.profile == "release")
    else:
        config, state, record = _pretrained(job.weights, job.alive)
    job.alive("")
    model = _construct(job.source, config)
    require_layout(state, model.state_dict())
    model.load_state_dict(state, strict=True)
    _ready(model, job.dtype, job.device)
    record = {**record, "weights_sha256": state_hash(state), "parameters": sum(t.numel() for t in state.values())}

    def decode(codes: torch.Tensor) -> torch.Tensor:
        audio: torch.Tensor = model(codes)
        job.alive("")
        # On CUDA the target tries a Triton kernel, and only logs it when it falls back.
        record["snake_kernel"] = (
            "triton" if any(getattr(snake, "_triton_kernel", None) for snake in snakes) else "torch"
        )
        return audio

    def in_float64() -> Decode:
        precise: Decode = _ready(copy.deepcopy(model), torch.float64, job.device)
        return precise

    snakes = {type(layer) for layer in model.modules() if hasattr(layer, "_triton_kernel")}
    return Decoder(
        decode=decode,
        codes=cache(partial(_codes, config)),
        sample_rate=SAMPLE_RATE,
        device=job.device,
        record=record,
        module=model,
        in_float64=in_float64,
    )


_decoders: dict[object, Decoder] = {}


def decoder_for(job: Job) -> Decoder:
    """One decoder for each choice of weights and dtype, shared by the checks and parts that a worker runs."""
    key = (job.weights, job.dtype, job.profile == "release")
    if key not in _decoders:
        _decoders[key] = _build(job)
    return _decoders[key]
