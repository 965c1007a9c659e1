"""The `trace` method for producers and streaming decoders that an adapter describes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from ...fixtures.tracer import Tracer, Voices, capacity_frames, read_spans
from ...oracles.frames import Chunk
from ...oracles.geometry import Geometry
from ...oracles.mismatch import Mismatch
from ...oracles.sessions import MAX_FRAMES, Chunking, SessionCase, Speaker, judge_audio, judge_chunks
from ...sweeps.sessions import pinned_cases, session_cases
from ..errors import SeamproofError
from .blame import raised
from .crops.tap import Decode
from .crops.trace import TRACER_SETUP
from .sweep import Sweep
from .tracing import MovesOnly

Output = TypeVar("Output")
Push = Callable[[str, torch.Tensor | None, bool], Iterable[Output]]
"""A request's id, its next frame `[codebooks]` or None, and whether it has finished → what is now ready for it."""

_Judge = Callable[[SessionCase, int, Sequence[Any]], Iterable[Mismatch | None]]


def _play(push: Push[Any], case: SessionCase, known: Voices, planted: bool = False) -> Iterator[tuple[int, list[Any]]]:
    """Each step's request, first with nothing as the step begins, and then with its outputs."""
    for voice, frame, finished in case.steps():
        yield voice, []
        # The planted fault of the control: one frame is given twice, in the place of the next.
        codes = None if frame is None else known.codes[voice, :, frame - (planted and frame == 2)].clone()
        yield voice, list(push(f"request-{voice}", codes, finished))


def _sweep(
    start: Callable[[Chunking], Push[Any]], judge_one: _Judge, known: Voices, min_left: int, longest: int
) -> Sweep[SessionCase]:
    def judge(case: SessionCase, *, planted: bool = False) -> list[Mismatch]:
        outputs: list[list[Any]] = [[] for _ in case.speakers]
        voice = 0
        try:
            for voice, new in _play(start(case.chunking), case, known, planted):
                outputs[voice] += new
        except Exception as error:
            return [raised(error, case.heading(voice))]
        return [found for voice, own in enumerate(outputs) for found in judge_one(case, voice, own) if found]

    return Sweep(
        case_type=SessionCase,
        judge=judge,
        control=partial(judge, SessionCase(Chunking(2, min_left), (Speaker(6 + min_left),)), planted=True),
        axes=("frames of the first request", "chunk, frames"),
        pinned=partial(pinned_cases, min_left),
        also=lambda: [SessionCase(Chunking(25, max(25, min_left)), (Speaker(longest),))],
        strategy=session_cases(min_left_frames=min_left),
        setup={**TRACER_SETUP, "graphs": "none"},
    )


def producer_sweep(start: Callable[[Chunking], Push[Chunk]], known: Voices) -> Sweep[SessionCase]:
    def frames(values: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(torch.as_tensor(frame).reshape(-1).tolist()) for frame in values)

    def frozen(chunking: Chunking) -> Push[Chunk]:
        push = start(chunking)

        def freeze(chunk: Chunk) -> Chunk:
            if not isinstance(chunk, Chunk):
                raise SeamproofError(f"a producer must return Chunk objects, not {type(chunk).__name__}")
            return replace(chunk, left=frames(chunk.left), new=frames(chunk.new), right=frames(chunk.right))

        return lambda *step: map(freeze, push(*step))

    def judge_one(case: SessionCase, voice: int, chunks: Sequence[Chunk]) -> Iterable[Mismatch | None]:
        spoken = [list(map(tuple, known.codes[v, :, : s.frames].T.tolist())) for v, s in enumerate(case.speakers)]
        return judge_chunks(case, voice, chunks, spoken)

    return _sweep(frozen, judge_one, known, 0, MAX_FRAMES)


def streaming_sweep(
    start: Callable[[Decode, Chunking], Push[torch.Tensor]], known: Voices, geometry: Geometry, sample_rate: int
) -> Sweep[SessionCase]:
    def judge_one(case: SessionCase, voice: int, audio: Sequence[Any]) -> Iterable[Mismatch | None]:
        joined = torch.cat([torch.zeros(0), *(torch.as_tensor(piece).reshape(-1).float() for piece in audio)])
        return [judge_audio(case, voice, read_spans(joined, voice), geometry, sample_rate)]

    # With less context than the trim, no code could deliver every sample.
    min_left = -(-geometry.trim_samples // geometry.hop_samples)
    tracer = Tracer(known, geometry, anchored=False)

    def outputs(decode: Decode, case: SessionCase) -> list[torch.Tensor]:
        steps = _play(start(decode, case.chunking), case, known)
        return [torch.asarray(audio, copy=True) for _, new in steps for audio in new]

    moves, plain = MovesOnly(tracer, outputs), SessionCase(Chunking(4, 2 + min_left), (Speaker(60),))
    moves.require_called(plain)
    longest = min(MAX_FRAMES, capacity_frames(geometry.hop_samples))
    sweep = moves.guarding(_sweep(partial(start, tracer), judge_one, known, min_left, longest))
    # Code that computes may fail a short case in a way that is its own, before any case shows the computing.
    sweep.judge(plain)
    return sweep
