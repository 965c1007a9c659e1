"""The cases of the `stream` checks: whole requests, and when each part of the engine acts on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from .mismatch import count

MAX_REQUESTS = 64
MAX_REQUEST_FRAMES = MAX_CASE_FRAMES = 16_384
MAX_STEP = 1000

Value = bool | int | float | str | tuple[int, ...]
Settings = Mapping[str, Value]
Pairs = tuple[tuple[str, Value], ...]


def _spell(pairs: Pairs) -> list[str]:
    return [f"{name}={list(value) if isinstance(value, tuple) else value}" for name, value in pairs]


@dataclass(frozen=True, slots=True)
class Talk:
    """One request, or `copies` of it that differ only in their codes.

    `segments` holds the real frames of each segment; a request with several is resumable. `ending` names one of the
    ways in which the model's talker stops. `pauses` are the rows that follow a step with no audio. A request that
    `reuses_id` waits until the one before it has left, and takes its id. One that is `parked` waits for more input
    after its last segment, and learns a step later that there is none.
    """

    segments: tuple[int, ...]
    ending: str
    copies: int = 1
    start_step: int = 0
    prefill_steps: int = 1
    pauses: tuple[int, ...] = ()
    abort_after_steps: int | None = None
    reuses_id: bool = False
    options: Pairs = ()
    parked: bool = False

    def __post_init__(self) -> None:
        if not self.segments or min(self.segments) < 0 or sum(self.segments) > MAX_REQUEST_FRAMES:
            raise ValueError(f"a request has a segment, and from 0 to {MAX_REQUEST_FRAMES:,} frames")
        steps = (self.start_step, self.prefill_steps, self.abort_after_steps or 0, len(self.segments), *self.pauses)
        if not all(0 <= step <= MAX_STEP for step in steps):
            raise ValueError(f"steps count from 0 to {MAX_STEP}")
        if not 1 <= self.copies <= MAX_REQUESTS:
            raise ValueError(f"a request has from 1 to {MAX_REQUESTS} copies")

    def describe(self) -> str:
        frames = count(self.segments[0], "frame")
        if len(self.segments) > 1:
            frames = f"segments of {', '.join(map(str, self.segments))} frames"
        words = [frames, f"ending {self.ending}", *_spell(self.options)]
        if self.pauses:
            words.append(f"{count(len(self.pauses), 'step')} with no audio")
        if self.parked:
            words.append("closed while it waits for more input")
        if self.abort_after_steps is not None:
            words.append(f"aborted after {count(self.abort_after_steps, 'step')}")
        if self.reuses_id:
            words.append("under the id of the request before it")
        return ", ".join(words)


@dataclass(frozen=True, slots=True)
class StreamCase:
    """Requests served by one engine.

    Its settings are those of the target's file `deploy`, with `overrides` and `max_running` on top. The sender
    empties its queue every `lag_steps` steps, or at once if that is 0. `step_ms` is what a clock sees a step take.
    """

    talks: tuple[Talk, ...]
    deploy: str | None = None
    overrides: Pairs = ()
    max_running: int | None = None
    lag_steps: int = 0
    step_ms: int = 20

    def __post_init__(self) -> None:
        if not 1 <= sum(talk.copies for talk in self.talks) <= MAX_REQUESTS:
            raise ValueError(f"a case holds from 1 to {MAX_REQUESTS} requests")
        if self.frames > MAX_CASE_FRAMES:
            raise ValueError(f"a case holds at most {MAX_CASE_FRAMES:,} frames")
        if self.talks[0].reuses_id:
            raise ValueError("the first request has no id to reuse")
        if self.lag_steps < 0 or self.step_ms < 1 or (self.max_running is not None and self.max_running < 1):
            raise ValueError("lag cannot be negative, a step takes time, and the scheduler runs at least one request")

    @property
    def requests(self) -> list[Talk]:
        """Each request, in the order in which they are numbered."""
        return [talk for talk in self.talks for _ in range(talk.copies)]

    @property
    def frames(self) -> int:
        return sum(sum(talk.segments) * talk.copies for talk in self.talks)

    @property
    def as_deployed(self) -> bool:
        return not self.overrides and self.max_running is None

    @property
    def size(self) -> tuple[int, ...]:
        """A case that needs no change to a deploy file is simpler than any that does."""
        oddities = sum(
            sum(
                map(len, (talk.segments, talk.pauses, talk.options)), talk.start_step + talk.prefill_steps + talk.parked
            )
            for talk in self.talks
        )
        requests = len(self.requests)
        return not self.as_deployed, requests, bool(self.lag_steps), self.frames, len(self.overrides), oddities

    @property
    def position(self) -> tuple[int, int]:
        """Where the case lies on a sweep's map: its requests, and the frames of the longest."""
        return len(self.requests), max(sum(talk.segments) for talk in self.talks)

    def heading(self, voice: int) -> tuple[str, ...]:
        requests = self.requests
        engine = [self.deploy or "default settings", *_spell(self.overrides)]
        if self.max_running is not None:
            engine.append(f"at most {self.max_running} running")
        if self.lag_steps:
            engine.append(f"the sender runs every {count(self.lag_steps, 'step')}")
        company = f" of {len(requests)}" if len(requests) > 1 else ""
        lines = [f"request {voice}{company}: {requests[voice].describe()}", f"engine    {', '.join(engine)}"]
        before = [earlier for earlier, talk in pairwise(requests[: voice + 1]) if talk.reuses_id]
        return (*lines, f"before    {before[-1].describe()}") if requests[voice].reuses_id else tuple(lines)


@dataclass(frozen=True, kw_only=True)
class StreamDomain:
    """What one model's talker and scheduler can produce, on one target.

    `deploys` and `max_running` go by deploy file. `endings` gives the fewest frames that each ending needs.
    `longest` gives the most, by deploy file and ending. `options` and `request_options` give the values to try.
    """

    deploys: Mapping[str | None, Settings]
    max_running: Mapping[str | None, int]
    endings: Mapping[str, int]
    longest: Mapping[tuple[str | None, str], int] = field(default_factory=dict)
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    request_options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    prefills: bool = False
    pauses: bool = False
    segments: bool = False

    def objection(self, case: StreamCase) -> str | None:
        """Why the engine cannot produce `case`, if it cannot."""
        if case.deploy not in self.deploys:
            return f"this model has no deploy file {case.deploy}"
        for talk in case.talks:
            if talk.ending not in self.endings:
                return f"this talker has no ending {talk.ending}"
            if min(talk.segments) < self.endings[talk.ending]:
                return f"the ending {talk.ending} needs a frame"
            if (len(talk.segments) > 1 or talk.parked) and not self.segments:
                return "this model's requests have one segment, and wait for no other"
            if talk.pauses and not self.pauses:
                return "this talker does not pause"
            if talk.prefill_steps != 1 and not (self.prefills and talk.prefill_steps):
                return f"this talker's prefill does not take {talk.prefill_steps} steps"
            if strange := [name for name, value in talk.options if value not in self.request_options.get(name, ())]:
                return f"this model's requests do not take that value of {strange[0]}"
        return None
