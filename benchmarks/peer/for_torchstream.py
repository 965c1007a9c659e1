"""The engines under TorchStream's test, with its default steps: `python for_torchstream.py KIND FAULT`.

`common` is the glue that all share, and each other function that of one kind. Exit status 1 means that it objected.
"""

import sys
from unittest.mock import patch

import engines as e
import numpy as np
import torch
from torchstream import SeqSpec, Stream, test_stream_equivalent

torch.manual_seed(0)
# As many frames as its default steps add up to.
CODES, LATENTS = torch.randint(e.SIZE, (e.CODEBOOKS, 50)), torch.randn(e.WIDTH, 50)


def common(engine, fault, decoder, given=CODES, channels=1, read=torch.as_tensor, whole=None, **options):
    class Adapted(Stream):
        def _step(self, frames, is_last_input):
            parts = [request.push(frames.read(frames.size).data[0]), *([request.flush()] if is_last_input else [])]
            return torch.cat([read(part).reshape(channels, len(read(part).T)) for part in parts], 1)

    request, stream = engine(decoder, fault), Adapted(SeqSpec(len(given), -1, given.dtype), SeqSpec(channels, -1))
    test_stream_equivalent(
        whole or (lambda frames: torch.as_tensor(decoder(frames[None]))[0]), stream, given, **options
    )


def overlap(fault):
    common(e.Overlap, fault, e.Decoder(), LATENTS)


def shared(fault):
    common(e.Pcm, fault, e.Decoder(), read=lambda pcm: torch.tensor(np.frombuffer(pcm, "<i2"))[None] / 32767, atol=1e-4)


def stereo(fault):
    common(e.Stereo, fault, e.Decoder(channels=2), channels=2)


def foreign(fault):
    common(e.Lookahead, fault, e.Session())


def windowed(fault):
    common(e.Promised, fault, e.Decoder(ahead=3))


def noisy(fault):
    with patch.object(torch, "randn_like", torch.ones_like):
        common(e.Unpadding, fault, e.Decoder(noise=0.1))


def delayed(fault):
    common(e.Delayed, fault, decoder := e.Decoder(), e.delay(CODES), whole=lambda rows: decoder(CODES[None])[0])


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](int(sys.argv[2]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(1 if "Error too large" in str(error) or "too short" in str(error) or "broadcast" in str(error) else 2)
