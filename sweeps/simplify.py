"""Smaller neighbours of a case, for after Hypothesis has shrunk it.

Hypothesis shrinks the choices behind a case, so it cannot delete a whole call from the middle of a schedule, and it
cannot shrink a named case at all. Each neighbour here stays inside any domain that the case itself is in.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from ..oracles.crop_cases import Call, CropCase, Request
from ..oracles.tail_cases import TailCase, Utterance

Item = TypeVar("Item")


def _without_one(items: tuple[Item, ...]) -> Iterator[tuple[Item, ...]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _with(items: tuple[Item, ...], index: int, item: Item) -> tuple[Item, ...]:
    return (*items[:index], item, *items[index + 1 :])


def amounts(room: int) -> Iterator[int]:
    """How much to take off: everything, then half as much, down to one."""
    while room > 0:
        yield room
        room //= 2


def _narrowed(request: Request, by: int) -> Request:
    """It keeps some context if it had any, and as many new frames as fit."""
    frames, context = request.frames - by, request.context_frames
    return Request(frames, context and min(frames, max(1, context - by)))


def _simpler_calls(call: Call) -> Iterator[Call]:
    requests = call.requests
    yield from (replace(call, requests=fewer) for fewer in _without_one(requests) if fewer)
    for by in amounts(min(request.frames for request in requests) - 1):
        yield replace(call, requests=tuple(_narrowed(request, by) for request in requests))
    mixed = len({request.frames for request in requests}) > 1
    for index, request in enumerate(requests):
        narrower = [_narrowed(request, by) for by in amounts(request.frames - 1) if mixed]
        context = request.context_frames or 0
        for smaller in (*narrower, *(Request(request.frames, context - by) for by in amounts(context))):
            yield replace(call, requests=_with(requests, index, smaller))


def simpler_crops(case: CropCase) -> Iterator[CropCase]:
    yield from (replace(case, calls=fewer) for fewer in _without_one(case.calls) if fewer)
    for index, call in enumerate(case.calls):
        yield from (replace(case, calls=_with(case.calls, index, smaller)) for smaller in _simpler_calls(call))


def _simpler_utterances(utterance: Utterance) -> Iterator[Utterance]:
    frames, marks = utterance.frames, utterance.marks
    yield from (replace(utterance, marks=fewer) for fewer in _without_one(marks))
    for by in amounts(frames):
        yield Utterance(frames - by, tuple(replace(mark, frame=mark.frame - by) for mark in marks if mark.frame >= by))
        yield Utterance(frames - by, tuple(mark for mark in marks if mark.frame < frames - by))


def simpler_tails(case: TailCase) -> Iterator[TailCase]:
    yield from (replace(case, utterances=fewer) for fewer in _without_one(case.utterances) if fewer)
    for index, utterance in enumerate(case.utterances):
        yield from (replace(case, utterances=_with(case.utterances, index, u)) for u in _simpler_utterances(utterance))
    if s := case.streaming:
        settings = [replace(s, chunk_frames=s.chunk_frames - by) for by in amounts(s.chunk_frames - 1)]
        settings += [replace(s, left_frames=s.left_frames - by) for by in amounts(s.left_frames)]
        settings += [replace(s, holdback_frames=s.holdback_frames - by) for by in amounts(s.holdback_frames)]
        yield from (replace(case, streaming=each) for each in settings)
