"""What a stream is owed with no option: it streams, it forgets, it gets its own module, and its own rounding."""

import copy
import ctypes
import runpy
from collections import deque
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from seamproof.harness.errors import SeamproofError
from seamproof.harness.running.arithmetic import explanations
from seamproof.oracles.schedule import Request, Schedule
from seamproof.oracles.severity import account, worsened
from seamproof.oracles.timing import held_back
from seamproof.oracles.transcript import Chunk, Transcript
from seamproof.reports.words import conditions
from support import result

s = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("shapes.py"))))


@pytest.fixture(autouse=True)
def _sooner(monkeypatch):
    monkeypatch.setattr("seamproof.harness.core.promptness._WAIT_SECONDS", 0.3)
    monkeypatch.setattr("seamproof.harness.core.forgetting._ROUND_REQUESTS", 32)
    monkeypatch.setattr("seamproof.harness.core.forgetting._MOST_REQUESTS", (128, 128))
    monkeypatch.setattr("seamproof.harness.core.forgetting._MOST_IDS", 128)


def at_the_end(model, chunks):
    yield model(torch.cat(list(chunks), 1)[None])


def test_audio_that_is_held_to_the_end_is_late_unless_that_is_declared():
    assert list(s.faults(at_the_end)) == ["late"]
    assert s.faults(at_the_end, whole_utterances=True) == {}


@pytest.mark.parametrize(
    ("sounding", "late"),
    [
        ([599], True),
        ([3, 599], True),
        ([3], False),
        (range(24, 600, 25), False),
        ([2**n - 1 for n in range(10)], False),
        ([150, 300, 450], False),
    ],
    ids=["at the end", "only a first chunk", "lost", "steady", "doubling", "large"],
)
def test_a_stream_may_gather_frames_but_not_fall_silent(sounding, late):
    transcript = Transcript(Schedule((Request((1,) * 600),)), [[Chunk(step, torch.ones(1)) for step in sounding]])
    assert bool(held_back(transcript, 200)) == late


def test_audio_that_is_on_its_way_on_another_thread_is_not_late():
    sweep, _ = s.sweep_of(partial(s.with_feeder, seconds=0.01))
    assert sweep.judge(Schedule((Request((1,) * 14),))) == []


def by_load(model, chunks, *, counts_aborts):
    """A first chunk is larger under load."""
    model.load = getattr(model, "load", 0) + 1
    past, first, held = s.Past(model), 1 if model.load < 3 else 8, []
    try:
        for chunk in chunks:
            held.append(chunk)
            if sum(each.shape[1] for each in held) >= first:
                audio, held = past(torch.cat(held, 1)), []
                yield audio
    except GeneratorExit:
        model.load -= counts_aborts
        raise
    model.load -= 1
    yield from [past(torch.cat(held, 1))] if held else []


def test_a_used_engine_is_no_later_than_a_fresh_one():
    assert s.faults(partial(by_load, counts_aborts=True)) == {}
    assert list(s.faults(partial(by_load, counts_aborts=False))) == ["late state-left"]


def keeping(keep, store=list):
    class Keeping(s.Windows):
        def __init__(self, model):
            super().__init__(model)
            self.kept = store()

        def claim(self, piece):
            super().claim(piece)
            self.kept = keep(self.kept, piece)

    return Keeping


LOG = []


def logging_aborts(model, chunks):
    LOG.append(entry := [torch.zeros(10)])
    yield from s.plain(model, chunks)
    LOG[:] = [each for each in LOG if each is not entry]


LIBC = ctypes.CDLL(None)


def in_native_memory(kept, piece):
    LIBC.malloc(8192)
    return kept


@pytest.mark.parametrize(
    ("start", "leaks"),
    [
        (keeping(lambda kept, piece: [*kept, piece.codes]), True),
        (keeping(lambda kept, piece: [*kept, piece.request_id]), True),
        (keeping(lambda kept, piece: torch.cat([kept, piece.codes[0]]), lambda: torch.zeros(0)), True),
        (logging_aborts, True),
        (keeping(in_native_memory), True),
        (keeping(lambda kept, piece: [*kept[-60:], piece.codes]), False),
        (keeping(lambda kept, piece: kept.append(piece.codes) or kept, partial(deque, maxlen=10**6)), False),
    ],
    ids=["frames", "ids", "one tensor", "a global, on aborts", "native", "a bounded cache", "a stated bound"],
)
def test_memory_does_not_grow_with_the_requests_that_have_left(start, leaks):
    sweep, _ = s.sweep_of(start)
    found = sweep.judge(next(case for case in sweep.also() if len(case.requests) == 16))
    assert [(each.kinds, "does not level off" in each.summary) for each in found] == [(("state-left",), True)] * leaks


def add_id(kept, piece):
    kept[f"{piece.request_id}, first chunk"] = None
    return kept


def sweeping(kept, piece):
    return add_id({name: None for name in kept if name.startswith("request")}, piece)


def queue_and_set(kept, piece):
    order, ids = kept.setdefault("order", deque()), kept.setdefault("ids", set())
    order.append(piece.request_id)
    ids.add(piece.request_id)
    while len(order) > 10_000:
        ids.discard(order.popleft())
    return kept


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (keeping(add_id, dict), "more in kept"),
        (keeping(lambda kept, piece: kept | {piece.request_id}, set), "more in kept"),
        (keeping(lambda kept, piece: kept.append(1) or kept), "more in kept"),
        (keeping(lambda kept, piece: LOG.append(1)), "more in LOG"),
        (keeping(sweeping, dict), "more in kept"),
        (keeping(lambda kept, piece: kept + "ended", str), "about 5 bytes"),
        (keeping(lambda kept, piece: [*kept[-10_000:], piece.request_id]), None),
        (keeping(lambda kept, piece: add_id(dict(list(kept.items())[-10_000:]), piece), dict), None),
        (keeping(queue_and_set, dict), None),
    ],
    ids=["a dict", "a new set", "numbers", "global", "swept", "a text", "a cut list", "a cut dict", "a pair"],
)
def test_a_costly_engine_may_keep_nothing_however_small_without_a_bound(start, said, monkeypatch):
    monkeypatch.setattr("seamproof.harness.core.truth._COSTLY_WORK", 0)
    sweep, _ = s.sweep_of(start)
    found = sweep.judge(next(case for case in sweep.also() if len(case.requests) == 16))
    assert [said in each.summary for each in found] == [True] * bool(said)


def with_a_click(start):
    def clicking(model, chunks):
        for number, audio in enumerate(start(model, chunks)):
            yield audio + (torch.arange(audio.numel()).view_as(audio) == 0) * (number == 0)

    return clicking


def without_the_first_sample(start):
    return lambda model, chunks: (audio.flatten()[n == 0 :] for n, audio in enumerate(start(model, chunks)))


def with_a_changed_buffer(start):
    def changing(model, chunks):
        for audio in start(model, chunks):
            yield (buffer := audio.clone())
            buffer += 1

    return changing


@pytest.mark.parametrize("known", [with_a_click, without_the_first_sample, with_a_changed_buffer])
@pytest.mark.parametrize(("start", "kinds"), [(logging_aborts, ("state-left",)), (at_the_end, ("late",))])
def test_a_fault_in_every_request_hides_neither_a_leak_nor_held_audio(known, start, kinds):
    sweep, _ = s.sweep_of(known(start))
    cases = (case for case in sweep.also() if len(case.requests) == 16 or kinds == ("late",))
    assert any({kinds} < {each.kinds for each in sweep.judge(case)} for case in cases)


def test_a_leak_makes_a_finding_of_state_that_is_left_worse():
    def quieter_after_the_first(start):
        def serve(model, chunks):
            gain, model.gain = getattr(model, "gain", 1), 0.5
            yield from (gain * audio for audio in start(model, chunks))

        sweep, _ = s.sweep_of(serve)
        return account(sweep.judge(next(case for case in sweep.also() if len(case.requests) == 16)))

    known, leaking = map(quieter_after_the_first, (s.plain, logging_aborts))
    assert list(known) == list(leaking) == list(worsened(leaking, known)) == ["state-left"]


def from_a_pool(model, chunks):
    model.taken = getattr(model, "taken", 0) + 1
    gain = model.taken <= 100
    yield from (audio * gain for audio in s.plain(model, chunks))
    model.taken -= 1


def test_a_pool_that_aborts_drain_runs_dry():
    sweep, _ = s.sweep_of(from_a_pool)
    *_, many = sweep.also()
    assert [each.kinds for each in sweep.judge(many)] == [("state-left",)]


def ending_in(layer):
    class Decoder(s.Decoder):
        def __init__(self):
            super().__init__()
            self.mix = nn.Sequential(self.mix, layer())

    return Decoder


SHORT = Schedule((Request((3, 4)),))


@pytest.mark.parametrize("layer", [partial(nn.Dropout, 0.1), partial(nn.BatchNorm1d, 12)])
def test_the_engine_gets_the_module_in_the_mode_that_it_was_built_in(layer):
    (found,) = s.sweep_of(s.plain, decoder=ending_in(layer))[0].judge(SHORT)
    assert (found.kinds, "put in eval mode" in found.summary) == (("wrong-value",), True)
    assert s.sweep_of(s.plain, decoder=lambda: ending_in(layer)().eval())[0].judge(SHORT) == []


def under_autocast(model, chunks, reach=s.REACH):
    with torch.autocast("cpu", torch.bfloat16):
        yield from (audio.float() for audio in s.plain(model, chunks, reach))


def on_a_half_copy(model, chunks, reach=s.REACH):
    yield from (audio.float() for audio in s.plain(copy.deepcopy(model).half(), chunks, reach))


@pytest.mark.parametrize(("start", "dtype"), [(under_autocast, "bfloat16"), (on_a_half_copy, "float16")])
def test_rounding_is_that_of_the_narrowest_type_computed_in(start, dtype):
    assert s.sweep_of(start)[0].setup["computes_in"] == dtype
    assert s.faults(start, in_a_row=2) == {}
    assert s.sweep_of(partial(start, reach=2))[0].judge(SHORT)


@pytest.mark.parametrize(
    "draw",
    [
        lambda like, generator: torch.randn(like.shape[-2:], dtype=like.dtype, generator=generator),
        lambda like, generator: torch.empty_like(like).uniform_(generator=generator),
    ],
)
def test_the_float64_twin_draws_the_same_noise(draw):
    class Noisy(s.Decoder):
        def forward(self, codes):
            frames = super().forward(codes).reshape(-1, s.HOP)
            return (frames + 0.1 * draw(frames[:1], torch.Generator().manual_seed(1))).reshape(1, 1, -1)

    sweep, _ = s.sweep_of(s.plain, decoder=Noisy)
    assert (sweep.judge(SHORT), bool(sweep.control())) == ([], True)
    assert s.sweep_of(lambda model, chunks: (0.999 * each for each in s.plain(model, chunks)), decoder=Noisy)[0].judge(
        SHORT
    )


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_decoder_gets_a_clear_error_and_then_a_verdict():
    def quantised():
        return torch.ao.quantization.quantize_dynamic(s.Decoder(), {nn.Linear})

    with pytest.raises(SeamproofError, match=r"quantised dynamically.*min_snr_db"):
        s.sweep_of(s.plain, decoder=quantised)
    right, wrong = (s.sweep_of(partial(s.plain, reach=n), decoder=quantised, min_snr_db=25)[0] for n in (6, 1))
    assert (right.judge(SHORT), bool(right.control()), bool(wrong.judge(SHORT))) == ([], True, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda audio: audio * 0.9, "logic: "),
        (lambda audio: audio.half().float(), "not settled: the code rounds to float16"),
        (partial(nn.functional.dropout, p=0.1), "not settled: the code draws random numbers"),
    ],
)
def test_logic_is_named_only_where_nothing_else_moves_the_samples(change, cause):
    sweep, job = s.sweep_of(lambda model, chunks: map(change, s.plain(model, chunks)), arithmetic="shape-free")
    assert explanations(lambda job: sweep, job, {("wrong-value",): SHORT})["wrong-value",].startswith(cause)


def test_quick_says_where_it_stopped():
    short, long = (s.sweep_of(s.plain, max_frames=frames)[0].setup for frames in (300, 1024))
    assert "stopped" not in conditions(result(method="values", setup=short))
    assert "stopped at 300 of 1024 frames" in conditions(result(method="values", setup=long))
