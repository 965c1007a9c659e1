"""The `trace` method for crops."""

from functools import partial

import torch

from ....fixtures.tracer import Tracer, capacity_frames, read_spans, voices
from ....oracles.crop import judge_spans
from ....oracles.crop_cases import Call, CropCase, Graphs, Request
from ....oracles.mismatch import Mismatch
from ....reports.model import Scalar
from ....sweeps.simplify import simpler_crops
from ...errors import SeamproofError
from ..sweep import Job, Sweep
from .driver import AXES, Answer, CropSubject, Driver, drop_first_sample
from .usual_checks import fails_against_singleton, fails_on_length

TRACER_SETUP: dict[str, Scalar] = {"weights": "none (tracer)", "device": "cpu", "dtype": "float32"}
NAMED_GRAPHS = Graphs((2, 8, 32, 64), (1, 2))


class TracedCrop:
    """A subject with the tracer as its decoder."""

    def __init__(self, subject: CropSubject) -> None:
        self._subject = subject
        self.voices = voices(subject.codec.codebooks, subject.codec.codebook_size)
        self.driver = Driver(
            subject,
            decoder=partial(Tracer, self.voices, anchored=subject.anchored),
            codes=self.voices.codes.__getitem__,
            device=torch.device("cpu"),
        )

    def _judge_answer(self, answer: Answer) -> Mismatch | None:
        if answer.audio.dtype != torch.float32:
            return answer.mismatch("wrong-value", f"dtype is {answer.audio.dtype}, expected torch.float32")
        spans = read_spans(answer.audio, answer.voice)
        return judge_spans(answer.case, answer.call_index, answer.row, spans, self._subject.codec.sample_rate)

    def judge(self, case: CropCase) -> list[Mismatch]:
        widest = max([case.position[1], *(case.graphs.bucket_frames if case.graphs else ())])
        if widest > (limit := capacity_frames(case.geometry.hop_samples)):
            raise SeamproofError(f"a window of {widest:,} frames is past the tracer's limit of {limit:,} at this hop")
        return self.driver.run(case, self._judge_answer)

    def control(self, graphs: Graphs | None = None) -> list[Mismatch]:
        geometry = self._subject.geometry
        frames = 3 + geometry.trim_samples // geometry.hop_samples
        case = CropCase(geometry, (Call((Request(frames),)),), graphs)
        return self.driver.run(case, self._judge_answer, plant=drop_first_sample)


def trace_sweep(subject: CropSubject, job: Job) -> Sweep[CropCase]:
    from hypothesis import strategies as st

    from ....sweeps.crop import crop_cases, geometries, graph_plans, pinned_cases

    traced = TracedCrop(subject)
    graphs = NAMED_GRAPHS if job.path == "graph" else None
    widest = Call((Request(capacity_frames(subject.geometry.hop_samples)),))
    return Sweep(
        case_type=CropCase,
        judge=traced.judge,
        control=partial(traced.control, graphs),
        axes=AXES,
        named=subject.named(subject.geometry, graphs),
        pinned=lambda: (
            case
            for case in pinned_cases(subject.geometry, subject.domain, graphs)
            if subject.other_geometries or case.geometry == subject.geometry
        ),
        also=lambda: [] if graphs else [CropCase(subject.geometry, (widest,))],
        strategy=crop_cases(
            geometry=geometries(subject.geometry) if subject.other_geometries else st.just(subject.geometry),
            max_frames=min(1100, capacity_frames(subject.geometry.hop_samples)),
            graphs=graph_plans() if graphs else None,
            domain=subject.domain,
        ),
        shrink_budget=60 if job.profile == "quick" else 400,
        simpler=simpler_crops,
        shipped=subject.shipped,
        usual_checks={
            "length": partial(fails_on_length, traced.driver),
            "singleton": partial(fails_against_singleton, traced.driver),
        },
        setup={**TRACER_SETUP, "graphs": "emulated" if graphs else "none"},
        counters=traced.driver.counters,
    )
