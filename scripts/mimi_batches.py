"""An adapter file: transformers' pretrained Mimi, under batching and padding."""

import torch
from transformers import MimiModel

from seamproof.harness.adapter import decoder_check
from seamproof.harness.engines.mimi import CODEC, fetch_mimi


class Mimi(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.codec = MimiModel.from_pretrained(fetch_mimi(lambda note: None))

    def forward(self, codes):
        # The codebooks are buffers, which --dtype leaves as they are.
        self.codec.quantizer.to(self.codec.dtype)
        return self.codec.decode(codes)[0]


CHECKS = [decoder_check("mimi/decoder", Mimi, CODEC)]
