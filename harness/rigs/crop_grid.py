"""The `grid` method for crops: every case calls the real crop, and little else.

A crop usually returns views of the decoder's output, and a view's address and length say which samples it holds. So
the decoder hands out one traced buffer again and again, and no sample is read. That is sound only while the buffer is
as the tracer made it. A copy is judged by its values, and a write sends the block, and all later ones, the slow way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from ...fixtures.tracer import Tracer, read_spans
from ...oracles.crop import Span, judge_spans
from ...oracles.crop_cases import Call, CropCase
from ...oracles.mismatch import Mismatch
from ...sweeps.grids import GRID_FRAMES, Block, crop_grid
from .crop import AXES, Engine, Mount, Subject, drop_first_sample
from .crop_trace import TRACER_SETUP, TracedCrop
from .sweep import Recorder, Sweep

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


class _Replayer:
    """The tracer, remembering its output for one batch of codes."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.codes = self.audio = torch.empty(0)

    def load(self, codes: torch.Tensor) -> None:
        self.codes, self.audio = codes, self._tracer(codes)
        self._pristine = (codes.clone().numpy(), self.audio.clone().numpy())
        self._versions = (codes._version, self.audio._version)

    def __call__(self, codes: torch.Tensor) -> torch.Tensor:
        return self.audio if codes is self.codes else self._tracer(codes)

    def untouched(self) -> bool:
        # The version counters miss writes through NumPy or `.data`; the contents miss writes that undo each other.
        return self._versions == (self.codes._version, self.audio._version) and all(
            (now.numpy() == before).all() for now, before in zip((self.codes, self.audio), self._pristine, strict=True)
        )


class Grid:
    def __init__(self, subject: Subject, bare: BareCrop) -> None:
        self._subject, self._bare = subject, bare
        self.by_values = TracedCrop(subject)
        self._bound: dict[object, tuple[_Replayer, Crop]] = {}
        self._writes = False

    def _bind(self, block: Block) -> tuple[_Replayer, Crop]:
        key = (block.geometry, block.graphs)
        if key not in self._bound:
            replayer = _Replayer(Tracer(self.by_values.voices, block.geometry))
            self._bound[key] = replayer, self._bare.bind(Mount(replayer, *key, torch.device("cpu")))
        return self._bound[key]

    def _pack(self, block: Block) -> torch.Tensor:
        codes = self.by_values.voices.codes[:2, :, : max(block.frames, block.companion_frames)].clone()
        codes[0, :, block.frames :] = 0
        codes[1, :, block.companion_frames :] = 0
        return codes

    def _suspects(self, block: Block, crop: Crop, replayer: _Replayer) -> dict[int, Any] | None:
        """The contexts whose outputs are not the right two views, with those outputs. None if anything was written."""
        frames, companion = block.frames, block.companion_frames
        codes, audio = replayer.codes, replayer.audio
        origin, end = audio.data_ptr(), block.geometry.samples(frames)
        other_address, other_shape = audio[1].data_ptr(), (1, block.geometry.samples(companion))
        suspects = {}
        for context in range(frames + 1):
            start = block.geometry.samples(context)
            outputs = None
            try:
                outputs = crop(codes, [context, 0], [frames, companion])
                mine, other = outputs
                right = (
                    isinstance(outputs, list | tuple)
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
            if context == 0 and not replayer.untouched():
                return None
        return suspects if replayer.untouched() else None

    def _read(self, case: CropCase, outputs: Any, audio: torch.Tensor) -> Sequence[Mismatch]:
        """Judge outputs that the quick look did not clear: views by their place, and copies by their values."""
        tensors = outputs if isinstance(outputs, list | tuple) and len(outputs) == 2 else [None]
        if not all(isinstance(t, torch.Tensor) and t.shape[:-1] == (1,) and t.dtype is torch.float32 for t in tensors):
            return self.by_values.judge(case)
        found = []
        for row, output in enumerate(tensors):
            start, samples = (output.data_ptr() - audio.data_ptr()) // 4 - row * audio.shape[-1], output.shape[1]
            is_view = output.is_contiguous() and 0 <= start <= audio.shape[-1] - samples
            spans = [Span("own", start, start + samples)] if is_view else read_spans(output, row)
            found.append(judge_spans(case, 0, row, spans, self._subject.sample_rate))
        return [mismatch for mismatch in found if mismatch]

    def run_block(self, block: Block, plant: Callable[[Any], Any] | None = None) -> dict[int, Sequence[Mismatch]]:
        """The mismatches of each failing context."""
        replayer, crop = self._bind(block)
        suspects = None
        if not self._writes:
            replayer.load(self._pack(block))
            with torch.inference_mode():
                suspects = self._suspects(block, (lambda *call: plant(crop(*call))) if plant else crop, replayer)
        if suspects is None:
            self._writes = True
            if plant:
                return {0: self.by_values.control()}
            outcomes = {context: self.by_values.judge(block.case(context)) for context in range(block.frames + 1)}
        else:
            outcomes = {c: self._read(block.case(c), outputs, replayer.audio) for c, outputs in suspects.items()}
        return {context: mismatches for context, mismatches in outcomes.items() if mismatches}

    def exhaust(self, part: int, parts: int, recorder: Recorder[CropCase]) -> None:
        for block in islice(crop_grid(self._subject.geometry, graphs=self._bare.has_graphs), part, None, parts):
            failures = self.run_block(block)
            for context, mismatches in failures.items():
                recorder.record(block.case(context), mismatches)
            sizes = (block.frames, block.companion_frames)
            recorder.record_passes(block.frames + 1 - len(failures), (min(sizes), max(sizes)))

    def control(self) -> list[Mismatch]:
        """Plant a view that starts a sample late, and a copy with the wrong values. Both must be caught."""
        block = Block(self._subject.geometry, None, GRID_FRAMES // 2, GRID_FRAMES)
        late = self.run_block(block, lambda outputs: [outputs[0][..., 1:], outputs[1]])
        copied = self.run_block(block, drop_first_sample)
        return [*late.get(0, ()), *copied.get(0, ())] if 0 in late and 0 in copied else []


def unpacked(subject: Subject, bare: BareCrop) -> Subject:
    """The subject with the harness as its packer."""

    def mount(mount: Mount) -> Callable[[], Engine]:
        def engine(windows: Sequence[torch.Tensor], call: Call) -> Any:
            rows = torch.nn.utils.rnn.pad_sequence([window.T for window in windows], batch_first=True)
            contexts = [call.context_frames(row) for row in range(len(windows))]
            return crop(rows.transpose(1, 2).contiguous(), contexts, [window.shape[-1] for window in windows])

        crop = bare.bind(mount)
        return lambda: engine

    return replace(subject, mount=mount, counts_replays=False)


def grid_sweep(subject: Subject, bare: BareCrop) -> Sweep[CropCase]:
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
