"""The `grid` method for crops: every case calls the real crop, and little else.

A crop usually returns views of the decoder's output, and a view's address and length say which samples it holds. So
the decoder hands out one traced buffer again and again, and no sample is read. That is sound only while the buffer is
as the tracer made it. A copy is judged by its values, and a write sends its sheet, and all later ones, the slow way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from ....fixtures.tracer import Tracer, read_spans
from ....oracles.crop import Span, judge_spans
from ....oracles.crop_cases import Call, CropCase
from ....oracles.mismatch import Mismatch
from ....sweeps.grids import Block, Sheet, crop_grid
from ..sweep import Recorder, Sweep
from .driver import AXES, CropSubject, Engine, Mount, drop_first_sample
from .trace import TRACER_SETUP, TracedCrop

Crop = Callable[[torch.Tensor, list[int], list[int]], Any]
"""A packed batch, each request's context frames and each request's frames → each request's `[1, samples]`."""


@dataclass(frozen=True)
class BareCrop:
    """A crop without its packer.

    `bind` puts a decoder behind it. Given graphs, it puts the same decoder behind a double of the graph wrapper
    instead, and leaves the eager path without one.
    """

    bind: Callable[[Mount], Crop]
    has_graphs: bool

    def mount(self, mount: Mount) -> Callable[[], Engine]:
        """The crop with the harness as its packer."""

        def engine(windows: Sequence[torch.Tensor], call: Call) -> Any:
            rows = torch.nn.utils.rnn.pad_sequence([window.T for window in windows], batch_first=True)
            contexts = [call.context_frames(row) for row in range(len(windows))]
            return crop(rows.transpose(1, 2).contiguous(), contexts, [w.shape[-1] for w in windows])

        crop = self.bind(mount)
        return lambda: engine


class _Replayer:
    """The tracer, with one output for every batch of a sheet.

    The output is that of two full-width requests. A shorter request's row differs from it only past the request's
    end, and the oracle knows those samples for padding by their position.
    """

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.codes = self.audio = torch.empty(0)

    def load(self, full_codes: torch.Tensor) -> None:
        self.audio = self._tracer(full_codes)
        self._pristine, self._version = self.audio.clone(), self.audio._version

    def __call__(self, codes: torch.Tensor) -> torch.Tensor:
        return self.audio if codes is self.codes else self._tracer(codes)

    def untouched(self) -> bool:
        # The version counter misses writes through NumPy or `.data`; the contents miss writes that undo each other.
        return self.audio._version == self._version and torch.equal(self.audio, self._pristine)


class _Written(Exception):
    """The crop wrote to its codes or to the decoder's output."""


Failures = dict[Block, dict[int, Sequence[Mismatch]]]


class Grid:
    def __init__(self, subject: CropSubject, bare: BareCrop) -> None:
        self._subject, self._bare = subject, bare
        self.by_values = TracedCrop(subject)
        self._bound: dict[object, tuple[_Replayer, Crop]] = {}
        self._writes = False

    def _bind(self, sheet: Sheet) -> tuple[_Replayer, Crop]:
        key = (sheet.geometry, sheet.graphs)
        if key not in self._bound:
            replayer = _Replayer(Tracer(self.by_values.voices, sheet.geometry))
            self._bound[key] = replayer, self._bare.bind(Mount(replayer, *key, torch.device("cpu")))
        return self._bound[key]

    def _suspects(self, block: Block, crop: Crop, replayer: _Replayer) -> dict[int, Any]:
        """The contexts whose outputs are not the right two views, with those outputs."""
        frames, companion, samples = block.frames, block.companion_frames, block.geometry.samples
        packed = self.by_values.voices.codes.numpy()[:2, :, : max(frames, companion)].copy()
        packed[0, :, frames:] = packed[1, :, companion:] = 0
        codes = replayer.codes = torch.from_numpy(packed.copy())
        origin, end = replayer.audio.data_ptr(), samples(frames)
        other_address, other_shape = origin + 4 * replayer.audio.shape[-1], (1, samples(companion))
        suspects = {}
        with torch.inference_mode():
            for context in range(frames + 1):
                start, outputs = samples(context), None
                try:
                    mine, other = outputs = crop(codes, [context, 0], [frames, companion])
                    right = (
                        type(outputs) is list
                        and mine.shape == (1, end - start)
                        and (mine.data_ptr() == origin + 4 * start or start == end)
                        and other.shape == other_shape
                        and other.data_ptr() == other_address
                        and mine.is_contiguous()
                        and other.is_contiguous()
                        and mine.dtype is other.dtype is torch.float32
                    )
                except Exception:
                    right = False
                if not right:
                    suspects[context] = outputs
                # Looking once after a single call shows a write that the next call would undo.
                if not context and frames == companion and not replayer.untouched():
                    raise _Written
        if codes._version or (codes.numpy() != packed).any():
            raise _Written
        return suspects

    def _read(self, case: CropCase, outputs: Any, audio: torch.Tensor) -> Sequence[Mismatch]:
        """Judge outputs that the quick look did not clear: views by their place, and copies by their values."""
        tensors: Sequence[Any] = outputs if isinstance(outputs, list | tuple) and len(outputs) == 2 else [None]
        if not all(isinstance(t, torch.Tensor) and t.shape[:-1] == (1,) and t.dtype is torch.float32 for t in tensors):
            return self.by_values.judge(case)
        found, row_samples = [], audio.shape[-1]
        for row, output in enumerate(tensors):
            start, samples = (output.data_ptr() - audio.data_ptr()) // 4 - row * row_samples, output.shape[1]
            is_view = output.is_contiguous() and 0 <= start <= row_samples - samples
            spans = [Span("own", start, start + samples)] if is_view else read_spans(output, row)
            if spans != [("own", *case.owed(case.calls[0], row))]:
                found.append(judge_spans(case, 0, row, spans, self._subject.codec.sample_rate))
        return [mismatch for mismatch in found if mismatch]

    def _by_place(self, sheet: Sheet, alive: Callable[[], None], plant: Callable[[Any], Any] | None = None) -> Failures:
        replayer, crop = self._bind(sheet)
        replayer.load(self.by_values.voices.codes[:2, :, : sheet.width_frames])
        failures: Failures = {}
        for block in sheet.blocks():
            suspects = self._suspects(block, (lambda *call: plant(crop(*call))) if plant else crop, replayer)
            outcomes = ((c, self._read(block.case(c), outputs, replayer.audio)) for c, outputs in suspects.items())
            failures[block] = {context: mismatches for context, mismatches in outcomes if mismatches}
            alive()
        if not replayer.untouched():
            raise _Written
        return failures

    def run_sheet(self, sheet: Sheet, recorder: Recorder[CropCase]) -> None:
        failures: Failures = {}
        if not self._writes:
            try:
                failures = self._by_place(sheet, lambda: recorder.record_passes(0, (1, 1)))
            except _Written:
                self._writes = True
        for block in sheet.blocks():
            if self._writes:
                for case in map(block.case, range(block.frames + 1)):
                    recorder.record(case, self.by_values.judge(case))
                continue
            for context, mismatches in failures[block].items():
                recorder.record(block.case(context), mismatches)
            position = (min(block.frames, block.companion_frames), sheet.width_frames)
            recorder.record_passes(block.frames + 1 - len(failures[block]), position)

    def exhaust(self, part: int, parts: int, recorder: Recorder[CropCase]) -> None:
        sheets = crop_grid(self._subject.geometry, graphs=self._bare.has_graphs, trims=self._subject.other_geometries)
        for sheet in islice(sheets, part, None, parts):
            self.run_sheet(sheet, recorder)

    def control(self) -> Sequence[Mismatch]:
        """Plant a view that starts a sample late, and a copy with the wrong values. Both must be caught."""
        if self._writes:
            return self.by_values.control()
        geometry = self._subject.geometry
        sheet = Sheet(geometry, None, 3 + geometry.trim_samples // geometry.hop_samples)
        block = Block(geometry, None, sheet.width_frames, sheet.width_frames)
        plants = (lambda outputs: [outputs[0][..., 1:], outputs[1]], drop_first_sample)
        caught = [self._by_place(sheet, lambda: None, plant)[block].get(0, ()) for plant in plants]
        return caught[0] if all(caught) else ()


def unpacked(subject: CropSubject, bare: BareCrop) -> CropSubject:
    return replace(subject, mount=bare.mount, counts_replays=False)


def grid_sweep(subject: CropSubject, bare: BareCrop) -> Sweep[CropCase]:
    grid = Grid(unpacked(subject, bare), bare)
    return Sweep(
        case_type=CropCase,
        judge=grid.by_values.judge,
        control=grid.control,
        axes=AXES,
        named=subject.named(subject.geometry, None),
        exhaust=grid.exhaust,
        shipped=subject.shipped,
        setup={**TRACER_SETUP, "graphs": "a double of the wrapper" if bare.has_graphs else "none"},
    )
