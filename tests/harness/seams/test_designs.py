"""What windowed and sampled designs are owed beyond their own decode, on small engines in this process."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from seamproof.harness.core.context import measure_context
from seamproof.harness.core.noise import same_noise
from seamproof.harness.core.player import Subject
from seamproof.harness.core.reach import reach_beyond
from seamproof.harness.core.sweep import Job
from seamproof.harness.core.truth import Codec, Truth
from seamproof.harness.core.values import Values
from seamproof.harness.errors import SeamproofError
from seamproof.oracles.schedule import Domain, Request, Schedule

HOP, WIDTH = 120, 8
CODEC = Codec(codebooks=2, codebook_size=64, hop_samples=HOP)
DOMAIN = Domain(max_requests=1, max_frames=300)
JOB = Job(
    source=None,
    method="values",
    path=None,
    profile="quick",
    weights=None,
    device=torch.device("cpu"),
    dtype=torch.float32,
    alive=lambda note: None,
)


class Causal(nn.Conv1d):
    def __init__(self, taps, dilation=1):
        super().__init__(WIDTH, WIDTH, taps, dilation=dilation)

    def forward(self, x):
        return super().forward(F.pad(x, (self.dilation[0] * (self.kernel_size[0] - 1), 0))).tanh()


class Attention(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.fused = fused

    def forward(self, x):
        x = x.mT[:, None]
        if self.fused:
            return (x + F.scaled_dot_product_attention(x, x, x, is_causal=True))[:, 0].mT
        window = torch.ones(x.shape[2], x.shape[2], dtype=torch.bool).tril().triu(-20)
        return (x + (x @ x.mT).masked_fill(~window, -torch.inf).softmax(-1) @ x)[:, 0].mT


class Recurrent(nn.GRU):
    def __init__(self):
        super().__init__(WIDTH, WIDTH, batch_first=True)

    def forward(self, x):
        return super().forward(x.mT)[0].mT


class Beside(nn.ModuleList):
    def forward(self, x):
        return sum(branch(x) for branch in self)


class Decoder(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.embed, self.layers = nn.Embedding(64, WIDTH), nn.Sequential(*layers)
        self.wave = nn.ConvTranspose1d(WIDTH, 1, HOP, stride=HOP)
        self.requires_grad_(False)

    def forward(self, codes):
        return self.wave(self.layers(self.embed(codes).sum(1).mT)).flatten() / 4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def truth_of(decoder):
    return Truth(lambda codes, reference: decoder(codes[None]), CODEC, None, JOB, list(decoder.parameters()))


def deaf(layer):
    """Its weights say that it reads only its own frame."""
    layer.weight.data[..., :-1] = 0
    return layer


@pytest.mark.parametrize(
    ("layers", "reach"),
    [
        (lambda: [Causal(3), Causal(3, 2)], 6),
        (lambda: [deaf(Causal(7))], 6),
        (lambda: [Causal(2, 40)], 40),
        (lambda: [nn.Conv1d(WIDTH, WIDTH, 9, padding=4)], 4),
        (lambda: [Beside([Causal(3), Causal(5), Causal(4)])], 4),
        (lambda: [Causal(3), Attention(fused=True), Causal(4)], 5),
        (lambda: [Causal(3), Attention(fused=False), Causal(4)], 5),
        (lambda: [Causal(3), Recurrent(), Causal(4)], 5),
        (lambda: [Causal(3), nn.GroupNorm(2, WIDTH), Causal(4)], 5),
    ],
)
def test_reach_is_that_of_the_convolutions_alone_whatever_their_weights(layers, reach):
    truth = truth_of(Decoder(*layers()))
    assert [reach_beyond(truth, given) for given in (0, reach - 1, reach)] == [reach, reach, None]


class Windowed:
    def __init__(self, decoder, left):
        self.decoder, self.left, self.past = decoder, left, torch.zeros(2, 0, dtype=torch.long)

    def step(self, pieces):
        (piece,) = pieces
        past = self.past[:, max(0, self.past.shape[1] - self.left) :]
        self.past = torch.cat([past, piece.codes], 1)
        return {piece.request_id: self.decoder(self.past[None])[past.shape[1] * HOP :]}


def kinds(start, truth, pieces=(8, 8, 8), **design):
    subject = Subject(start=start, truth=truth, domain=DOMAIN, record={}, costly=False, **design)
    return [kind for found in Values(subject, JOB).judge(Schedule((Request(pieces),))) for kind in found.kinds]


@pytest.mark.parametrize(
    ("layer", "setting", "used", "found"),
    [
        (Causal, 6, 6, []),
        (Causal, 5, 5, ["wrong-context"]),
        (lambda taps: deaf(Causal(taps)), 1, 1, ["wrong-context"]),
        (Causal, 1, 3, ["wrong-context"]),
        (Causal, 1, 8, []),
    ],
)
def test_shipped_settings_must_give_the_context_that_convolutions_reach(layer, setting, used, found):
    decoder = Decoder(layer(7))
    design = {"promise": lambda settings, delivered: (setting, 0), "shipped": lambda schedule: True}
    assert kinds(lambda settings: Windowed(decoder, used), truth_of(decoder), **design) == found


def test_an_authors_own_promise_may_be_short():
    decoder = Decoder(Causal(7))
    assert kinds(lambda _: Windowed(decoder, 2), truth_of(decoder), promise=lambda *_: (2, 0)) == []


class Shifted(nn.Module):
    def forward(self, x):
        return x + F.pad(x, (40, 0))[..., :-40]


@pytest.mark.parametrize(("layer", "left"), [(Causal(2, 40), 40), (Shifted(), 40), (Causal(2, 300), 300)])
def test_context_finds_a_lone_far_tap(layer, left):
    measured = measure_context(SimpleNamespace(decoder=truth_of(Decoder(layer)).as_decoder()), JOB)
    assert (measured.left_frames, measured.right_frames) == (left, 0)


class Sampling(nn.Module):
    """Every sample depends a little on noise, and on all of the frames."""

    def __init__(self):
        super().__init__()
        self.vocoder = Decoder(Causal(3), nn.GroupNorm(1, WIDTH))
        self.vocoder.layers.register_forward_hook(lambda _, __, x: x + torch.randn_like(x) / 20)

    def forward(self, codes):
        return self.vocoder(codes)


FADE = 100
RAMP, HAMMING = torch.linspace(0, 1, FADE), torch.hamming_window(2 * FADE, periodic=False)
FADES = {
    "cut": (torch.ones(FADE), torch.zeros(FADE)),
    "linear": (RAMP, 1 - RAMP),
    "hamming": (HAMMING[:FADE], HAMMING[FADE:]),
    "equal power": (RAMP.sqrt(), (1 - RAMP).sqrt()),
}


class Prefixes:
    """Decodes all that it has heard for every chunk, and holds the end back for a crossfade."""

    def __init__(self, decoder, fade, spoil):
        self.decoder, self.fade, self.spoil, self.heard, self.held = decoder, fade, spoil, [], None

    def step(self, pieces):
        (piece,) = pieces
        sent = max(0, sum(each.shape[1] for each in self.heard) * HOP - FADE)
        self.heard.append(piece.codes)
        audio = self.decoder(torch.cat(self.heard, 1)[None])[sent:].clone()
        if self.held is not None:
            audio[:FADE] = self.fade[0] * audio[:FADE] + self.fade[1] * self.held
        if not piece.last:
            audio, self.held = audio[:-FADE], audio[-FADE:]
            self.spoil(audio)
        return {piece.request_id: audio}


def sampled_kinds(fade=FADES["linear"], spoil=lambda audio: None, pieces=(30, 30, 30)):
    decoder = Sampling()

    def whole(codes, reference):
        with same_noise():
            return decoder(codes[None])

    truth = Truth(whole, CODEC, None, JOB, list(decoder.parameters()))
    return kinds(lambda settings: Prefixes(decoder, fade, spoil), truth, pieces, sampled=True)


@pytest.mark.parametrize("pieces", [(30, 30, 30), (9, 2, 2, 2, 9)])
@pytest.mark.parametrize("fade", FADES)
def test_a_sampled_stream_may_cut_or_crossfade(fade, pieces):
    assert sampled_kinds(FADES[fade], pieces=pieces) == []


@pytest.mark.parametrize(
    "fault",
    [
        {"spoil": lambda audio: audio[-40:].zero_()},
        {"spoil": lambda audio: audio[-1:].neg_()},
        {"spoil": lambda audio: audio[-40:].mul_(1.1)},
        {"spoil": lambda audio: audio[-40:].copy_(audio[-80:-40])},
        {"spoil": lambda audio: audio[:20].mul_(RAMP[:20])},
        {"fade": (RAMP, 0 * RAMP)},
        {"fade": (RAMP**2, (1 - RAMP) ** 2)},
        {"fade": (1 + 0 * RAMP, 1 + 0 * RAMP)},
    ],
    ids=["muted", "click", "louder", "stutter", "faded in", "tail lost", "dip", "added"],
)
def test_a_sampled_stream_delivers_only_what_its_vocoder_made(fault):
    assert sampled_kinds(**fault) == ["wrong-value"]


def test_audio_that_bypasses_the_vocoder_gives_no_pass():
    decoder = Decoder(Causal(3))
    engine = SimpleNamespace(step=lambda pieces: {piece.request_id: torch.ones(8 * HOP) for piece in pieces})
    with pytest.raises(SeamproofError, match=r"does not come from Decoder\.forward"):
        kinds(lambda settings: engine, truth_of(decoder), sampled=True)
