"""The case that a stream is judged on: settings, requests, and the steps that push, finish or abort them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from .mismatch import count

MAX_FRAMES, MAX_SLOTS, MAX_REQUESTS = 16_384, 64, 2048
# The fewest requests, one after another, by which an engine's memory is judged.
IN_A_ROW = 16
AXES = ("requests", "longest request, frames")

Content = Literal["random", "speech", "runs", "edges"]
Ending = Literal["with", "after", "abort"]
Settings = tuple[tuple[str, Any], ...]
"""Each value is a whole number, or a name such as a deploy file's."""

_CONTENTS = {
    "random": "",
    "speech": " of speech",
    "runs": " with runs of equal ones",
    "edges": " with the lowest and highest code",
}
_ENDINGS = {"with": "finish with the last", "after": "finish after the last", "abort": "then aborted"}


@dataclass(frozen=True, slots=True)
class Words:
    """Names some codes. Fewer `frames` are the beginning of more, so a request always has a genuine future."""

    frames: int
    content: Content = "random"
    voice: int = 0

    def __post_init__(self) -> None:
        if not (1 <= self.frames <= MAX_FRAMES and 0 <= self.voice < 1 << 16):
            raise ValueError(f"a request or a reference has 1 to {MAX_FRAMES:,} frames, and a voice below 65,536")


@dataclass(frozen=True, slots=True)
class Request:
    """One piece at each step, of `pieces` frames in turn. A 0 is a step that the request sits out.

    It finishes with its last frames or in a step after them, or it is aborted. `end_marker` adds a frame of the end
    code to the finish. `reference` is a voice to decode behind, which is never delivered.
    """

    pieces: tuple[int, ...]
    content: Content = "random"
    voice: int = 0
    joins_at: int = 0
    ending: Ending = "with"
    end_marker: bool = False
    reference: Words | None = None

    def __post_init__(self) -> None:
        if not self.pieces or min(self.pieces) < 0 or not (self.pieces[0] and self.pieces[-1]):
            raise ValueError("a request begins and ends with a piece of a frame or more")
        if max(self.words.frames, len(self.pieces), self.joins_at) > MAX_FRAMES or self.joins_at < 0:
            raise ValueError(f"a request joins, and plays, within {MAX_FRAMES:,} steps")
        if self.end_marker and self.ending == "abort":
            raise ValueError("an aborted request has no end marker")

    @property
    def words(self) -> Words:
        return Words(sum(self.pieces), self.content, self.voice)

    @property
    def reference_frames(self) -> int:
        return self.reference.frames if self.reference else 0

    @property
    def span_frames(self) -> int:
        """All the frames that the engine is given."""
        return sum(self.pieces) + self.end_marker + self.reference_frames

    def first(self, frames: int) -> "Request":
        """The same request, ending after `frames` frames."""
        pieces = []
        for size in self.pieces:
            if frames > 0:
                pieces.append(min(size, frames))
                frames -= size
        return replace(self, pieces=tuple(pieces))

    def __str__(self) -> str:
        sizes = ", ".join(str(size or "a pause") for size in self.pieces[:12]) + (", …" if self.pieces[12:] else "")
        parts = [f"{count(sum(self.pieces), 'frame')}{_CONTENTS[self.content]}"]
        if self.pieces[1:]:
            parts.append("one at a time" if set(self.pieces) == {1} else f"in pieces of {sizes}")
        parts += [f"behind a reference of {self.reference.frames}"] if self.reference else []
        return f"{', '.join(parts)}; {_ENDINGS[self.ending]}{', with an end marker' if self.end_marker else ''}"


class Turn(NamedTuple):
    """Request `request` is given its frames `start` up to `stop`, under the id `name`."""

    request: int
    name: str
    start: int
    stop: int
    last: bool


class Step(NamedTuple):
    """The requests of `aborts` are aborted, and then those of `turns` go to the engine in one call."""

    aborts: tuple[Turn, ...]
    turns: tuple[Turn, ...]


def _turns(index: int, request: Request, name: str) -> Iterator[Turn | None]:
    start = 0
    for number, size in enumerate(request.pieces, 1):
        last = number == len(request.pieces) and request.ending == "with"
        yield Turn(index, name, start, start + size, last) if size else None
        start += size
    if request.ending == "after":
        yield Turn(index, name, start, start, True)


@dataclass(frozen=True, slots=True)
class Schedule:
    """At most `slots` requests are live, and the others wait. With `reuses_ids`, each takes the lowest free id."""

    requests: tuple[Request, ...]
    slots: int = 1
    reuses_ids: bool = False
    settings: Settings = ()

    def __post_init__(self) -> None:
        if any(type(value) not in (int, str) for _, value in self.settings):
            raise ValueError("a setting is a whole number or a name")
        if not (1 <= len(self.requests) <= MAX_REQUESTS and 1 <= self.slots <= MAX_SLOTS):
            raise ValueError(f"a schedule has 1 to {MAX_REQUESTS} requests, and 1 to {MAX_SLOTS} slots")

    @property
    def frames(self) -> int:
        return sum(request.span_frames for request in self.requests)

    @property
    def size(self) -> tuple[int, ...]:
        requests = self.requests
        extras = sum(r.joins_at + (r.ending != "with") + (r.content != "random") + bool(r.voice) for r in requests)
        steps = sum(len(request.pieces) for request in requests)
        settings = len(self.settings), sum(value for _, value in self.settings if isinstance(value, int))
        return len(requests), self.frames, steps, *settings, extras + self.reuses_ids, self.slots

    @property
    def position(self) -> tuple[int, int]:
        return len(self.requests), max(sum(request.pieces) for request in self.requests)

    def only(self, *kept: int) -> "Schedule":
        requests = [self.requests[index] for index in kept]
        earliest = min(request.joins_at for request in requests)
        requests = [replace(request, joins_at=request.joins_at - earliest) for request in requests]
        return replace(self, requests=tuple(requests), slots=min(self.slots, len(kept)))

    def swapping(self, index: int, request: Request) -> "Schedule":
        return replace(self, requests=(*self.requests[:index], request, *self.requests[index + 1 :]))

    # Judging asks again for each request, and a schedule can have thousands.
    @lru_cache(maxsize=8)  # noqa: B019
    def steps(self, prefix: str = "request-") -> list[Step]:
        """A step's turns are in the order of `requests`, which need not be the order in which they joined."""
        waiting = deque(sorted(range(len(self.requests)), key=lambda index: self.requests[index].joins_at))
        live: dict[int, deque[Turn | None]] = {}
        steps: list[Step] = []
        aborts: list[Turn] = []
        tick = 0
        while waiting or live or aborts:
            while waiting and len(live) < self.slots and self.requests[waiting[0]].joins_at <= tick:
                index, slot = waiting.popleft(), min(set(range(self.slots)) - set(live))
                live[slot] = deque(_turns(index, self.requests[index], f"{prefix}{slot if self.reuses_ids else index}"))
            turns = {slot: turn for slot, left in live.items() if (turn := left.popleft())}
            if aborts or turns:
                steps.append(Step(tuple(aborts), tuple(sorted(turns.values()))))
            aborts = [turn for slot, turn in turns.items() if not (live[slot] or turn.last)]
            live = {slot: left for slot, left in live.items() if left}
            tick += 1
        return steps

    @lru_cache(maxsize=8)  # noqa: B019
    def lives(self) -> list[range]:
        """For each request, the steps from its first piece to its last."""
        spans: dict[int, range] = {}
        for number, step in enumerate(self.steps()):
            for turn in step.turns:
                spans[turn.request] = range(spans.get(turn.request, [number])[0], number + 1)
        return [spans[index] for index in range(len(self.requests))]

    def gone_before(self, index: int) -> list[int]:
        lives = self.lives()
        return [other for other, life in enumerate(lives) if life.stop <= lives[index].start]

    def heading(self, index: int) -> tuple[str, ...]:
        lines = [f"request {index}: {self.requests[index]}"]
        others = [other for other in range(len(self.requests)) if other != index]
        earlier, later = self.gone_before(index), [other for other in others[:3] if index in self.gone_before(other)]
        for other in others[:3]:
            word = "after" if other in earlier else "before" if other in later else "beside"
            lines.append(f"{word:<9} request {other}: {self.requests[other]}")
        lines += [f"and       {count(len(others) - 3, 'more request')}"] if others[3:] else []
        reused = len({turn.name for step in self.steps() for turn in step.turns}) < len(self.requests)
        settings = [f"{name} {value}" for name, value in self.settings] + ["ids are reused"] * reused
        return (*lines, *([f"settings  {', '.join(settings)}"] if settings else []))


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The schedules that an engine can be given. `choices` holds other values than the shipped one for each setting."""

    max_requests: int
    max_frames: int
    min_frames: int = 1
    references: bool = False
    shortest_reference: int = 1
    end_markers: bool = False
    aborts: bool = True
    reuses_ids: bool = True
    speech: bool = False
    choices: tuple[tuple[str, tuple[int | str, ...]], ...] = ()

    def _fit_request(self, request: Request) -> Request:
        ending = "with" if request.ending == "abort" and not self.aborts else request.ending
        marker = request.end_marker and self.end_markers and self.max_frames > 1
        request = request.first(self.max_frames - marker)
        if (short := self.min_frames - sum(request.pieces)) > 0:
            request = replace(request, pieces=(*request.pieces[:-1], request.pieces[-1] + short))
        room = self.max_frames - marker - sum(request.pieces) if self.references else 0
        reference = request.reference if room >= self.shortest_reference else None
        frames = min(room, max(reference.frames, self.shortest_reference)) if reference else 0
        return replace(
            request,
            content="random" if request.content == "speech" and not self.speech else request.content,
            ending=ending,
            end_marker=marker,
            reference=reference and replace(reference, frames=frames),
        )

    def fit(self, schedule: Schedule) -> Schedule:
        """The nearest schedule that is in the domain."""
        return Schedule(
            tuple(map(self._fit_request, schedule.requests)),
            min(schedule.slots, self.max_requests),
            schedule.reuses_ids and self.reuses_ids,
            tuple((name, value) for name, value in schedule.settings if value in dict(self.choices).get(name, ())),
        )
