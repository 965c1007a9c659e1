"""orpheus-speech: an async generator from token strings to PCM bytes, in windows of 4 frames over a seeded SNAC."""

from importlib import import_module
from unittest.mock import patch

from fetched import fetch

from seamproof.harness.adapter import Codec, seam_check

fetch("snac", "snac", "1.2.1")
fetch("orpheus_tts", "orpheus-speech", "0.1.0")
SNAC = import_module("snac").SNAC
# The module downloads its weights and moves them to a GPU when it is imported.
with patch.object(SNAC, "from_pretrained"):
    orpheus = import_module("orpheus_tts.decoder")


def snac():
    """The 24 kHz model's strides, at a fraction of its width."""
    return SNAC(24_000, 2, [2, 4, 8, 8], 16, 128, [8, 8, 4, 2], None, vq_strides=[4, 2, 1]).eval()


def whole(model, codes, reference):
    """A frame's 7 codes are 1, 2 and 4 of the three levels."""
    return model.decode([codes[rows].T.reshape(1, -1) for rows in ([0], [1, 4], [2, 3, 5, 6])])


async def stream(model, chunks):
    async def tokens():
        async for chunk in chunks:
            for place, code in enumerate(chunk.T.flatten().tolist()):
                yield f"<custom_token_{10 + place % 7 * 4096 + code}>"

    orpheus.model, orpheus.snac_device = model, "cpu"
    async for audio in orpheus.tokens_decoder(tokens()):
        yield audio


CODEC = Codec(codebooks=7, codebook_size=4096, hop_samples=2048)
CHECKS = [
    seam_check(
        "orpheus/seams", stream, CODEC, decoder=snac, whole=whole, seeded=True, context_frames=(1, 2), max_frames=40
    )
]
