"""`MODEL/seams`: how a streaming vocoder is declared, and the sweep from its talker's frames to its audio."""

import importlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from ....oracles.schedule import Domain, Schedule, Settings
from ....reports.model import Scalar
from ...core.blame import setting_up
from ...core.player import Subject
from ...core.sweep import Job, Sweep
from ...core.truth import Codec, Truth, holds_speech
from ...core.values import values_sweep
from ...core.weighing import OwnScale
from ...errors import SeamproofError
from ...loading.borrowed import borrowed
from ...loading.source import member
from ...patching import replaced
from .pipelines import Stage, find_pipeline, find_stage
from .runtime import stand_in_for_sglang
from .talking import Rows, Talker, TalkerRequest
from .vocoder import Messages, Vocoder

Options = Mapping[str, Any]
# More requests at once find nothing more, and each has a one-shot decode to pay for.
MOST_REQUESTS = 4


@dataclass(frozen=True)
class Site:
    """Where a model is mounted: its pipeline's default config, and the vocoder's stage in that."""

    job: Job
    pipeline: Any
    stage: Stage

    def member(self, module: str, name: str) -> Any:
        """`module` lies in the folder of the model's config."""
        folder = type(self.pipeline).__module__.partition(".")[2].rpartition(".")[0]
        return member(self.job.source.module(f"{folder}.{module}"), name)


@dataclass(frozen=True, kw_only=True)
class Mounted:
    """`loaders` take the place of the functions with which the stage's factory would read a checkpoint.

    `shipped_requests` is how many requests the shipped config serves at once.
    """

    loaders: Mapping[str, Callable[..., Any]]
    talker: Callable[[TalkerRequest], Talker]
    truth: Truth
    record: Mapping[str, Scalar]
    shipped_requests: int = MOST_REQUESTS


@dataclass(frozen=True, kw_only=True)
class Model:
    """`architecture` is the model's key in the target's registry, and `stage` its vocoder's name in the pipeline.

    A target that has neither that key nor `folder`, among its models, is skipped.
    `choices` are other values for options of the stage's factory, and `options` lays some over the shipped ones.
    A model with a `promise` is owed the decode of each window, joined by its `fade`, and any other its one-shot
    decode. `borrows` names the packages that its decoder is built from, each with its distribution and version.
    """

    architecture: str
    folder: str
    stage: str
    codec: Codec
    mount: Callable[[Site], Mounted]
    max_frames: int
    rows: Rows = lambda frames, last: frames
    end_markers: bool = False
    choices: tuple[tuple[str, tuple[int, ...]], ...] = ()
    options: Callable[[Options, dict[str, int]], Options] = lambda shipped, chosen: {**shipped, **chosen}
    promise: Callable[[Options], tuple[int, int]] | None = None
    fade: Callable[[Options], torch.Tensor] = lambda options: torch.zeros(0)
    borrows: tuple[tuple[str, str, str], ...] = ()


def seams_sweep(model: Model, job: Job) -> Sweep[Schedule]:
    stand_in_for_sglang()
    pipeline = find_pipeline(job.source, model.architecture, model.folder)
    stage, messages, promise = find_stage(job.source, pipeline, model.stage), Messages(job.source), model.promise
    with setting_up("the target's vocoder does not load"):
        mounted = model.mount(Site(job, pipeline, stage))
        wanted = model.options(stage.shipped, {name: values[0] for name, values in model.choices})
    for name in mounted.loaders:
        member(stage.module, name)
    if unknown := sorted(wanted.keys() - stage.shipped.keys()):
        raise SeamproofError(f"{stage.factory.__name__} takes no {unknown[0]}; update seamproof if it was renamed")

    def options(settings: Settings) -> Options:
        return {**model.options(stage.shipped, dict(settings)), "device": str(job.device), "gpu_id": job.device.index}

    def start(settings: Settings) -> Vocoder:
        chosen = options(settings)
        with replaced(stage.module, **mounted.loaders):
            scheduler = stage.factory(**chosen)
        rate = model.codec.sample_rate
        return Vocoder(scheduler, messages, options=chosen, talker=mounted.talker, rows=model.rows, sample_rate=rate)

    subject = Subject(
        start=start,
        truth=mounted.truth,
        domain=Domain(
            max_requests=MOST_REQUESTS,
            max_frames=model.max_frames,
            end_markers=model.end_markers,
            # A scheduler drops every message under an id that was aborted, and the front end makes each id unique.
            reuses_ids=False,
            speech=holds_speech(model.codec),
            choices=model.choices,
        ),
        record=dict(mounted.record),
        costly=True,
        scale=OwnScale,
        promise=(lambda settings, delivered: promise(options(settings))) if promise else None,
        fade=lambda settings: model.fade(options(settings)),
        shipped=lambda case: not case.settings and case.slots <= mounted.shipped_requests,
    )
    return values_sweep(subject, job)


def seams(job: Job, file: str) -> Sweep[Schedule]:
    """For the `MODEL` that `models/FILE.py` declares."""
    model = importlib.import_module(f".models.{file}", __package__).MODEL
    with ExitStack() as stack:
        for wheel in model.borrows:
            stack.enter_context(borrowed(*wheel))
        return seams_sweep(model, job)
