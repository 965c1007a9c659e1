"""An attention back end that attends to nothing. A talker is told what to say, so it has no use for its past.

What the back end is told of each batch is how the prompter knows whose rows are whose.
"""

from typing import Any, ClassVar, NamedTuple

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder

from ....core.blame import Incomplete, mark_incomplete


class Row(NamedTuple):
    """A request in a batch: its tokens there, its length with them, and the cache block that holds its last one."""

    tokens: slice
    length: int
    block: int


class Builder(AttentionMetadataBuilder):
    latest: ClassVar[list[Row]] = []

    def __init__(self, kv_cache_spec: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(kv_cache_spec, *arguments, **options)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, *arguments: Any, **options: Any) -> Any:
        batch, size = common_attn_metadata, self.kv_cache_spec.block_size
        starts, lengths = batch.query_start_loc.tolist(), batch.seq_lens[: batch.num_reqs].tolist()
        Builder.latest = [
            Row(slice(*starts[row : row + 2]), length, int(batch.block_table_tensor[row, max(0, length - 1) // size]))
            for row, length in enumerate(lengths)
        ]
        # A real back end's metadata has more.
        mark_incomplete(batch)
        return batch


class NoAttention(Incomplete, AttentionImpl):
    def __init__(self, *arguments: object, **options: object) -> None:
        self.kv_cache_dtype = "auto"

    def forward(self, *arguments: object, output: torch.Tensor, **options: object) -> torch.Tensor:
        return output.zero_()


class Backend(AttentionBackend):
    accept_output_buffer = True
    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.float16, torch.bfloat16, torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type:
        return NoAttention

    @staticmethod
    def get_builder_cls() -> type:
        return Builder

    @staticmethod
    def get_kv_cache_shape(blocks: int, tokens: int, heads: int, size: int, **options: object) -> tuple[int, ...]:
        return blocks, 2, tokens, heads, size
