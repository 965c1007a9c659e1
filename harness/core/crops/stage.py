"""Every method for a decoder stage that takes overlapping windows, from one declaration."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

import torch

from ....fixtures.tracer import capacity_frames
from ....oracles.crop_cases import Call, Graphs
from ....oracles.geometry import Geometry
from ....oracles.mismatch import Mismatch
from ....oracles.stage_cases import StageCase, Window
from ....sweeps.stages import Space, every_window, pinned_batches, stage_cases
from ...errors import SeamproofError, describe
from ...graphs.capture import graph_kind
from ...weights.decoder import Decoder
from ..frames import Codec
from ..sweep import Job, Recorder, Sweep
from .bitwise import BitwiseCrop
from .driver import AXES, CropSubject, Engine, Mount
from .singleton import SingletonCrop
from .tap import Tap
from .trace import TRACER_SETUP, TracedCrop

PINNED_FRAMES, GRID_FRAMES, TRACED_FRAMES = 50, 100, 400
# A real decoder's attention and masks are sized for windows up to this.
MAX_DECODED_FRAMES = 256


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A model's decoder stage.

    `mount` is a `CropSubject`'s, for one of `variants`. `decoder` builds the real decoder, and is called only by the
    method that needs it. It is `tapped` if the stage calls it on `[batch, codebooks, frames]`. `graphs` are the shapes
    to capture, for a `graph` check. Cases are `batched` unless a batch never reaches the code that is checked.
    `named` gives each regression case's calls.
    """

    codec: Codec
    mount: Callable[[Mount, str], Callable[[], Engine]]
    decoder: Callable[[], Decoder]
    shipped: Callable[[StageCase], bool | None]
    variants: Sequence[str] = ("default",)
    named: Mapping[str, Sequence[Sequence[Window]]] = field(default_factory=dict)
    graphs: Graphs | None = None
    batched: bool = True
    holdback: bool = False
    anchored: bool = True
    tapped: bool = True


def _require_wired(stage: Stage, variant: str, mount: Mount) -> None:
    """A stage that never reaches the decoder put in it has changed in a way that says nothing about its audio."""
    reached = Tap(mount.decode, keep=True)
    engine = stage.mount(replace(mount, decode=reached), variant)()
    window = torch.ones(stage.codec.codebooks, 2, dtype=torch.long, device=mount.device)
    cause = "it returned without decoding"
    try:
        with torch.inference_mode():
            engine([window], Call((Window(2),)))
    except SeamproofError:
        raise
    except Exception as error:
        cause = describe(error)
    if not reached.decodes:
        raise SeamproofError(f"the stage does not call its decoder where seamproof expects it to: {cause}")


def _mount(stage: Stage, variant: str, mount: Mount) -> Callable[[], Engine]:
    if not mount.graphs and (stage.tapped or not mount.module):
        _require_wired(stage, variant, mount)
    return stage.mount(mount, variant)


class _Judges:
    """One rig for each variant, made when a case first asks for it. They count together."""

    def __init__(self, stage: Stage, space: Space, decoder: Decoder | None) -> None:
        self._stage, self._space, self._decoder = stage, space, decoder
        self.counters: Counter[str] = Counter()
        self._rig = cache(self._new_rig)

    def _new_rig(self, variant: str) -> TracedCrop | BitwiseCrop | SingletonCrop:
        stage = self._stage
        subject = CropSubject(
            codec=stage.codec,
            mount=partial(_mount, stage, variant),
            named=lambda geometry, graphs: {},
            anchored=stage.anchored,
        )
        rig: TracedCrop | BitwiseCrop | SingletonCrop
        if self._decoder is None:
            rig = TracedCrop(subject)
        else:
            rig = BitwiseCrop(subject, self._decoder) if stage.tapped else SingletonCrop(subject, self._decoder)
        rig.driver.counters = self.counters
        return rig

    def judge(self, case: StageCase) -> Sequence[Mismatch]:
        space = self._space
        if (case.geometry, case.graphs) != (space.geometry, space.graphs) or case.variant not in space.variants:
            raise SeamproofError("the case's geometry, graphs or variant are not this check's; replay it unedited")
        if not space.holdback and any(window.holdback_frames for window in case.windows):
            raise SeamproofError("the case holds frames back, which this model's stage never does")
        if self._decoder and case.position[1] > MAX_DECODED_FRAMES:
            raise SeamproofError(f"a real decoder's window holds at most {MAX_DECODED_FRAMES} frames")
        found = self._rig(case.variant).judge(case)
        if case.variant == "default":
            return found
        return [replace(mismatch, detail=(*mismatch.detail, f"variant   {case.variant}")) for mismatch in found]

    def control(self) -> Sequence[Mismatch]:
        """A replay or a batch carries the fault, since those have the weakest oracle."""
        rig, graphs = self._rig("default"), self._space.graphs
        if isinstance(rig, TracedCrop):
            return rig.control(graphs)
        return rig.control(self._space.case([Window(min(graphs.bucket_frames))] if graphs else [Window(2)] * 2))


def _real_decoder(stage: Stage, geometry: Geometry) -> Decoder:
    decoder = stage.decoder()
    if decoder.geometry != geometry:
        raise SeamproofError(
            f"the decoder has hop {decoder.geometry.hop_samples} and trim {decoder.geometry.trim_samples}, but "
            f"seamproof knows this model with {geometry.hop_samples} and {geometry.trim_samples}; update seamproof"
        )
    return decoder


def stage_sweep(stage: Stage, job: Job) -> Sweep[StageCase]:
    space = Space(stage.codec._geometry, stage.variants, stage.holdback, stage.graphs, stage.batched)
    real = job.method == "bitwise"
    decoder = _real_decoder(stage, space.geometry) if real else None
    judges = _Judges(stage, space, decoder)

    def pinned() -> Iterator[StageCase]:
        yield from pinned_batches(space)
        if not real:
            yield from every_window(space, max(space.graphs.bucket_frames) + 1 if space.graphs else PINNED_FRAMES)

    def widest() -> Iterator[StageCase]:
        """A stage that does not stream is given the whole utterance as one window."""
        if not real and not space.graphs:
            window = Window(capacity_frames(stage.codec.hop_samples))
            yield from (space.case([window], variant=variant) for variant in space.variants)

    def exhaust(part: int, parts: int, recorder: Recorder[StageCase]) -> None:
        for case in islice(every_window(space, GRID_FRAMES), part, None, parts):
            recorder.record(case, judges.judge(case))

    if real:
        frames, batch = {"quick": (10, 2), "ci": (24, 3)}.get(job.profile, (72, 4))
    else:
        frames, batch = (max(space.graphs.bucket_frames) + 3, 3) if space.graphs else (TRACED_FRAMES, 6)
    return Sweep(
        case_type=StageCase,
        judge=judges.judge,
        control=judges.control,
        axes=AXES,
        named={name: space.case(*calls) for name, calls in stage.named.items()},
        pinned=pinned,
        also=widest,
        strategy=stage_cases(space, max_frames=frames, max_batch=batch, max_calls=2),
        shrink_budget=(15 if job.profile == "quick" else 60) if real else 200,
        exhaust=exhaust if job.method == "grid" else None,
        shipped=stage.shipped,
        decoder=decoder,
        setup={
            **(decoder.vet() if decoder else TRACER_SETUP),
            "graphs": graph_kind(job.device) if space.graphs else "none",
        },
        counters=judges.counters,
    )
