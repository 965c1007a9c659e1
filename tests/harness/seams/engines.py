"""An adapter file of small engines. Each `right-*` check must pass, and each `wrong-*` has one fault."""

import time

import numpy as np
import torch
import torch.nn.functional as F

from seamproof.harness.adapter import Codec, seam_check

SIZE, HOP, REACH, END = 256, 48, 6, 255
CODEC = Codec(codebooks=3, codebook_size=SIZE, hop_samples=HOP)


class Decoder(torch.nn.Module):
    """Reads REACH frames back."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix = torch.nn.Embedding(SIZE, 12), torch.nn.Conv1d(12, 12, REACH + 1)
        self.wave = torch.nn.Linear(12, HOP)

    def forward(self, codes):
        hidden = self.mix(F.pad(self.embed(codes).sum(1).transpose(1, 2), (REACH, 0)))
        return (0.5 * self.wave(hidden.tanh().transpose(1, 2))).tanh().flatten(1)[:, None]


class Windows:
    """Keeps each request's last frames in one of two slots."""

    context = REACH

    def __init__(self, model):
        self.model, self.slots, self.past = model, {}, [None, None]

    def claim(self, piece):
        slot = self.slots[piece.request_id] = min({0, 1} - set(self.slots.values()))
        self.past[slot] = piece.codes[:, :0] if piece.reference is None else piece.reference

    def frames(self, piece):
        return piece.codes

    def decode(self, piece):
        slot, codes = self.slots[piece.request_id], self.frames(piece)
        past = self.past[slot][:, max(0, self.past[slot].shape[1] - self.context) :]
        self.past[slot] = torch.cat([past, codes], 1)
        return self.model(self.past[slot][None]).flatten()[past.shape[1] * HOP :] if codes.numel() else torch.zeros(0)

    def deliver(self, audio):
        return audio

    def step(self, pieces):
        for piece in pieces:
            if piece.request_id not in self.slots:
                self.claim(piece)
        audio = {piece.request_id: self.deliver(self.decode(piece)) for piece in pieces}
        for piece in pieces:
            if piece.last:
                self.release(piece.request_id)
        return audio

    def release(self, request_id):
        for kept in vars(self).values():
            if isinstance(kept, dict):
                kept.pop(request_id, None)

    def abort(self, request_id):
        self.release(request_id)


def variant(base=Windows, **members):
    return type("Variant", (base,), members)


def whole(model, codes, reference):
    return model(codes[None]).flatten()


def rounded(audio):
    return (audio * 32767).round() / 32767


def with_hum(audio):
    return audio + 3 * torch.linspace(-1, 1, HOP).repeat(len(audio) // HOP)


def smoothed(audio):
    kernel = torch.tensor([[[0.25, 0.5, 0.25]]], dtype=torch.float32)
    return F.conv1d(audio.reshape(-1, 1, HOP), kernel, padding=1).flatten() if len(audio) else audio


class Gathering(Windows):
    """Decodes 23 frames at a time."""

    repeats = False

    def __init__(self, model):
        super().__init__(model)
        self.waiting = {}

    def claim(self, piece):
        super().claim(piece)
        self.waiting[piece.request_id] = torch.zeros(0), torch.zeros(0)

    def decode(self, piece):
        held, previous = self.waiting[piece.request_id]
        held = torch.cat([held, super().decode(piece)])
        ready = len(held) if piece.last else len(held) - len(held) % (23 * HOP)
        self.waiting[piece.request_id] = held[ready:], held[:ready][-23 * HOP :] if ready else previous
        return previous if self.repeats and piece.last and not ready else held[:ready]


class StaleSlot(Windows):
    def claim(self, piece):
        before = list(self.past)
        super().claim(piece)
        slot = self.slots[piece.request_id]
        self.past[slot] = self.past[slot] if before[slot] is None else before[slot]


class Crosstalk(Windows):
    def step(self, pieces):
        audio = super().step(pieces)
        level = sum(chunk[-1] for chunk in audio.values() if len(chunk))
        return {name: chunk + 1e-3 * (level - chunk[-1]) if len(chunk) else chunk for name, chunk in audio.items()}


class Late(Windows):
    def claim(self, piece):
        super().claim(piece)
        vars(self).setdefault("held", {})[piece.request_id] = torch.zeros(5)

    def decode(self, piece):
        audio = torch.cat([self.held[piece.request_id], super().decode(piece)])
        self.held[piece.request_id] = audio[-5:]
        return audio[:-5]


class Forgetful(Windows):
    """Its past is lost when a request gets to frame 200."""

    def claim(self, piece):
        super().claim(piece)
        vars(self).setdefault("count", {})[piece.request_id] = 0

    def decode(self, piece):
        audio = super().decode(piece)
        self.count[piece.request_id] += piece.codes.shape[1]
        if self.count[piece.request_id] >= 200:
            self.past[self.slots[piece.request_id]] = piece.codes[:, :0]
        return audio


class OneBuffer(Windows):
    def deliver(self, audio):
        buffer = vars(self).setdefault("buffer", np.zeros(1 << 16, np.float32))
        buffer[: len(audio)] = audio.numpy()
        return buffer[: len(audio)]

    def step(self, pieces):
        first, *others = pieces
        audio = {name: chunk.copy() for piece in others for name, chunk in Windows.step(self, [piece]).items()}
        return audio | super().step([first])


class Echo(Windows):
    def step(self, pieces):
        ended, self.ended = vars(self).get("ended", []), [piece.request_id for piece in pieces if piece.last]
        return dict.fromkeys(ended, torch.ones(1)) | super().step(pieces)


class Bucketed(Windows):
    def frames(self, piece):
        return F.pad(piece.codes, (0, -piece.codes.shape[1] % 4 if piece.last else 0))


def without_marker(self, piece):
    return piece.codes[:, (piece.codes != END).all(0)]


def without_zeros(self, piece):
    return piece.codes[:, piece.codes.any(0)]


def without_repeats(self, piece):
    return piece.codes.unique_consecutive(dim=1) if piece.codes.numel() else piece.codes


def no_reference(self, piece):
    Windows.claim(self, piece)
    self.past[self.slots[piece.request_id]] = piece.codes[:, :0]


def check(name, start, max_frames=26, **options):
    return seam_check(f"{name}/seams", start, CODEC, decoder=Decoder, max_requests=2, max_frames=max_frames, **options)


def delivering(change):
    return variant(deliver=lambda self, audio: change(audio))


CHECKS = [
    check("right-slots", Windows, references=True, max_frames=300),
    check("right-seeded", variant(abort=None), seeded=True),
    check("right-gathering", Gathering),
    check("right-marker", variant(frames=without_marker), end_code=END),
    check("right-int16", delivering(lambda audio: (audio.numpy() * 32767).astype(">i2"))),
    check("right-quantised", delivering(rounded), whole=lambda *given: rounded(whole(*given))),
    check("right-filtered", delivering(smoothed), whole=lambda *given: smoothed(whole(*given))),
    check("right-halved", delivering(lambda audio: audio[::2]), whole=lambda *given: whole(*given).numpy()[::2]),
    check("right-approximate", delivering(lambda audio: audio + 1e-3 * torch.rand_like(audio)), min_snr_db=30),
    check("wrong-context", variant(context=REACH - 1)),
    check("wrong-approximate", variant(context=1), min_snr_db=30),
    check("wrong-leak", Crosstalk, min_snr_db=30),
    check("wrong-crosstalk", Crosstalk),
    check("wrong-slot", StaleSlot),
    check("wrong-abort", variant(abort=lambda self, request_id: None)),
    check("wrong-reference", variant(claim=no_reference), references=True),
    check("wrong-marker", Windows, end_code=END),
    check("wrong-flush", variant(Gathering, repeats=True)),
    check("wrong-zeros", variant(frames=without_zeros)),
    check("wrong-runs", variant(frames=without_repeats)),
    check("wrong-late", Late),
    check("wrong-bucket", Bucketed),
    check("wrong-long", Forgetful, max_frames=300),
    check("wrong-gain", delivering(lambda audio: audio * 0.9999)),
    check("wrong-half", delivering(lambda audio: audio.half().float())),
    check("wrong-int16", delivering(lambda audio: (audio * 32700).short())),
    check("wrong-nan", delivering(lambda audio: audio.where(audio.abs() < 0.4, torch.nan)), min_snr_db=10),
    check("error-type", delivering(torch.Tensor.tolist)),
    check("error-int32", delivering(lambda audio: (audio * 32767).int())),
    check("error-none", variant(step=lambda self, pieces: None)),
    check("wrong-silent", variant(step=lambda self, pieces: {}, abort=None)),
    check("wrong-unknown", variant(step=lambda self, pieces: Windows.step(self, pieces) | {"\x1b[2J": torch.ones(1)})),
    check("wrong-finished", Echo),
    check("wrong-buffer", OneBuffer),
    check("error-hang", variant(step=lambda self, pieces: time.sleep(600))),
    check("error-no-step", lambda model: model),
    check("error-start", lambda model: 1 / 0),
    check("error-whole", Windows, whole=lambda model, codes, reference: "audio"),
    check("error-deaf", Windows, whole=lambda model, codes, reference: whole(model, codes * 0, None)),
    check("error-lax", delivering(with_hum), whole=lambda *given: with_hum(whole(*given)), min_snr_db=10),
    seam_check("error-hop/seams", Windows, Codec(codebooks=3, codebook_size=SIZE, hop_samples=50), decoder=Decoder),
]
