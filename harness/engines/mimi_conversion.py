"""Mimi's weights in the layout of its authors, which is the one that the streaming engines load."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from einops import rearrange
from safetensors import SafetensorError
from safetensors.torch import save_file

from ..errors import SeamproofError
from .mimi import MimiWeights

FILE_NAME = "tokenizer-e351c8d8-checkpoint125.safetensors"

# In order. The decoder's layers 2, 5, 8 and 11 are its transposed convolutions.
_RENAMES = (
    (r"^decoder\.layers\.(2|5|8|11)\.conv\.", r"decoder.model.\1.convtr.convtr."),
    (r"^(encoder|decoder)\.layers\.(.+)\.conv\.", r"\1.model.\2.conv.conv."),
    (r"^downsample\.conv\.", "downsample.conv.conv.conv."),
    (r"^upsample\.conv\.", "upsample.convtr.convtr.convtr."),
    (r"_transformer\.layers\.", "_transformer.transformer.layers."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc(\d)\.", r".linear\1."),
    (r"\.input_layernorm\.", ".norm1."),
    (r"\.post_attention_layernorm\.", ".norm2."),
    (r"\.self_attn_layer_scale\.", ".layer_scale_1."),
    (r"\.mlp_layer_scale\.", ".layer_scale_2."),
    (r"\.semantic_residual_vector_quantizer\.", ".rvq_first."),
    (r"\.acoustic_residual_vector_quantizer\.", ".rvq_rest."),
    (r"\.layers\.(\d+)\.codebook\.", r".vq.layers.\1._codebook."),
    (r"\.initialized$", "._initialized"),
    (r"\.embed_sum$", ".embedding_sum"),
)


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def converted(weights: MimiWeights) -> dict[str, torch.Tensor]:
    """Attention there is one matrix, and rotates neighbouring rows where transformers rotates a head's two halves."""
    tensors, heads = dict(weights.tensors), weights.settings["num_attention_heads"]
    for attention in [name.removesuffix("q_proj.weight") for name in tensors if name.endswith("q_proj.weight")]:
        queries, keys, values = (tensors.pop(f"{attention}{part}_proj.weight") for part in "qkv")
        paired = [rearrange(each, "(h half i) d -> (h i half) d", h=heads, half=2) for each in (queries, keys)]
        tensors[f"{attention}in_proj_weight"] = torch.cat([*paired, values])
    return {_renamed(name): tensor.detach().contiguous() for name, tensor in tensors.items()}


@contextmanager
def checkpoint_folder(weights: MimiWeights) -> Iterator[Path]:
    """A folder for an engine's own loader, which holds `FILE_NAME` for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="seamproof-mimi-") as folder:
        try:
            save_file(converted(weights), Path(folder, FILE_NAME))
        except (OSError, SafetensorError):
            raise SeamproofError("cannot write Mimi's converted weights; free some space, or set TMPDIR") from None
        yield Path(folder)
