"""`personaplex/seams` on the `reference` target, whose stateful Mimi has no producer before it."""

from typing import Any

from ...oracles.schedule import Domain
from ..core.player import Subject
from ..core.sweep import Job, Sweep
from ..core.values import values_sweep
from ..core.weighing import OwnScale
from .mimi import MAX_FRAMES, mimi_truth, mimi_weights

_SLOTS = 3


def seams(job: Job) -> Sweep[Any]:
    weights, stateful = mimi_weights(job), job.source.module("stateful")
    tensors = {name: tensor.to(job.device, job.dtype) for name, tensor in weights.tensors.items()}
    mimi = stateful.StreamingMimi(tensors, weights.settings["num_attention_heads"])
    subject = Subject(
        start=lambda settings: stateful.Engine(mimi, _SLOTS),
        truth=mimi_truth(weights, job),
        domain=Domain(max_requests=_SLOTS, max_frames=MAX_FRAMES, speech=True),
        record=weights.record,
        costly=True,
        scale=OwnScale,
    )
    return values_sweep(subject, job)
