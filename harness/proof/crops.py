"""The `proof` method: the real crop, or the real graph wrapper's trim, on sizes without a bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ...fixtures.tracer import capacity_frames
from ...oracles.crop import Span, heading, judge_spans
from ...oracles.crop_cases import Call, CropCase, Graphs, Request
from ...oracles.geometry import Geometry
from ...oracles.mismatch import Mismatch
from ...sweeps.grids import GRID_GRAPHS
from ..core.blame import raised
from ..core.crops.driver import AXES, CropSubject, Mount
from ..core.crops.grid import BareCrop, unpacked
from ..core.crops.trace import TRACER_SETUP, TracedCrop
from ..core.sweep import Job, Recorder, Sweep
from .prover import MAX_BATCH, Sizes, prove, require_crosshair, searchable, undecided
from .symbolic import StaticInput, StaticOutput, Symbolic, refuse

_ASSUMED = (
    "the decoder returns frames × hop − trim samples; metadata is complete; the call is an instance's first; "
    "integers do not overflow"
)
_CPU = torch.device("cpu")
_WRAPPER_GRAPHS = Graphs((2, 4, 8, 16, 25, 32, 50, 64, 128, 256, 325), (1, 2))

Run = Callable[[Callable[[Any], Any], Any, Sizes, Graphs | None], Any]
"""Calls the code under test, given a decoder, the packed codes, the sizes and the graphs."""


def plain_integers(instance: object) -> None:
    """A NumPy integer would turn a symbolic one into a single value as soon as they were multiplied."""
    vars(instance).update({name: int(value) for name, value in vars(instance).items() if isinstance(value, np.integer)})


def _is_owed(outputs: Any, sizes: Sizes, hop: int) -> Any:
    """The oracle's definition, as one formula."""
    if not isinstance(outputs, list | tuple) or len(outputs) != len(sizes.frames):
        return False
    right: Any = True
    for row, audio in enumerate(outputs):
        start, stop = (max(0, n * hop - sizes.trim_samples) for n in (sizes.context_frames[row], sizes.frames[row]))
        if audio.role != "audio" or audio.ndim != 2 or audio.axes[1].origin != 2:
            return False
        in_place = (audio.start_of(0) == row) & (audio.start_of(2) == start)
        right &= (audio.shape[0] == 1) & (audio.shape[1] == stop - start) & (in_place | (start == stop))
    return right


class _CopiesAsViews(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func.__name__ in ("clone", "contiguous") else func(*args, **(kwargs or {}))


class Proof:
    def __init__(self, subject: CropSubject, run: Run, job: Job, *, whole_rows: bool = False) -> None:
        require_crosshair()
        self._subject, self._run, self._job, self._whole_rows = subject, run, job, whole_rows
        self._traced = TracedCrop(subject)
        self._hop = subject.geometry.hop_samples
        own = subject.geometry.trim_samples
        self._trims = range(self._hop) if subject.other_geometries else range(own, own + 1)
        self.trim_samples: Any = 0

    def samples(self, frames: Any) -> Any:
        return max(0, frames * self._hop - self.trim_samples)

    def _within_domain(self, sizes: Sizes) -> Sizes:
        batch = len(sizes.frames)
        return (
            sizes._replace(frames=[sizes.width_frames] * batch, context_frames=[0] * batch)
            if self._whole_rows
            else sizes
        )

    def _claim(self, graphs: Graphs | None, plant: Callable[[Any, Sizes], Any] | None, sizes: Sizes) -> Any:
        sizes, self.trim_samples = self._within_domain(sizes), sizes.trim_samples
        codes = Symbolic.whole("codes", len(sizes.frames), self._subject.codec.codebooks, sizes.width_frames)

        def decode(given: Any) -> Symbolic:
            if any(axis.start != 0 for axis in given.axes) or given.shape[:2] != codes.shape[:2]:
                refuse("a decode of part of the batch")
            return Symbolic.whole("audio", len(sizes.frames), 1, self.samples(given.shape[2]))

        outputs = self._run(decode, codes, sizes, graphs)
        return _is_owed(plant(outputs, sizes) if plant else outputs, sizes, self._hop)

    def judge(self, case: CropCase) -> Sequence[Mismatch]:
        """Run a case for real: on the tracer's samples if they fit in memory, and otherwise on tensors without any."""
        if case.position[1] <= capacity_frames(case.geometry.hop_samples):
            return self._traced.judge(case)
        call = case.calls[0]
        rows = range(len(call.requests))
        sizes = Sizes(
            None, call.width_frames, [r.frames for r in call.requests], [call.context_frames(r) for r in rows]
        )
        row_samples = case.geometry.samples(call.width_frames)
        audio = torch.empty(len(rows), 1, row_samples, device="meta")
        codes = torch.empty(
            len(rows), self._subject.codec.codebooks, call.width_frames, dtype=torch.long, device="meta"
        )
        try:
            with _CopiesAsViews():
                outputs = self._run(lambda given: audio, codes, sizes, case.graphs)
        except Exception as error:
            return [raised(error, [heading(case, 0, 0)])]
        if len(outputs) != len(rows) or any(output is not audio and output._base is not audio for output in outputs):
            raise undecided("at this width the output is not a view, so it cannot be read without its samples")
        starts = [output.storage_offset() - row * row_samples for row, output in enumerate(outputs)]
        spans = [[Span("own", start, start + output.numel())] for start, output in zip(starts, outputs, strict=True)]
        found = (judge_spans(case, 0, row, spans[row], self._subject.codec.sample_rate) for row in rows)
        note = "run on tensors that have a shape and no samples, being too wide for memory"
        return [replace(mismatch, detail=(*mismatch.detail, note)) for mismatch in found if mismatch]

    def settle(self, batch: int, graphs: Graphs | None, recorder: Recorder[CropCase]) -> None:
        outcome = prove(partial(self._claim, graphs, None), batch=batch, trims=self._trims, alive=self._job.alive)
        if isinstance(outcome, int):
            recorder.record_passes(outcome, (batch, batch))
            return
        sizes = self._within_domain(outcome)
        call = Call(tuple(map(Request, sizes.frames, sizes.context_frames)))
        # The solver picks any trim. The decoder's own is the more telling one, if it fails too.
        for geometry in (self._subject.geometry, Geometry(self._hop, sizes.trim_samples)):
            case = CropCase(geometry, (call,), graphs)
            if mismatches := self.judge(case):
                recorder.record(case, mismatches)
                return
        raise undecided(f"a counterexample did not fail when it was run for real ({call.describe(0)})")

    def control(self, graphs: Graphs | None) -> list[Mismatch]:
        """A sample lost at one width that no sweep could reach must be found, and at that width."""
        width = 1_000_003

        def plant(outputs: Any, sizes: Sizes) -> Any:
            return [outputs[0][..., 1:]] if sizes.width_frames == width else outputs

        outcome = prove(partial(self._claim, graphs, plant), batch=1, trims=self._trims, alive=self._job.alive)
        caught = isinstance(outcome, Sizes) and outcome.width_frames == width
        return [Mismatch(("lost",), "the planted fault")] if caught else []

    def sweep(self, ways: Sequence[tuple[int, Graphs | None]], domain: str, assumed: str) -> Sweep[CropCase]:
        def exhaust(part: int, parts: int, recorder: Recorder[CropCase]) -> None:
            for batch, graphs in ways[part::parts]:
                self.settle(batch, graphs, recorder)

        trims = "any trim below it" if self._subject.other_geometries else f"trim {self._trims.start}"
        domain = f"{domain}; hop {self._hop}, {trims}"
        return Sweep(
            case_type=CropCase,
            judge=self.judge,
            control=partial(self.control, ways[0][1]),
            axes=AXES,
            exhaust=exhaust,
            shipped=self._subject.shipped,
            setup={
                **TRACER_SETUP,
                "weights": "none (symbolic)",
                "graphs": "none",
                "domain": domain,
                "assumptions": assumed,
            },
        )


def crop_proof(subject: CropSubject, bare: BareCrop, job: Job) -> Sweep[CropCase]:
    def run(decode: Callable[[Any], Any], codes: Any, sizes: Sizes, graphs: Graphs | None) -> Any:
        from crosshair.tracers import NoTracing

        with NoTracing():
            crop = bare.bind(Mount(decode, subject.geometry, graphs, _CPU, prepare=plain_integers))
        return crop(codes, list(sizes.context_frames), list(sizes.frames))

    plans = [None, GRID_GRAPHS] if bare.has_graphs else [None]
    ways = [(batch, graphs) for batch in range(1, MAX_BATCH + 1) for graphs in plans]
    domain = f"every width and context, batches of 1 to {MAX_BATCH}"
    return Proof(unpacked(subject, bare), run, job).sweep(ways, domain, _ASSUMED)


def wrapper_proof(subject: CropSubject, capture: Callable[[Mount], Any], job: Job) -> Sweep[CropCase]:
    """`capture` returns the target's wrapper, whose `decode` is run."""
    graphs = _WRAPPER_GRAPHS if subject.batched_graphs else replace(_WRAPPER_GRAPHS, batch_sizes=(1,))
    eager: list[Callable[[Any], Any]] = []
    static_inputs: dict[int, torch.Tensor] = {}

    def decoder(codes: Any) -> Any:
        if eager:
            return eager[0](codes)
        static_inputs[id(codes)] = codes
        return StaticOutput(len(codes), partial(proof.samples, codes.shape[-1]))

    def without_buffers(value: Any) -> Any:
        if id(value) in static_inputs:
            return StaticInput.whole("codes", *value.shape)
        if type(value) is dict:
            return searchable({key: without_buffers(item) for key, item in value.items()})
        if type(value) is set:
            return searchable(value)
        return type(value)(map(without_buffers, value)) if type(value) in (list, tuple) else value

    def run(decode: Callable[[Any], Any], codes: Any, sizes: Sizes, graphs: Graphs | None) -> Any:
        eager[:] = [decode]
        return list(wrapper.decode(codes))

    proof = Proof(subject, run, job, whole_rows=True)
    wrapper = capture(Mount(decoder, subject.geometry, graphs, _CPU, prepare=plain_integers))
    vars(wrapper).update({name: without_buffers(value) for name, value in vars(wrapper).items()})
    domain = f"every width, batches of 1 to {MAX_BATCH}, buckets {list(graphs.bucket_frames)}"
    assumed = f"{_ASSUMED}; the codes reach the replayed graph, and its output is copied in time"
    return proof.sweep([(batch, graphs) for batch in range(1, MAX_BATCH + 1)], domain, assumed)
