"""Mimi: its weights, seeded or pretrained, and transformers' one-shot decode of them, which every engine is owed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...fixtures.seeded import seed_weights
from ...fixtures.small import make_seedable
from ...fixtures.words import spoken
from ...oracles.schedule import Words
from ...reports.model import Scalar
from ..core.blame import setting_up
from ..core.sweep import Job
from ..core.truth import Codec, Truth
from ..weights.checkpoints import load_checkpoint
from ..weights.decoder import require_layout, state_hash
from ..weights.hub import Repository
from ..weights.pretrained import Pretrained

REPOSITORY, REVISION = "kyutai/mimi", "89091b3e466eb6a9d11e537bf26b144f194978f7"
PRETRAINED = Pretrained(repository=REPOSITORY, revision=REVISION, assumes={"model_type": "mimi"})
CODEC = Codec(codebooks=8, codebook_size=2048, hop_samples=1920)
# Four minutes of audio. The reference's attention mask grows with the square of the length.
MAX_FRAMES = 3000

# Only widths differ from the real codec: its kernels, strides, eight layers and window of 250 positions stay.
SMALL: dict[str, int] = {
    "hidden_size": 32,
    "upsample_groups": 32,
    "num_filters": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 64,
    "codebook_dim": 16,
    "vector_quantization_hidden_dimension": 16,
    "num_quantizers": 8,
}

_PARTS = ("encoder", "encoder_transformer", "downsample", "upsample", "decoder_transformer", "decoder", "quantizer")
_DECODING = ("upsample.", "decoder_transformer.", "decoder.", "quantizer.")
# The last two upsampling stages, which read fewer than 4 steps of their input back.
_SLICED_LAYERS, _SLICE_STEPS, _OVERLAP_STEPS = 8, 512, 16


def flat_layout(model: Any) -> nn.Module:
    """The very layers of a `MimiModel`, under the names that its checkpoint has.

    Those are its own names until transformers 5.27, which nests them under `encoder` and `decoder`.
    """
    layers = {name.rpartition(".")[2].removesuffix("_seanet"): layer for name, layer in model.named_modules()}
    flat = nn.Module()
    for name in _PARTS:
        flat.add_module(name, layers[name])
    flat.config = model.config
    return flat


def build_mimi(config: Any) -> Any:
    """transformers' model for a config or its settings, with weights that are yet to be set."""
    from transformers import MimiConfig, MimiModel
    from transformers.initialization import no_init_weights

    with no_init_weights():
        return MimiModel(MimiConfig(**config) if isinstance(config, Mapping) else config).eval().requires_grad_(False)


@dataclass(frozen=True)
class MimiWeights:
    """`settings` are transformers' config, and `tensors` have the names of its checkpoint."""

    settings: Mapping[str, Any]
    tensors: Mapping[str, torch.Tensor]
    record: dict[str, Scalar]

    @property
    def small(self) -> bool:
        return self.settings is SMALL


def _seeded() -> MimiWeights:
    model = build_mimi(SMALL)
    flat = flat_layout(model)
    make_seedable(flat, "embed_sum")
    for layer in flat.modules():
        # seed_weights tells a gain by its starting value, and nothing has set one.
        if isinstance(layer, nn.LayerNorm):
            layer.reset_parameters()
    codes = spoken(Words(16), CODEC.codebooks, CODEC.codebook_size)
    return MimiWeights(SMALL, seed_weights(flat, lambda: model.decode(codes[None])[0]), {"weights": "seeded"})


def fetch_mimi(note: Callable[[str], None]) -> Path:
    """The folder of the pretrained checkpoint, for transformers' own loader."""
    hub = Repository(REPOSITORY, REVISION, note)
    hub.fetch(PRETRAINED.config_file)
    return hub.fetch(PRETRAINED.weights_file).parent


def _stored(job: Job) -> MimiWeights:
    checkpoint = load_checkpoint(job.weights, PRETRAINED, job.alive)
    with setting_up("the checkpoint's config is not Mimi's"), torch.device("meta"):
        require_layout(checkpoint.tensors, flat_layout(build_mimi(checkpoint.settings)).state_dict())
    return MimiWeights(checkpoint.settings, checkpoint.tensors, checkpoint.record)


def mimi_weights(job: Job) -> MimiWeights:
    weights = _seeded() if job.weights.kind == "seeded" else _stored(job)
    weights.record["weights_sha256"] = state_hash(weights.tensors)
    job.alive("")
    return weights


def _in_slices(convolutions: Any, alive: Callable[[str], None]) -> None:
    """Run the last convolutions on overlapping slices of a long utterance, which changes nothing but rounding.

    Their activations take half a megabyte a frame each, so four minutes at once would take over 4 GB. A slice also
    fits the processor's cache.
    """
    layers = nn.Sequential(*convolutions.layers)
    first, last = layers[:-_SLICED_LAYERS], layers[-_SLICED_LAYERS:]

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        hidden, audio = first(hidden), []
        for start in range(0, hidden.shape[-1], _SLICE_STEPS):
            alive("")
            overlap = min(start, _OVERLAP_STEPS)
            made = last(part := hidden[..., start - overlap : start + _SLICE_STEPS])
            audio.append(made[..., overlap * made.shape[-1] // part.shape[-1] :])
        return torch.cat(audio, dim=-1)

    convolutions.forward = forward


def mimi_truth(weights: MimiWeights, job: Job) -> Truth:
    model = build_mimi(weights.settings)
    flat = flat_layout(model)
    # Rotary frequencies are no part of the checkpoint, and so stay in float32.
    state = {
        name: tensor.to(job.device, job.dtype) if name.startswith(_DECODING) else tensor
        for name, tensor in weights.tensors.items()
    }
    flat.load_state_dict(state, assign=True)
    for part in _DECODING:
        flat.get_submodule(part.rstrip(".")).to(job.device)
    _in_slices(flat.get_submodule("decoder"), job.alive)
    return Truth(lambda codes, reference: model.decode(codes[None])[0], CODEC, None, job)
