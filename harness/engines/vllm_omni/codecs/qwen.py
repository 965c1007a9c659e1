"""The decoder of Qwen3-Omni, Qwen3-TTS and Breeze."""

from collections.abc import Mapping
from typing import Any

import torch

from ....core.truth import Codec
from ....weights.pretrained import Pretrained

SIZES: dict[str, Any] = {"codebooks": 16, "codebook_size": 2048, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=1920)
OMNI_CODEC = Codec(**SIZES, hop_samples=1920, trim_samples=555)
WINDOW_FRAMES = 72

# Qwen3-TTS's.
PRETRAINED = Pretrained(
    repository="Qwen/Qwen3-TTS-12Hz-1.7B-Base",
    subfolder="speech_tokenizer",
    prefix="decoder.",
    section=("decoder_config",),
    assumes={"sliding_window": WINDOW_FRAMES, "num_quantizers": SIZES["codebooks"]},
)

NARROW = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "decoder_dim": 16,
}


@torch.no_grad()
def make_gentle(model: torch.nn.Module) -> None:
    """As seeded, any lost context gives a seam of about 0 dB. With these, less context gives a worse seam."""
    for name, parameter in model.named_parameters():
        if "self_attn_layer_scale" in name:
            parameter.mul_(0.1)
        elif name.endswith(".alpha"):
            # The logarithm of a Snake activation's frequency.
            parameter.sub_(1)
        elif "code_embedding" in name:
            # Qwen3-Omni's transformer takes the mean of these as it is, which attention would drown.
            parameter.mul_(32)


def remembered(settings: Mapping[str, Any], delivered: int) -> tuple[int, int]:
    """A stage that keeps state keeps one attention window of frames, and decodes each chunk behind those."""
    return min(delivered, WINDOW_FRAMES), 0
