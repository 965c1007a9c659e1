"""Driving code that decodes windows and cuts audio out of them. The methods differ only in how they judge a row."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ....oracles.bits import bits
from ....oracles.crop import heading, setting
from ....oracles.crop_cases import Call, CropCase, CropDomain, Graphs
from ....oracles.geometry import Geometry
from ....oracles.impact import UNMEASURED, Impact, in_samples
from ....oracles.mismatch import Kind, Mismatch, count
from ...errors import SeamproofError
from ...graphs.capture import expecting_replay
from ..blame import raised, setting_up
from ..frames import Codec
from .tap import Decode, Decoded, Tap

AXES = ("narrowest request, frames", "widest request, frames")

Engine = Callable[[Sequence[torch.Tensor], Call], Any]
"""One instance of the code under test: each request's `[codebooks, frames]` → each request's `[1, samples]`."""


@dataclass(frozen=True)
class Mount:
    """A decoder to put behind the code under test. `module` is the target's own, when `decode` runs that.

    `prepare` is applied to the instance that holds the crop.
    """

    decode: Decode
    geometry: Geometry
    graphs: Graphs | None
    device: torch.device
    module: torch.nn.Module | None = None
    prepare: Callable[[object], None] | None = None


@dataclass(frozen=True, kw_only=True)
class CropSubject:
    """A piece of code that crops, described once for every method.

    `mount` prepares it around a decoder, capturing graphs if asked, and returns a maker of fresh instances. `named`
    gives the regression cases for a geometry. `anchored` is false for code that may start a decode in mid-request.
    `batched_graphs` is false for a wrapper that can only capture at batch one, and `counts_replays` where a double
    takes the wrapper's place. `other_geometries` is false for code that is written for one hop and trim.
    """

    codec: Codec
    mount: Callable[[Mount], Callable[[], Engine]]
    named: Callable[[Geometry, Graphs | None], Mapping[str, CropCase]]
    shipped: Callable[[CropCase], bool | None] | None = None
    domain: CropDomain = field(default_factory=CropDomain)
    anchored: bool = True
    batched_graphs: bool = True
    counts_replays: bool = True
    other_geometries: bool = True

    @property
    def geometry(self) -> Geometry:
        return self.codec._geometry


class Answer(NamedTuple):
    """What one request got. `voice` numbers the requests across the whole case."""

    case: CropCase
    call_index: int
    row: int
    voice: int
    audio: torch.Tensor
    decodes: Sequence[Decoded]

    @property
    def call(self) -> Call:
        return self.case.calls[self.call_index]

    def mismatch(self, kind: Kind, summary: str, impact: Impact = UNMEASURED) -> Mismatch:
        lines = (heading(self.case, self.call_index, self.row), setting(self.case))
        return Mismatch((kind,), summary, lines, observed=(self.call_index, self.row), impact=impact)


def drop_first_sample(outputs: Any) -> Any:
    """The planted fault of the controls. It keeps every length, as the faults that matter do."""
    return [torch.cat([audio[..., 1:], audio[..., -1:]], dim=-1) for audio in outputs]


class Driver:
    """Runs cases on fresh instances, and finds what is wrong whatever the samples are."""

    def __init__(
        self,
        subject: CropSubject,
        *,
        decoder: Callable[[Geometry], Decode],
        codes: Callable[[int], torch.Tensor],
        device: torch.device,
        module: torch.nn.Module | None = None,
        keep_decodes: bool = False,
    ) -> None:
        self._subject, self._decoder, self._codes = subject, decoder, codes
        self._device, self._module, self._keep = device, module, keep_decodes
        self.counters: Counter[str] = Counter()
        self.mounted = lru_cache(maxsize=16)(self._mount)

    def _mount(self, geometry: Geometry, graphs: Graphs | None) -> tuple[Tap, Callable[[], Engine]]:
        tap = Tap(self._decoder(geometry), keep=self._keep)
        with setting_up("the target could not be set up"):
            return tap, self._subject.mount(Mount(tap, geometry, graphs, self._device, self._module))

    def plan(self, case: CropCase) -> Graphs | None:
        if case.graphs and not self._subject.batched_graphs:
            return replace(case.graphs, batch_sizes=(1,))
        return case.graphs

    def window(self, voice: int, frames: int) -> torch.Tensor:
        codes = self._codes(voice)
        if frames > codes.shape[-1]:
            raise SeamproofError(f"a window of {frames:,} frames is past the limit of {codes.shape[-1]:,}")
        return codes[:, :frames].to(self._device, copy=True)

    def run(
        self,
        case: CropCase,
        judge: Callable[[Answer], Mismatch | None],
        *,
        plant: Callable[[Any], Any] | None = None,
        first_voice: int = 0,
        count_replays: bool = True,
    ) -> list[Mismatch]:
        plan, count_replays = self.plan(case), count_replays and self._subject.counts_replays
        tap, new_engine = self.mounted(case.geometry, plan)
        engine = new_engine()
        found: list[Mismatch | None] = []
        held: list[tuple[Answer, torch.Tensor]] = []
        with torch.inference_mode():
            for index, call in enumerate(case.calls):
                windows = [self.window(first_voice + row, each.frames) for row, each in enumerate(call.requests)]
                tap.decodes = []
                try:
                    with self._counting_replays(plan, call) if plan and count_replays else nullcontext():
                        outputs = engine(windows, call)
                except Exception as error:
                    found.append(raised(error, (heading(case, index, 0), setting(case))))
                    break
                found += _overwritten(held, self._subject.codec.sample_rate)
                if malformed := _malformed(case, index, outputs):
                    found.append(malformed)
                else:
                    for row, audio in enumerate(plant(outputs) if plant else outputs):
                        held.append((Answer(case, index, row, first_voice + row, audio.clone(), tap.decodes), audio))
                first_voice += len(call.requests)
            # Judging may run the engine again, so it waits until the case's own calls are over.
            found += (judge(answer) for answer, _ in held)
        return [mismatch for mismatch in found if mismatch]

    def _counting_replays(self, plan: Graphs, call: Call) -> AbstractContextManager[None]:
        shape = f"batch {len(call.requests)}, width {call.width_frames}"
        return expecting_replay(shape if plan.holds(call) else None, self.counters)


def _overwritten(held: Sequence[tuple[Answer, torch.Tensor]], sample_rate: int) -> Iterator[Mismatch]:
    for answer, live in held:
        if live.shape != answer.audio.shape or not torch.equal(bits(live), bits(answer.audio)):
            impact = in_samples(sample_rate, wrong=answer.audio.numel())
            yield answer.mismatch("overwritten", "this output was changed by a later call", impact)


def _malformed(case: CropCase, index: int, outputs: object) -> Mismatch | None:
    requests = len(case.calls[index].requests)
    kind: Kind = "wrong-value"
    if not isinstance(outputs, list | tuple) or not all(isinstance(audio, torch.Tensor) for audio in outputs):
        summary = f"returned a {type(outputs).__name__} that is not one tensor for each request"
    elif len(outputs) != requests:
        kind = "lost" if len(outputs) < requests else "foreign"
        summary = f"{count(len(outputs), 'output')} for {count(requests, 'request')}"
    elif shapes := [list(audio.shape) for audio in outputs if audio.ndim != 2 or len(audio) != 1]:
        summary = f"an output has shape {shapes[0]}, expected [1, samples]"
    else:
        return None
    observed = (index, len(outputs) if isinstance(outputs, list | tuple) else None)
    return Mismatch((kind,), summary, (heading(case, index, 0), setting(case)), observed=observed)
