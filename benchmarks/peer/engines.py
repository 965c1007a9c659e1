"""Seven kinds of streaming decoder, each right or with one fault of a sort that has been reported in public.

They know neither checker. An engine serves one request: `push(frames)` and `flush()` each return its new audio.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

CODEBOOKS, SIZE, WIDTH, HOP, REACH = 4, 1024, 16, 120, 6
BEGIN, END = SIZE, SIZE + 1


class Decoder(nn.Module):
    """Reads REACH frames beside each frame, of which `ahead` come after it."""

    def __init__(self, channels=1, ahead=0, noise=0):
        super().__init__()
        torch.manual_seed(0)
        self.ahead, self.noise = ahead, noise
        self.table, self.mix = nn.Embedding(SIZE, WIDTH), nn.Conv1d(WIDTH, WIDTH, REACH + 1)
        self.wave = nn.ConvTranspose1d(WIDTH, channels, HOP, stride=HOP)
        self.eval().requires_grad_(False)

    def forward(self, frames):
        hidden = frames if frames.is_floating_point() else self.table(frames).sum(1).mT
        hidden = self.mix(F.pad(hidden, (REACH - self.ahead, self.ahead))).tanh()
        return (4 * self.wave(hidden + self.noise * torch.randn_like(hidden) if self.noise else hidden)).tanh() / 2


class Session:
    """No torch module: arrays in and out. It reads 2 frames each way."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.table, self.taps = (random.standard_normal(size, "f") / 6 for size in ((SIZE, WIDTH), (5, WIDTH, HOP)))

    def __call__(self, codes):
        hidden, frames = np.pad(self.table[np.asarray(codes[0])].sum(0), ((2, 2), (0, 0))), codes.shape[-1]
        return np.tanh(sum(hidden[at : at + frames] @ tap for at, tap in enumerate(self.taps))).reshape(1, 1, -1)


class Windows:
    """Gives `[channels, samples]`."""

    left, right = REACH, 0

    def __init__(self, decoder, fault):
        self.decoder, self.fault, self.state = decoder, fault, {"frames": None, "sent": 0}

    def crop(self, audio, start, stop):
        return audio[:, start:stop]

    def _decode(self, ahead):
        frames, sent = self.state["frames"], self.state["sent"]
        if frames is None or (ready := frames.shape[1] - ahead) <= sent:
            return torch.zeros(1, 0)
        audio, first = torch.as_tensor(self.decoder(frames[None]))[0], max(0, ready - self.left)
        self.state.update(frames=frames[:, first:], sent=ready - first)
        return self.crop(audio, sent * HOP, ready * HOP)

    def push(self, frames):
        held = self.state["frames"]
        self.state["frames"] = frames if held is None else torch.cat([held, frames], 1)
        return self._decode(self.right)

    def flush(self):
        return self._decode(0)


class Overlap(Windows):
    """Latents, with 300 samples held back. The fault: they are lost after a last chunk that is shorter than that."""

    held, newest = torch.zeros(1, 0), 0

    def push(self, frames):
        audio, self.newest = torch.cat([self.held, super().push(frames)], 1), frames.shape[1] * HOP
        self.held = audio[:, -300:]
        return audio[:, :-300]

    def flush(self):
        return self.held[:, :0] if self.fault and self.newest < 300 else self.held


class Pcm(Windows):
    """16-bit bytes. The fault: its state lies on the decoder, which all requests share."""

    def __init__(self, decoder, fault):
        super().__init__(decoder, fault)
        if fault:
            vars(decoder).setdefault("state", {}).update(self.state)
            self.state = decoder.state

    def _decode(self, ahead):
        return (32767 * super()._decode(ahead)).round().short().numpy().tobytes()


class Stereo(Windows):
    """The fault: the context is cut from both channels laid end to end."""

    def crop(self, audio, start, stop):
        return audio.reshape(-1)[2 * start :].reshape(2, -1) if self.fault else audio[:, start:stop]


class Lookahead(Windows):
    """Over a `Session`. The fault: it waits for one frame too few."""

    left, right = 2, property(lambda self: 2 - self.fault)


class Promised(Windows):
    """It promises 2 frames on each side, which is less than its decoder reads. The fault: 1 on the left."""

    left, right = property(lambda self: 2 - self.fault), 2


class Unpadding(Windows):
    """Over a decoder that adds noise. The fault: a frame with a code 0 is dropped as padding."""

    def push(self, frames):
        return super().push(frames[:, frames.all(0)] if self.fault else frames)


def delay(codes):
    """A talker's rows, with each codebook a step behind the last. Its last frame has END in the first one alone."""
    frames = torch.cat([codes, torch.tensor([[END]] + [[7]] * (CODEBOOKS - 1))], 1)
    return torch.stack(
        [F.pad(F.pad(line, (q, 0), value=BEGIN), (0, CODEBOOKS - 1 - q), value=END) for q, line in enumerate(frames)]
    )


class Delayed(Windows):
    """Takes a talker's rows. The fault: END becomes code 0, and its frame is decoded."""

    rows = torch.zeros(CODEBOOKS, 0, dtype=torch.long)

    def push(self, rows):
        rows = torch.cat([self.rows.to(rows), rows], 1)
        whole = max(0, rows.shape[1] - (CODEBOOKS - 1))
        frames, self.rows = torch.stack([line[q : q + whole] for q, line in enumerate(rows)]), rows[:, whole:]
        return super().push(frames * (frames < SIZE) if self.fault else frames[:, (frames < SIZE).all(0)])
