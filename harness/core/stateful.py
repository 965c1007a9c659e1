"""The `bitwise` method for a stage that remembers each request: its chunks, joined, are the one-shot decode.

No decode of the same shape exists to compare with, so the judge of `values` decides. Only the poison oracle is bit for
bit.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import torch

from ...oracles.bits import bit_difference, differing
from ...oracles.cadence import MAX_REQUESTS, Cadence, chunked, last_chunk, through
from ...oracles.envelope import Envelope
from ...oracles.impact import in_samples
from ...oracles.mismatch import Kind, Mismatch, count
from ...oracles.schedule import AXES, Request, Schedule
from ...oracles.seams import Owed, SeamMismatch, judge_request
from ...oracles.transcript import Transcript
from ..arithmetic.mode import natively
from ..errors import SeamproofError
from ..graphs.capture import expecting_replay, graph_kind
from ..weights.decoder import Decoder
from .blame import setting_up
from .diagnosis import Cause, with_cause
from .stream import Misbehaviour, Piece, RequestCodes, Stream, drive, playable
from .sweep import Job, Sweep

# One-shot decodes are rounded up to this many frames, so that a few of them serve every request.
_ONE_SHOT_FRAMES = 48


@dataclass(frozen=True, kw_only=True)
class StatefulStage:
    """`mount` configures the stage for a cadence, of which the first is shipped, and returns a maker of fresh streams.

    Past `memory_frames`, a decoder may forget. `forgetful` then gives the float64 audio of a request's last chunk with
    that much forgotten, from a one-shot decode. That is right too, unless `forgetting_fault` says what is wrong with
    it. `references` are the lengths of voice reference that the stage can be sent. `graph_batches` are the batch sizes
    that `mount` captures, if any.
    """

    decoder: Decoder
    mount: Callable[[Cadence], Callable[[], Stream]]
    cadences: Sequence[Cadence]
    memory_frames: int
    forgetful: Callable[[Request, torch.Tensor], torch.Tensor] | None
    shipped: Callable[[Schedule], bool | None]
    forgetting_fault: str | None = None
    references: range = range(0)
    graph_batches: Sequence[int] = ()
    named: Mapping[str, Schedule] = field(default_factory=dict)


def by_request(pieces: Sequence[Piece], outputs: Sequence[Any]) -> dict[str, torch.Tensor]:
    """What a stream returns, for a stage that gives one output for each piece, in their order."""
    if len(outputs) != len(pieces) or not all(isinstance(audio, torch.Tensor) for audio in outputs):
        text = f"{count(len(outputs), 'output')} for {count(len(pieces), 'request')}, or not all tensors"
        raise Misbehaviour("lost", "outputs", text)
    return {piece.request_id: audio for piece, audio in zip(pieces, outputs, strict=True)}


class _Replaying:
    """A stream that must replay a graph in each step whose chunks all have their configured sizes."""

    def __init__(self, stream: Stream, schedule: Schedule, batches: Sequence[int], counters: Counter[str]) -> None:
        self._stream, self.abort, self._counters = stream, stream.abort, counters
        cadence, sent, fits = Cadence.of(schedule), Counter[int](), []
        for turns in filter(None, (step.turns for step in schedule.steps())):
            sent.update(turn.request for turn in turns)
            so_far = (chunked(schedule.requests[t.request].pieces[: sent[t.request]], aborted=True) for t in turns)
            # One irregular chunk may take its whole batch off the graphs.
            fits.append(len(turns) in batches and all(map(cadence.kept_by, so_far)))
        self._fits = iter(fits)

    def step(self, pieces: list[Piece]) -> Any:
        with expecting_replay("a chunk of the configured size" if next(self._fits) else None, self._counters):
            return self._stream.step(pieces)


def _chunks(transcript: Transcript, request: int) -> list[torch.Tensor]:
    """The audio that came for each of the request's chunks."""
    heard = dict(transcript.chunks[request])
    return [heard.get(step, torch.zeros(0)) for step in transcript.schedule.lives()[request]]


class _Player:
    """Plays the stage, and says what each request is owed."""

    def __init__(self, stage: StatefulStage) -> None:
        self._stage, self._decoder = stage, stage.decoder
        assert stage.decoder.in_float64
        self._in_float64, self._hop = stage.decoder.in_float64, stage.decoder.geometry.hop_samples
        self.counters: Counter[str] = Counter()
        self._mounted = lru_cache(maxsize=4)(natively()(stage.mount))
        self._one_shot = lru_cache(maxsize=16)(self._decode_at_once)

    def _codes(self, voice: int, frames: int) -> torch.Tensor:
        return self._decoder.codes(voice)[:, :frames].to(self._decoder.device, copy=True)

    def _decode_at_once(self, voice: int, frames: int) -> Envelope:
        codes = self._codes(voice, frames)[None]
        return Envelope.measure(self._decoder.decode(codes), self._in_float64(codes))

    def _said(self, voice: int, request: Request) -> RequestCodes:
        """A reference is the beginning of the same utterance."""
        codes, reference = self._codes(voice, request.span_frames), request.reference_frames
        return RequestCodes(codes[:, reference:], codes[:, :reference] if reference else None)

    def _play(self, schedule: Schedule, said: Sequence[RequestCodes]) -> Transcript:
        with setting_up("the target could not be set up"):
            start = self._mounted(Cadence.of(schedule))
        stream = _Replaying(start(), schedule, self._stage.graph_batches, self.counters)
        return drive(stream, schedule, said, device=self._decoder.device)

    def _rights(self, request: Request, codes: torch.Tensor, one_shot: Envelope) -> Iterator[Envelope]:
        """The request's last chunk in the one-shot decode, and then as a decoder that forgets would give it."""
        yield one_shot
        if self._stage.forgetful and sum(request.pieces) > self._stage.memory_frames:
            yield one_shot.around(natively()(self._stage.forgetful)(request, codes))

    def _whole(self, voice: int, request: Request) -> Envelope:
        """From the reference's first sample on."""
        frames = request.span_frames
        return self._one_shot(voice, -(-frames // _ONE_SHOT_FRAMES) * _ONE_SHOT_FRAMES)[: frames * self._hop]

    def _right_behind_a_full_reference(self, cadence: Cadence, request: Request) -> bool:
        full = chunked(request.pieces, self._stage.references[-1], aborted=request.ending == "abort")
        heard = self._play(cadence.schedule(full), [self._said(0, full)]).audio(0)
        return not self._whole(0, full)[full.reference_frames * self._hop :].breach(heard)

    def _causes(
        self, cadence: Cadence, request: Request, codes: torch.Tensor, got: torch.Tensor, owed: Envelope
    ) -> Iterator[tuple[Kind, str]]:
        """Explanations that were tried and hold. They keep one fault from hiding another behind the same kinds."""

        def answers(chunks: tuple[int, ...], changed: torch.Tensor) -> bool:
            other = replace(request, pieces=chunks)
            one_shot = owed.around(self._in_float64(changed[None])[..., last_chunk(other).start * self._hop :])
            return any(not right[: len(got)].breach(got) for right in self._rights(other, changed, one_shot))

        *earlier, last = request.pieces
        start, spare = last_chunk(request).start, cadence.steady_frames - last
        if earlier[1:] and answers(
            (*earlier[:-1], last), torch.cat([codes[:, : start - earlier[-1]], codes[:, start:]], dim=1)
        ):
            yield (
                "wrong-context",
                f"it is decoded without the chunk before, of {count(earlier[-1], 'frame')}",
            )
        if spare and answers((*earlier, last + spare), torch.nn.functional.pad(codes, (0, spare))):
            yield "padding", f"it is changed by the {count(spare, 'frame')} of padding that followed"
        if not earlier and request.reference and self._right_behind_a_full_reference(cadence, request):
            yield "padding", "it is right behind a reference that needs no padding"

    def _explained(self, transcript: Transcript, wrong: SeamMismatch, cause: Cause | None = None) -> SeamMismatch:
        """Baselines know a fault by its chunk."""
        index, schedule = wrong.request, transcript.schedule
        whole = schedule.requests[index]
        chunk = bisect_right(list(accumulate(whole.pieces[:-1])), wrong.first // self._hop)
        request, got = through(whole, chunk), _chunks(transcript, index)[chunk]
        owed = self._whole(index, whole)[last_chunk(request).start * self._hop : request.span_frames * self._hop]
        if not cause and len(got) == len(owed.exact):
            causes = self._causes(Cadence.of(schedule), request, self._codes(index, request.span_frames), got, owed)
            cause = next(((("wrong-value", kind), words) for kind, words in causes), (("wrong-value",), ""))
        return replace(with_cause(wrong, cause or ((), "")), observed=(index, chunk, len(got)))

    def _faults(self, transcript: Transcript, index: int) -> Iterator[Mismatch]:
        """What was merely forgotten hides no other fault, so the audio is judged with that and without it."""
        whole, chunks = transcript.schedule.requests[index], _chunks(transcript, index)
        one_shot, parts = self._whole(index, whole), list[torch.Tensor]()
        for chunk, got in enumerate(chunks):
            request = through(whole, chunk)
            own = one_shot[last_chunk(request).start * self._hop : request.span_frames * self._hop]
            for right in self._rights(request, self._codes(index, request.span_frames), own):
                if not right.breach(got):
                    break
            parts.append(right.exact)
        self.counters["envelope_comparisons"] += len(chunks)
        wrong, forgot = (
            judge_request(
                transcript, index, Owed(envelope=each, sample_rate=self._decoder.sample_rate, hop_samples=self._hop)
            )
            for each in (one_shot.around(torch.cat(parts)), one_shot[whole.reference_frames * self._hop :])
        )
        if (fault := self._stage.forgetting_fault) and forgot:
            forgot = self._explained(transcript, forgot, (("wrong-context",), fault))
        if wrong:
            wrong = self._explained(transcript, wrong)
        if fault and forgot and not (wrong and wrong.observed == forgot.observed):
            yield forgot
        if wrong:
            yield wrong
        elif list(map(len, chunks)) != list(map(len, parts)):
            summary = "a chunk's audio does not come in the step that was sent its frames"
            yield Mismatch(("late",), summary, transcript.schedule.heading(index), (index, *map(len, chunks)))

    def _poison(self, transcript: Transcript) -> Iterator[Mismatch]:
        """No bit of the request that joins last may move when all the others say something else."""
        schedule, rate = transcript.schedule, self._decoder.sample_rate
        _, newest = max((request.joins_at, index) for index, request in enumerate(schedule.requests))
        said = [self._said(n if n == newest else MAX_REQUESTS + n, each) for n, each in enumerate(schedule.requests)]
        again = self._play(schedule, said)
        if incidents := [each for each in again.mismatches(rate) if each.kinds != ("overwritten",)]:
            yield from incidents
            return
        for chunk, (got, poisoned) in enumerate(zip(_chunks(transcript, newest), _chunks(again, newest), strict=True)):
            self.counters["bitwise_comparisons"] += 1
            if not got.isnan().any() and (moved := bit_difference(poisoned, got)):
                summary = f"the audio of chunk {chunk + 1} depends on what other requests say: {moved}"
                wrong = len(differing(poisoned, got)) if poisoned.shape == got.shape else len(got)
                impact = in_samples(rate, wrong=wrong)
                yield Mismatch(("foreign",), summary, schedule.heading(newest), (newest, chunk), impact=impact)
                return

    def judge(self, schedule: Schedule, *, planted: bool = False) -> list[Mismatch]:
        """The planted fault of the control is a first frame that the stage is given in the place of the second."""
        playable(Cadence.of, schedule)
        if any(each.reference and each.reference_frames not in self._stage.references for each in schedule.requests):
            raise SeamproofError("the case has a voice reference of a length that this model's stage is never sent")
        said = [self._said(voice, request) for voice, request in enumerate(schedule.requests)]
        if planted:
            said[0].codes[:, 1] = said[0].codes[:, 0]
        with torch.inference_mode():
            transcript = self._play(schedule, said)
            found = transcript.mismatches(self._decoder.sample_rate)
            if any(each.kinds != ("overwritten",) for each in found):
                return found
            found += (each for index in range(len(schedule.requests)) for each in self._faults(transcript, index))
            return found + (list(self._poison(transcript)) if schedule.requests[1:] else [])


def stateful_sweep(stage: StatefulStage, job: Job) -> Sweep[Schedule]:
    from ...sweeps.cadences import longest_schedule, pinned_schedules, schedules

    setup = stage.decoder.vet()
    if not stage.decoder.causal or stage.decoder.geometry.trim_samples:
        raise SeamproofError("the decoder looks ahead, so its chunks cannot be compared with a one-shot decode")
    player, cadence, quick = _Player(stage), stage.cadences[0], job.profile == "quick"
    return Sweep(
        case_type=Schedule,
        judge=player.judge,
        control=partial(player.judge, cadence.schedule(chunked((cadence.frames(0), 2))), planted=True),
        axes=AXES,
        named=stage.named,
        pinned=partial(pinned_schedules, cadence, stage.references, stage.memory_frames),
        also=lambda: [] if quick else [longest_schedule(cadence)],
        strategy=schedules(
            stage.cadences[:1] if quick else stage.cadences, stage.references, max_chunks=3 if quick else 7
        ),
        shrink_budget=4 if quick else 25,
        costly=quick,
        shipped=stage.shipped,
        decoder=stage.decoder,
        setup={**setup, "graphs": graph_kind(job.device) if stage.graph_batches else "none"},
        counters=player.counters,
    )
