"""An adapter file whose faults are too slight, or too much like the reference, for native arithmetic to show."""

import torch
from torch.nn import functional

from seamproof.harness.adapter import Codec, decoder_check, seam_check

HOP = 32
CODEC = Codec(codebooks=2, codebook_size=64, hop_samples=HOP)


class Decoder(torch.nn.Module):
    def __init__(self, change=lambda audio: audio):
        super().__init__()
        self.embed, self.mix, self.change = torch.nn.Embedding(64, 40), torch.nn.Linear(40, 40), change
        self.up = torch.nn.ConvTranspose1d(40, 1, 2 * HOP, HOP, bias=False)

    def overlapping(self, codes):
        return self.up(functional.gelu(self.mix(self.embed(codes).sum(1))).mT)

    def forward(self, codes):
        return self.change(self.overlapping(codes)[..., :-HOP])


def by_row(audio):
    return (audio.float() + 1e-5 * torch.arange(len(audio))[:, None, None]).to(audio.dtype)


def by_width(audio):
    return (audio.float() * (1 + 1e-5 * audio.shape[-1])).to(audio.dtype)


def with_noise(audio):
    return audio + 0.01 * torch.rand(audio.shape, generator=torch.Generator().manual_seed(0)).to(audio.dtype)


def reordered(audio):
    """Adds a sum that is exactly 0, in an order that the first row's values decide."""
    order = torch.randperm(30, generator=torch.Generator().manual_seed(int(audio[0, 0, 0].float().abs() * 1e4)))
    return audio + torch.tensor([2.0**24, 0.25, -(2.0**24), 0.5, -0.75] * 6)[order].sum() / 8


class Windows:
    """Decodes each piece behind the frame before it, and so adds what the one-shot decode adds."""

    def __init__(self, decoder):
        self.decoder, self.kept = decoder, {}

    def decode(self, codes, before):
        frames = codes if before is None else torch.cat([before, codes], 1)
        return self.decoder(frames[None]).flatten()[-codes.shape[1] * HOP :], codes[:, -1:]

    def step(self, pieces):
        audio = {}
        for piece in pieces:
            key = piece.request_id
            if piece.codes.numel():
                audio[key], self.kept[key] = self.decode(piece.codes, self.kept.get(key))
            if piece.last:
                self.kept.pop(key)
        return audio


class OverlapAdd(Windows):
    """Rounds the two halves of an overlap apart."""

    share = 1

    def decode(self, codes, tail):
        audio = self.decoder.overlapping(codes[None]).flatten()
        audio[:HOP] += 0 if tail is None else self.share * tail
        return audio[:-HOP], audio[-HOP:]


class Fading(OverlapAdd):
    share = 0.995


def changed(name, change):
    return decoder_check(f"{name}/decoder", lambda: Decoder(change), CODEC)


CHECKS = [
    decoder_check("right/decoder", Decoder, CODEC),
    changed("row", by_row),
    changed("width", by_width),
    changed("noise", with_noise),
    changed("reordered", reordered),
    changed("crosstalk", lambda audio: audio + 0.01 * audio.mean(0)),
    changed("unknown", torch.sinc),
    *(
        seam_check(f"{engine.__name__.lower()}/seams", engine, CODEC, decoder=Decoder, max_requests=2, max_frames=8)
        for engine in (Windows, OverlapAdd, Fading)
    ),
]
