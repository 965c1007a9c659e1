"""`seam_check` on generators, latents, stereo, bytes, foreign decoders, windows, noise and a talker's rows."""

import asyncio
import itertools
import runpy
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import rand_like

from seamproof.harness.adapter import Latents, crop_check
from seamproof.harness.core import generators
from seamproof.harness.errors import SeamproofError
from seamproof.harness.running.arithmetic import built
from seamproof.oracles.schedule import Request, Schedule

s = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("shapes.py"))))
LATENTS = Latents(features=12, hop_samples=s.HOP)


class Vocoder(s.Decoder):
    def forward(self, latents):
        return self.wave(self.mix(torch.nn.functional.pad(latents, (s.REACH, 0))).mT).flatten(1)[:, None] / 4


class Stereo(s.Decoder):
    def forward(self, codes):
        return super().forward(codes).reshape(1, -1, 2).mT


def adding(noise):
    class Noisy(s.Decoder):
        def forward(self, codes):
            audio = super().forward(codes)
            return audio + 0.1 * audio * noise(audio)

    return Noisy


class Centred(s.Decoder):
    """Reads 3 frames each way."""

    def forward(self, codes):
        hidden = self.mix(torch.nn.functional.pad(self.embed(codes).sum(1).mT, (3, 3)))
        return (0.5 * self.wave(hidden.tanh().mT)).tanh().flatten(1)[:, None]


def in_windows(model, chunks, left, right, cut=lambda windows: windows):
    """Windows of 4 new frames. `cut` makes chunks of those that one piece completes."""
    codes, sent = torch.zeros(3, 0, dtype=torch.long), 0
    for chunk in itertools.chain(chunks, [None]):
        codes, windows = codes if chunk is None else torch.cat([codes, chunk], 1), []
        while sent + (1 if chunk is None else 4 + right) <= codes.shape[1]:
            first = max(0, sent - left)
            audio = model(codes[None, :, first : sent + 4 + right]).flatten()
            windows.append(audio[(sent - first) * s.HOP :][: 4 * s.HOP])
            sent += 4
        yield from cut(windows) if windows else ()


def joined(windows):
    return [torch.cat(windows)]


PROMISED = {"decoder": Centred, "context_frames": (1, 1)}


def stereo(lay):
    def start(model, chunks):
        yield from map(lay, s.plain(lambda codes: model(codes).mT, chunks))

    return start


def session(model, chunks, reach=2):
    yield from s.plain(lambda codes: torch.from_numpy(model(codes)), chunks, reach)


FOREIGN = {"decoder": s.Session, "whole": lambda model, codes, _: model(codes[None])}


def pcm(model, chunks):
    yield from map(s.as_bytes, s.plain(model, chunks))


def locking(model, chunks, lock):
    past = s.Past(model)
    for chunk in chunks:
        with lock:
            yield past(chunk)


def one_at_a_time(model, chunks, lock):
    with lock:
        yield from s.plain(model, chunks)


def in_a_slot(model, chunks, *, releases):
    """It hears of an abort only where it yields."""
    free = vars(model).setdefault("free", [0, 1])
    slot, past = free.pop(), s.Past(model)
    for chunk in chunks:
        try:
            yield past(chunk)
        except GeneratorExit:
            free += [slot] * releases
            raise
    free.append(slot)


def in_halves(model, chunks):
    """The second half waits on the module, while other requests have their turns."""
    for audio in s.plain(model, chunks):
        first, model.rest = audio.chunk(2)
        yield first
        yield model.rest[-len(first) :].repeat(len(first))[: len(first)]


def never_reset(model, chunks):
    yield from map(vars(model).setdefault("past", s.Past(model)), chunks)


KEPT = {}


async def in_a_global(model, chunks):
    KEPT["past"] = s.Past(model)
    async for chunk in chunks:
        await asyncio.sleep(0)
        yield KEPT["past"](chunk)


def in_one_buffer(model, chunks):
    buffer = torch.zeros(s.HOP)
    for audio in s.plain(model, chunks):
        yield from map(buffer.copy_, audio.split(s.HOP))


def voiced(model, chunks, reference):
    past = s.Past(model)
    past.frames = reference
    yield from map(past, chunks)


def framed(codes):
    return torch.cat([codes[:, :1] * 0 + s.SIZE, codes, codes[:, :1] * 0 + s.SIZE + 1], 1)


def unended(codes):
    return framed(codes)[:, :-1]


def talked(model, chunks, last_marker=s.SIZE + 1):
    real = (rows[:, (rows[0] < s.SIZE) | (rows[0] > last_marker)].clamp(max=s.SIZE - 1) for rows in chunks)
    yield from s.plain(model, (frames for frames in real if frames.numel()))


def flattened(model, chunks):
    tokens, past = [], s.Past(model)
    for chunk in chunks:
        tokens += chunk.tolist()
        while len(tokens) >= 3:
            yield past(torch.tensor([tokens.pop(0) for _ in range(3)])[:, None])


RIGHT = {
    "plain": (s.plain, {"max_frames": 64}),
    "an iterator": (lambda model, chunks: map(s.Past(model), chunks), {}),
    "bytes": (pcm, {}),
    "latents": (s.plain, {"codec": LATENTS, "decoder": Vocoder}),
    "channels last": (stereo(lambda audio: audio.reshape(-1, 2)), {"codec": s.STEREO, "decoder": Stereo}),
    "channels first": (stereo(lambda audio: audio.reshape(1, -1, 2).mT), {"codec": s.STEREO, "decoder": Stereo}),
    "interleaved bytes": (stereo(s.as_bytes), {"codec": s.STEREO, "decoder": Stereo}),
    "foreign": (session, FOREIGN),
    "windows": (partial(s.plain, reach=2), {"context_frames": (2, 0)}),
    "joined windows": (partial(in_windows, left=1, right=1, cut=joined), PROMISED),
    "more on both sides": (partial(in_windows, left=2, right=2), PROMISED),
    "packets": (partial(in_windows, left=1, right=1, cut=lambda windows: torch.cat(windows).split(70)), PROMISED),
    "noise": (s.plain, {"decoder": adding(lambda audio: torch.randn_like(audio))}),
    "noise by an imported name": (s.plain, {"decoder": adding(rand_like)}),
    "noise by a distribution": (s.plain, {"decoder": adding(lambda a: torch.distributions.Normal(a, 1).sample())}),
    "threads": (partial(s.with_feeder, seconds=1e-4), {}),
    "a task": (s.with_task, {}),
    "a lock across a yield": (partial(locking, lock=threading.Lock()), {}),
    "a lock for the request": (partial(one_at_a_time, lock=threading.Lock()), {}),
    "closed at a yield": (partial(in_a_slot, releases=1), {}),
    "references": (voiced, {"references": True}),
    "markers": (talked, {"rows": [framed, unended]}),
    "flat tokens": (flattened, {"rows": [lambda codes: codes.T.flatten()]}),
}
WRONG = {
    "latents": (partial(s.plain, reach=5), {"codec": LATENTS, "decoder": Vocoder}, "wrong-context"),
    "planar": (stereo(lambda a: a.reshape(-1, 2).T.flatten()), {"codec": s.STEREO, "decoder": Stereo}, "wrong-value"),
    "foreign": (partial(session, reach=1), FOREIGN, "wrong-context"),
    "windows": (partial(s.plain, reach=2), {"context_frames": (3, 0)}, "wrong-context"),
    "noise": (partial(s.plain, reach=5), {"decoder": adding(rand_like)}, "wrong-context"),
    "threads": (partial(s.with_feeder, reach=5), {}, "wrong-context"),
    "a task": (partial(s.with_task, reach=5), {}, "wrong-context"),
    "abort": (partial(in_a_slot, releases=0), {}, "raised"),
    "between yields": (in_halves, {}, "foreign"),
    "never reset": (never_reset, {}, "foreign state-left"),
    "joined windows": (partial(in_windows, left=0, right=1, cut=joined), PROMISED, "wrong-context"),
    "short look ahead": (partial(in_windows, left=3, right=2), {"decoder": Centred}, "wrong-context"),
    "a global": (in_a_global, {}, "foreign"),
    "one buffer": (in_one_buffer, {}, "overwritten"),
    "second rows": (partial(talked, last_marker=s.SIZE), {"rows": [unended, framed]}, "invalid-frame"),
}


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("seamproof.harness.core.modules._TRIAL_PATIENCE_SECONDS", 0.5)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_engine_passes(name):
    start, options = RIGHT[name]
    assert s.faults(start, **options) == {}


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_is_one_finding_of_its_true_kind(name):
    start, options, kinds = WRONG[name]
    assert list(s.faults(start, **options)) == [kinds]


def yielding(value):
    def start(model, chunks):
        for audio in s.plain(model, chunks):
            yield value(audio)

    return start


async def not_awaiting(model, chunks):
    for chunk in chunks:
        yield chunk


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (yielding(lambda audio: (24_000, audio)), {}, "16-bit PCM, not tuple"),
        (yielding(lambda audio: None), {}, "16-bit PCM, not NoneType"),
        (yielding(lambda audio: b"abc"), {}, "whole 16-bit samples, not 3 bytes"),
        (yielding(lambda audio: audio.expand(2, -1)), {}, "has 2 channels, not 1"),
        (stereo(lambda audio: audio.reshape(3, -1)), {"codec": s.STEREO, "decoder": Stereo}, r"or flat, not \[3, 16\]"),
        (s.plain, {"codec": s.STEREO, "decoder": Vocoder}, "of 3 codebooks failed"),
        (s.plain, {"codec": Latents(features=9, hop_samples=s.HOP), "decoder": Vocoder}, "9 features .* 12 channels"),
        (s.plain, {"decoder": s.Session}, "returns Session, which is no torch module; give seam_check a `whole`"),
        (s.plain, {"references": True, "rows": [str]}, "`rows` failed"),
        (pcm, {"references": True}, r"must take \(module, chunks, reference\)"),
        (lambda model, chunks: 3, {}, "must yield audio, and it returns int"),
        (not_awaiting, {}, "take them with `async for`"),
    ],
)
def test_bad_input_is_an_error_that_says_what_was_given(start, options, message):
    with pytest.raises(SeamproofError, match=message):
        s.faults(start, **options)


def test_the_exact_checks_refuse_what_only_seam_check_takes():
    for codec in (LATENTS, s.STEREO):
        with pytest.raises(TypeError, match="one channel"):
            crop_check("a/crop", print, codec)


ONE = Schedule((Request((2, 2)),))


def test_a_generator_whose_thread_died_is_a_finding_and_no_hang():
    def dying(model, chunks):
        return s.with_feeder(lambda codes: model(codes) if codes.shape[-1] != 4 else 1 / 0, chunks)

    (found,) = s.sweep_of(dying)[0].judge(ONE)
    assert (found.kinds, "ZeroDivisionError" in found.summary) == (("raised",), True)


def test_a_deadlock_is_an_error_and_no_hang():
    def stuck(reference, chunks):
        yield threading.Event().wait()

    stream = generators.Generators(stuck, 1, is_async=False, patience_seconds=0.5)
    with pytest.raises(SeamproofError, match="look for a deadlock"):
        list(stream.step([generators.Piece("a", torch.zeros(1, 1))]).chunks(frozenset()))
    stream.close()


def test_a_generator_that_never_stops_is_a_finding():
    def endless(model, chunks):
        yield from s.plain(model, chunks)
        while True:
            yield torch.zeros(10_000)

    assert "goes on yielding" in s.sweep_of(endless)[0].judge(ONE)[0].summary


def test_a_generator_runs_in_shape_free_arithmetic():
    sweep, job = s.sweep_of(s.plain, arithmetic="shape-free")
    with built(lambda job: sweep, job) as exact:
        assert (exact.judge(ONE), exact.counters["bitwise_comparisons"]) == ([], 1)
