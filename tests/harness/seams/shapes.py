"""Engines in the shapes that people write, and a way to judge one in this process."""

import asyncio
import queue
import runpy
import threading
import time
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from seamproof.harness.adapter import Codec, seam_check
from seamproof.harness.core.sweep import Job
from seamproof.harness.weights.choice import weights_for_check
from seamproof.reports.model import Options

_STEPPED = runpy.run_path(str(Path(__file__).parent / "engines.py"))
Decoder, Windows, variant = (_STEPPED[name] for name in ("Decoder", "Windows", "variant"))
SIZE, HOP, REACH, CODEC = (_STEPPED[name] for name in ("SIZE", "HOP", "REACH", "CODEC"))
STEREO = Codec(codebooks=3, codebook_size=SIZE, hop_samples=HOP // 2, channels=2)


def sweep_of(start, codec=CODEC, *, decoder=Decoder, arithmetic="native", **options):
    check = seam_check("a/seams", start, codec, decoder=decoder, **{"max_requests": 2, "max_frames": 14, **options})
    job = Job(
        source=None,
        method="values",
        path=None,
        profile="quick",
        weights=weights_for_check(check._declaration, Options()),
        device=torch.device("cpu"),
        dtype=torch.float32,
        arithmetic=arithmetic,
        alive=lambda note: None,
    )
    return check._build(job), job


def faults(start, *arguments, in_a_row=16, **options):
    """Each way of failing on the fixed schedules, with its first summary. A pass has caught the planted fault."""
    sweep, _ = sweep_of(start, *arguments, **options)
    found = {}
    for case in chain(sweep.pinned(), sweep.also()):
        for mismatch in sweep.judge(case) if len(case.requests) <= in_a_row else ():
            found.setdefault(" ".join(mismatch.kinds), mismatch.summary)
    assert found or sweep.control()
    return found


class Past:
    """One request's last frames."""

    def __init__(self, decode, reach=REACH):
        self.decode, self.reach, self.frames = decode, reach, None

    def __call__(self, chunk):
        past = chunk[:, :0] if self.frames is None else self.frames[:, -self.reach :]
        self.frames = torch.cat([past, chunk], 1)
        return self.decode(self.frames[None]).flatten()[past.shape[1] * HOP :]


def plain(model, chunks, reach=REACH):
    yield from map(Past(model, reach), chunks)


def as_bytes(audio):
    return (audio.numpy() * 32767).astype("<i2").tobytes()


def with_feeder(model, chunks, reach=REACH, seconds=0):
    """A thread takes the chunks, and another decodes them."""
    frames, audio = queue.Queue(), queue.Queue()

    def feed():
        for chunk in chunks:
            frames.put(chunk)
        frames.put(None)

    @torch.no_grad()
    def decode():
        past = Past(model, reach)
        while (chunk := frames.get()) is not None:
            time.sleep(seconds)
            audio.put([past(chunk)])
        audio.put(None)

    for work in (feed, decode):
        threading.Thread(target=work, daemon=True).start()
    for (each,) in iter(audio.get, None):
        yield each


async def with_task(model, chunks, reach=REACH):
    """A task takes the chunks, and decodes them on the loop's threads."""
    audio, past = asyncio.Queue(), torch.no_grad()(Past(model, reach).__call__)

    async def work():
        async for chunk in chunks:
            await audio.put(await asyncio.to_thread(past, chunk))
        await audio.put(None)

    task = asyncio.create_task(work())
    try:
        while (each := await audio.get()) is not None:
            yield each
    finally:
        task.cancel()


class Session:
    """No torch module. It reads 2 frames back, in float32 sums whose order depends on the length."""

    def __init__(self):
        random = np.random.default_rng(1)
        self.table, self.taps = (random.normal(size=size).astype("f") / 9 for size in ((SIZE, 40), (120, HOP)))

    def __call__(self, codes):
        hidden, frames = np.pad(self.table[codes[0].numpy()].sum(0), ((2, 0), (0, 0))), codes.shape[-1]
        order = np.roll(np.arange(120), frames)
        return np.tanh(np.hstack([hidden[at : at + frames] for at in range(3)])[:, order] @ self.taps[order])
