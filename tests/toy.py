"""A decoder that reads three frames back, and streams of it, for testing the core with no adapter and no process."""

from collections import defaultdict

import torch
from torch.nn.functional import conv1d, pad

from seamproof.harness.core.frames import Codec
from seamproof.harness.core.player import Player, Subject
from seamproof.harness.core.sweep import Job
from seamproof.harness.core.truth import Truth
from seamproof.harness.weights.choice import WeightsChoice
from seamproof.oracles.schedule import Domain

HOP, REACH = 64, 3
CODEC = Codec(codebooks=2, codebook_size=32, hop_samples=HOP)
JOB = Job(
    source=None,
    method="values",
    path=None,
    profile="quick",
    weights=WeightsChoice("seeded"),
    device=torch.device("cpu"),
    dtype=torch.float32,
    alive=lambda note: None,
)
_SEEDED = torch.Generator().manual_seed(0)
_TABLE, _TAPS = (torch.randn(size, generator=_SEEDED) / 4 for size in ((32, 8), (HOP, 8, REACH + 1)))


def decode(codes, reference=None):
    return conv1d(pad(_TABLE[codes].sum(0).T, (REACH, 0)), _TAPS).T.reshape(-1).tanh()


class Stream:
    """Decodes each piece behind `context` frames. `key` says whose past a request takes for its own."""

    def __init__(self, context=REACH, key=lambda name: name, change=lambda audio: audio):
        self.context, self.key, self.change = context, key, change
        self.pasts = defaultdict(lambda: torch.zeros(2, 0, dtype=torch.long))

    def step(self, pieces):
        audio = {}
        for piece in pieces:
            past = self.pasts[self.key(piece.request_id)]
            window = torch.cat([past[:, max(0, past.shape[1] - self.context) :], piece.codes], 1)
            if frames := piece.codes.shape[1]:
                audio[piece.request_id] = self.change(decode(window)[-frames * HOP :])
            self.pasts[self.key(piece.request_id)] = torch.cat([past, piece.codes], 1)
            if piece.last:
                self.abort(piece.request_id)
        return audio

    def abort(self, request_id):
        self.pasts.pop(request_id, None)


def subject(start=Stream, **fields):
    truth, domain = Truth(decode, CODEC, None, JOB), Domain(max_requests=3, max_frames=64)
    return Subject(
        **{"start": lambda _: start(), "truth": truth, "domain": domain, "record": {}, "costly": False} | fields
    )


def player(start=Stream, **fields):
    return Player(subject(start, **fields), JOB)
