"""The `trace` method for producers and streaming decoders that are pushed a frame at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import torch

from ...fixtures.tracer import Tracer, Voices, capacity_frames, read_spans
from ...oracles.frames import Chunk
from ...oracles.geometry import Geometry
from ...oracles.mismatch import Mismatch
from ...oracles.pushes import MAX_FRAMES, Chunking, judge_audio, judge_chunks, pushed
from ...oracles.schedule import AXES, Schedule
from ...oracles.transcript import Transcript
from ...sweeps.pushes import pinned_schedules, schedules
from ..errors import SeamproofError
from .crops.tap import Decode
from .crops.trace import TRACER_SETUP
from .stream import Chunks, Misbehaviour, Piece, RequestCodes, drive, playable
from .sweep import Sweep
from .tracing import MovesOnly

Output = TypeVar("Output")
Push = Callable[[str, torch.Tensor | None, bool], Iterable[Output]]
"""A request's id, its next frame `[codebooks]` or None, and whether it has finished → what is now ready for it."""


class _Pushed:
    """A `Push` as a stream. It is started in the first step, so that failing to start is a finding."""

    def __init__(self, start: Callable[[Chunking], Push[Any]], schedule: Schedule) -> None:
        self._started = cache(partial(start, playable(Chunking.of, schedule)))

    def step(self, pieces: list[Piece]) -> Mapping[str, Chunks]:
        push = self._started()
        frames = (piece.codes[:, 0] if piece.codes.numel() else None for piece in pieces)
        return {p.request_id: Chunks(push(p.request_id, f, p.last)) for p, f in zip(pieces, frames, strict=True)}

    def abort(self, request_id: str) -> None:
        """A `Push` cannot be told of an abort, and its schedules have none."""


def _play(
    start: Callable[[Chunking], Push[Any]], schedule: Schedule, known: Voices, planted: bool = False
) -> Transcript:
    """The planted fault of the control is one frame given twice, in the place of the next."""
    stream = _Pushed(start, schedule)
    said = [
        RequestCodes(known.codes[voice, :, : len(each.pieces)].clone()) for voice, each in enumerate(schedule.requests)
    ]
    if planted:
        said[0].codes[:, 2] = said[0].codes[:, 1]
    return drive(stream, schedule, said)


def _sweep(judge: Callable[..., list[Mismatch]], min_left: int, longest: int) -> Sweep[Schedule]:
    return Sweep(
        case_type=Schedule,
        judge=judge,
        control=partial(judge, Chunking(2, min_left).schedule(pushed(6 + min_left)), planted=True),
        axes=AXES,
        pinned=partial(pinned_schedules, min_left),
        also=lambda: [Chunking(25, max(25, min_left)).schedule(pushed(longest))],
        strategy=schedules(min_left_frames=min_left),
        setup={**TRACER_SETUP, "graphs": "none"},
    )


def _frozen(chunk: Chunk) -> Chunk:
    def frames(values: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(torch.as_tensor(frame).reshape(-1).tolist()) for frame in values)

    if not isinstance(chunk, Chunk):
        raise SeamproofError(f"a producer must return Chunk objects, not {type(chunk).__name__}")
    return replace(chunk, left=frames(chunk.left), new=frames(chunk.new), right=frames(chunk.right))


def producer_sweep(
    start: Callable[[Chunking], Push[Chunk]], known: Voices, hop_samples: int, sample_rate: int
) -> Sweep[Schedule]:
    def judge(schedule: Schedule, *, planted: bool = False) -> list[Mismatch]:
        sent: defaultdict[str, list[Chunk]] = defaultdict(list)

        def keeping(chunking: Chunking) -> Push[None]:
            """A producer gives no audio, so its chunks are kept here."""
            push = start(chunking)

            def keep(request_id: str, frame: torch.Tensor | None, finished: bool) -> tuple[()]:
                sent[request_id] += map(_frozen, push(request_id, frame, finished))
                return ()

            return keep

        if incidents := _play(keeping, schedule, known, planted).mismatches(sample_rate):
            return incidents
        requests = list(enumerate(schedule.requests))
        spoken = [list(map(tuple, known.codes[voice, :, : len(each.pieces)].T.tolist())) for voice, each in requests]
        found = (m for voice, _ in requests for m in judge_chunks(schedule, voice, sent[f"request-{voice}"], spoken))
        return [replace(each, impact=each.impact.timed(hop_samples, sample_rate)) for each in found if each]

    return _sweep(judge, 0, MAX_FRAMES)


def streaming_sweep(
    start: Callable[[Decode, Chunking], Push[torch.Tensor]], known: Voices, geometry: Geometry, sample_rate: int
) -> Sweep[Schedule]:
    def as_floats(decode: Decode, chunking: Chunking) -> Push[torch.Tensor]:
        push = start(decode, chunking)
        return lambda *step: (torch.as_tensor(audio).float() for audio in push(*step))

    def judge(schedule: Schedule, *, planted: bool = False) -> list[Mismatch]:
        transcript = _play(partial(as_floats, tracer), schedule, known, planted)
        heard = (read_spans(transcript.audio(voice), voice) for voice in range(len(schedule.requests)))
        found = (judge_audio(schedule, voice, spans, geometry, sample_rate) for voice, spans in enumerate(heard))
        return transcript.mismatches(sample_rate) or list(filter(None, found))

    def outputs(decode: Decode, schedule: Schedule) -> Sequence[torch.Tensor]:
        transcript = _play(partial(as_floats, decode), schedule, known)
        if failure := next((each for each in transcript.incidents if each.kind == "raised"), None):
            raise Misbehaviour(failure.kind, failure.label, failure.text)
        return [transcript.audio(voice) for voice in range(len(schedule.requests))]

    # With less context than the trim, no code could deliver every sample.
    min_left = -(-geometry.trim_samples // geometry.hop_samples)
    tracer = Tracer(known, geometry, anchored=False)
    moves, plain = MovesOnly(tracer, outputs), Chunking(4, 2 + min_left).schedule(pushed(60))
    moves.require_called(plain)
    sweep = moves.guarding(_sweep(judge, min_left, min(MAX_FRAMES, capacity_frames(geometry.hop_samples))))
    # Code that computes may fail a short case in a way that is its own, before any case shows the computing.
    sweep.judge(plain)
    return sweep
