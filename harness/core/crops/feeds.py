"""The `bitwise` method for a stage that remembers each request: its chunks, joined, are the one-shot decode.

No decode of the same shape exists to compare with, so values are judged within the decoder's own rounding. Only the
poison oracle is bit for bit.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import torch

from ....oracles.bits import bit_difference, bits
from ....oracles.envelope import Envelope
from ....oracles.feeds import MAX_FEEDS, Cadence, Feed, FeedCase
from ....oracles.mismatch import Audio, Band, Kind, Mismatch, Timeline, count, in_order
from ...arithmetic.mode import natively
from ...errors import SeamproofError, describe
from ...graphs.capture import expecting_replay, graph_kind
from ...weights.decoder import Decoder
from ..blame import out_of_memory, raised
from ..sweep import Job, Sweep
from .driver import drop_first_sample

AXES = ("most chunks in a request", "longest request, frames")
# One-shot decodes are rounded up to this many frames, so that a few of them serve every request.
_ONE_SHOT_FRAMES = 48
_FORGOT: tuple[Kind, ...] = ("wrong-context",)


class Piece(NamedTuple):
    """The last chunk of `feed` is to be decoded. `codes` holds all of its frames so far."""

    request_id: str
    feed: Feed
    codes: torch.Tensor


class Session(Protocol):
    """An instance of the stage that has seen no request."""

    def step(self, pieces: Sequence[Piece]) -> Any:
        """One call. Returns each request's `[1, samples]`."""

    def close(self, request_id: str) -> None:
        """What the runner does when a request has ended, in whatever way."""


@dataclass(frozen=True, kw_only=True)
class FedStage:
    """`mount` configures the stage for a cadence, of which the first is shipped, and returns a maker of sessions.

    Past `memory_frames`, a decoder may forget. `forgetful` then gives the float64 audio of a feed's last chunk with
    that much forgotten, from a one-shot decode. That is right too, unless `forgetting_fault` says what is wrong with
    it. `references` are the lengths of voice reference that the stage can be sent. `graph_batches` are the batch sizes
    that `mount` captures, if any.
    """

    decoder: Decoder
    mount: Callable[[Cadence], Callable[[], Session]]
    cadences: Sequence[Cadence]
    memory_frames: int
    forgetful: Callable[[Feed, torch.Tensor], torch.Tensor] | None
    shipped: Callable[[FeedCase], bool | None]
    forgetting_fault: str | None = None
    references: range = range(0)
    graph_batches: Sequence[int] = ()
    named: Mapping[str, FeedCase] = field(default_factory=dict)


Heard = dict[tuple[int, int], torch.Tensor]


class _Failed(Exception):
    """A call gave nothing to judge. The argument is the mismatch."""


def _heading(case: FeedCase, request: int, chunk: int) -> tuple[str, str]:
    company = f", one of {len(case.feeds)}" if len(case.feeds) > 1 else ""
    sizes = ", ".join(map(str, case.cadence.first_frames))
    return (
        f"request {request}{company}: {case.feeds[request]}; at chunk {chunk + 1}",
        f"stage     configured for chunks of {sizes}, then {case.cadence.steady_frames}",
    )


def _first_faults(mismatches: Iterable[Mismatch]) -> Iterator[Mismatch]:
    """Once a request's state is wrong, so is all that follows. Only what was merely forgotten hides nothing."""
    forgot = False
    for mismatch in mismatches:
        if mismatch.kinds != _FORGOT:
            yield mismatch
            return
        if not forgot:
            forgot = True
            yield mismatch


class FedRig:
    def __init__(self, stage: FedStage) -> None:
        self._stage, self._decoder = stage, stage.decoder
        assert stage.decoder.in_float64
        self._in_float64, self._hop = natively()(stage.decoder.in_float64()), stage.decoder.geometry.hop_samples
        self.counters: Counter[str] = Counter()
        self._mounted = lru_cache(maxsize=4)(self._mount)
        self._one_shot = lru_cache(maxsize=16)(self._decode_at_once)

    def _mount(self, cadence: Cadence) -> Callable[[], Session]:
        try:
            return self._stage.mount(cadence)
        except SeamproofError:
            raise
        except Exception as error:
            raise out_of_memory(error) or SeamproofError(f"the target could not be set up: {describe(error)}") from None

    def _codes(self, voice: int, frames: int) -> torch.Tensor:
        return self._decoder.codes(voice)[:, :frames].to(self._decoder.device, copy=True)

    def _decode_at_once(self, voice: int, frames: int) -> Envelope:
        codes = self._codes(voice, frames)[None]
        return Envelope.measure(self._decoder.decode(codes), self._in_float64(codes))

    def _play(self, case: FeedCase, session: Session, voices: Sequence[int]) -> tuple[Heard, Heard]:
        """Each chunk's audio as it was returned, and the very tensors that were."""
        heard, live = Heard(), Heard()
        for turns in case.steps():
            feeds = [case.feeds[turn.request].through(turn.chunk) for turn in turns]
            pieces = [
                Piece(f"request-{turn.lane}", feed, self._codes(voices[turn.request], feed.frames))
                for turn, feed in zip(turns, feeds, strict=True)
            ]
            # One irregular chunk may take its whole batch off the graphs.
            regular = all(case.cadence.kept_by(replace(feed, aborted=True)) for feed in feeds)
            fits = regular and len(turns) in self._stage.graph_batches
            lines = _heading(case, *turns[0][:2])
            try:
                with expecting_replay("a chunk of the configured size" if fits else None, self.counters):
                    outputs = session.step(pieces)
                for turn in turns:
                    if turn.chunk + 1 == len(case.feeds[turn.request].chunk_frames):
                        session.close(f"request-{turn.lane}")
            except Exception as error:
                raise _Failed(raised(error, lines)) from None
            if len(outputs) != len(turns) or not all(isinstance(audio, torch.Tensor) for audio in outputs):
                summary = f"{count(len(outputs), 'output')} for {count(len(turns), 'request')}, or not all tensors"
                raise _Failed(Mismatch(("lost",), summary, lines, observed=turns[0][:2]))
            for turn, audio in zip(turns, outputs, strict=True):
                heard[turn[:2]], live[turn[:2]] = audio.to("cpu", copy=True), audio
        return heard, live

    def _rights(self, feed: Feed, codes: torch.Tensor, one_shot: Envelope) -> Iterator[Envelope]:
        """The feed's last chunk in the one-shot decode, and then as a decoder that forgets would give it."""
        yield one_shot
        if self._stage.forgetful and sum(feed.chunk_frames) > self._stage.memory_frames:
            yield one_shot.around(natively()(self._stage.forgetful)(feed, codes))

    def _owed(self, voice: int, feed: Feed, whole_frames: int) -> Envelope:
        whole = self._one_shot(voice, -(-whole_frames // _ONE_SHOT_FRAMES) * _ONE_SHOT_FRAMES)
        return whole[feed.last_chunk.start * self._hop : feed.frames * self._hop]

    def _right_behind_a_full_reference(self, cadence: Cadence, feed: Feed) -> bool:
        full = replace(feed, reference_frames=self._stage.references[-1])
        heard, _ = self._play(FeedCase(cadence, (full,)), self._mounted(cadence)(), [0])
        return not self._owed(0, full, full.frames).breach(heard[0, 0])

    def _causes(
        self, cadence: Cadence, feed: Feed, codes: torch.Tensor, got: torch.Tensor, owed: Envelope
    ) -> Iterator[tuple[Kind, str]]:
        """Explanations that were tried and hold. They keep one fault from hiding another behind the same kinds."""

        def answers(chunks: tuple[int, ...], changed: torch.Tensor) -> bool:
            other = replace(feed, chunk_frames=chunks)
            one_shot = owed.around(self._in_float64(changed[None])[..., other.last_chunk.start * self._hop :])
            return any(not right[: got.numel()].breach(got) for right in self._rights(other, changed, one_shot))

        *earlier, last = feed.chunk_frames
        start, spare = feed.last_chunk.start, cadence.steady_frames - last
        if earlier[1:] and answers(
            (*earlier[:-1], last), torch.cat([codes[:, : start - earlier[-1]], codes[:, start:]], dim=1)
        ):
            yield "wrong-context", f"decoded as if the chunk before, of {count(earlier[-1], 'frame')}, was never sent"
        if spare and answers((*earlier, last + spare), torch.nn.functional.pad(codes, (0, spare))):
            yield "padding", f"changed by the {count(spare, 'frame')} of padding that followed"
        if not earlier and feed.reference_frames and self._right_behind_a_full_reference(cadence, feed):
            yield "padding", "wrong behind a short reference, and right behind one that needs no padding"

    def _judge_chunk(self, case: FeedCase, request: int, chunk: int, got: torch.Tensor) -> Mismatch | None:
        feed = case.feeds[request].through(chunk)
        codes, owed = self._codes(request, feed.frames), self._owed(request, feed, case.feeds[request].frames)
        self.counters["envelope_comparisons"] += 1
        for right in self._rights(feed, codes, owed):
            if not (breach := right.breach(got)):
                break
        kinds, words = list[Kind](["wrong-value"]), "wrong"
        if not breach:
            if right is owed or not self._stage.forgetting_fault:
                return None
            kinds, words, right, breach = list(_FORGOT), self._stage.forgetting_fault, owed, owed.breach(got)
        elif got.numel() != owed.exact.numel():
            kinds = ["lost" if got.numel() < owed.exact.numel() else "repeated"]
        elif cause := next(self._causes(case.cadence, feed, codes, got, owed), None):
            kinds, words = [*kinds, cause[0]], cause[1]
        first, stop = (frame - feed.reference_frames for frame in (feed.last_chunk.start, feed.frames))
        return Mismatch(
            in_order(kinds),
            f"frames [{first}:{stop}] are {words}: {breach}",
            _heading(case, request, chunk),
            observed=(request, chunk, got.numel()),
            timeline=Timeline("frames", 1, (Band("frames", 0, stop), Band("invalid", first, stop))),
            audio=Audio(self._decoder.sample_rate, {"expected": right.exact.float()[None], "actual": got}),
        )

    def _poison(self, case: FeedCase, session: Session, heard: Heard) -> Iterator[Mismatch]:
        """No bit of the request that joins last may move when all the others say something else."""
        _, request = max((feed.first_step, index) for index, feed in enumerate(case.feeds))
        voices = [index if index == request else MAX_FEEDS + index for index in range(len(case.feeds))]
        again, _ = self._play(case, session, voices)
        for chunk in range(len(case.feeds[request].chunk_frames)):
            self.counters["bitwise_comparisons"] += 1
            got, poisoned = heard[request, chunk], again[request, chunk]
            if not got.isnan().any() and (moved := bit_difference(poisoned, got)):
                summary = f"the audio depends on what other requests say: {moved}"
                yield Mismatch(("foreign",), summary, _heading(case, request, chunk), observed=(request, chunk))
                return

    def judge(self, case: FeedCase, plant: Callable[[Any], Any] = list) -> list[Mismatch]:
        if any(feed.reference_frames and feed.reference_frames not in self._stage.references for feed in case.feeds):
            raise SeamproofError("the case has a voice reference of a length that this model's stage is never sent")
        new_session, found = self._mounted(case.cadence), list[Mismatch]()
        try:
            with torch.inference_mode():
                heard, live = self._play(case, new_session(), range(len(case.feeds)))
                for key, audio in live.items():
                    if not torch.equal(bits(audio), bits(heard[key])):
                        summary = "this output was changed by a later call"
                        found.append(Mismatch(("overwritten",), summary, _heading(case, *key), observed=key))
                for request, feed in enumerate(case.feeds):
                    chunks = plant(heard[request, chunk] for chunk in range(len(feed.chunk_frames)))
                    verdicts = (self._judge_chunk(case, request, *chunk) for chunk in enumerate(chunks))
                    found += _first_faults(filter(None, verdicts))
                if len(case.feeds) > 1:
                    found += self._poison(case, new_session(), heard)
        except _Failed as failure:
            found.append(failure.args[0])
        return found


def feed_sweep(stage: FedStage, job: Job) -> Sweep[FeedCase]:
    from ....sweeps.feeds import feed_cases, longest_feed, pinned_feeds

    setup = stage.decoder.vet()
    if not stage.decoder.causal or stage.decoder.geometry.trim_samples:
        raise SeamproofError("the decoder looks ahead, so its chunks cannot be compared with a one-shot decode")
    rig, cadence, quick = FedRig(stage), stage.cadences[0], job.profile == "quick"
    small = FeedCase(cadence, (Feed((cadence.frames(0), 2)),))
    return Sweep(
        case_type=FeedCase,
        judge=rig.judge,
        control=partial(rig.judge, small, drop_first_sample),
        axes=AXES,
        named=stage.named,
        pinned=partial(pinned_feeds, cadence, stage.references, stage.memory_frames),
        also=lambda: [] if quick else [longest_feed(cadence)],
        strategy=feed_cases(
            stage.cadences[:1] if quick else stage.cadences, stage.references, max_chunks=3 if quick else 7
        ),
        shrink_budget=4 if quick else 25,
        shipped=stage.shipped,
        decoder=stage.decoder,
        setup={**setup, "graphs": graph_kind(job.device) if stage.graph_batches else "none"},
        counters=rig.counters,
    )
