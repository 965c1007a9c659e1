"""Each model's `stream` check, from the `PRODUCER` that its file declares. Its `CODEC` gives the frame rate."""

import importlib
from types import ModuleType

from .....fixtures.named_streams import REGRESSIONS
from .....oracles.stream_cases import StreamCase
from ....core.sweep import Job, Sweep
from .producer import Producer
from .sweep import stream_sweep


def model_in(file: str) -> ModuleType:
    return importlib.import_module(f"..models.{file}", __package__)


def producers_in(file: str) -> dict[str | None, Producer]:
    """By path. A model with several producers declares them in a dict."""
    declared = model_in(file).PRODUCER
    return declared if isinstance(declared, dict) else {None: declared}


def stream(job: Job, file: str) -> Sweep[StreamCase]:
    named = REGRESSIONS.get(file.replace("_", "-"), {})
    return stream_sweep(producers_in(file)[job.path], job, named, getattr(model_in(file), "CODEC", None))
