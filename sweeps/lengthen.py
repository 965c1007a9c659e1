"""Longer relatives of a case. The simplest case of a fault is often a frame or two, which is too short to hear."""

from collections.abc import Iterator
from dataclasses import replace

from ..oracles.crop_cases import CropCase
from ..oracles.schedule import Schedule
from ..oracles.tail_cases import TailCase, Utterance


def _longer_crop(case: CropCase, frames: int) -> CropCase:
    """Every window grows alike, so each keeps its padding."""
    calls = (
        replace(call, requests=tuple(replace(each, frames=each.frames + frames) for each in call.requests))
        for call in case.calls
    )
    return replace(case, calls=tuple(calls))


def _longer_tail(case: TailCase, frames: int) -> TailCase:
    """The new frames come first, so each utterance keeps its ending."""
    utterances = (
        Utterance(each.frames + frames, tuple(replace(mark, frame=mark.frame + frames) for mark in each.marks))
        for each in case.utterances
    )
    return replace(case, utterances=tuple(utterances))


def _longer_schedules(case: Schedule, frames: int) -> Iterator[Schedule]:
    """More frames after each request's own, which keeps its first seams, and then before them, which keeps its last."""
    more = (1,) * frames
    yield replace(case, requests=tuple(replace(each, pieces=each.pieces + more) for each in case.requests))
    yield replace(case, requests=tuple(replace(each, pieces=more + each.pieces) for each in case.requests))


def lengthened(case: object, frames: int) -> Iterator[object]:
    """The case with `frames` more in each request, in each way that may keep its fault."""
    if isinstance(case, CropCase):
        yield _longer_crop(case, frames)
    elif isinstance(case, TailCase):
        yield _longer_tail(case, frames)
    elif isinstance(case, Schedule):
        yield from _longer_schedules(case, frames)
