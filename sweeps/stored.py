"""Reading a stored case. Format 1 also has three older types, which are now schedules."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec

from ..oracles.cadence import Cadence, chunked
from ..oracles.pushes import Chunking, pushed
from ..oracles.schedule import MAX_FRAMES, MAX_SLOTS, Ending, Request, Schedule
from .deliveries import CLOSED, DEPLOY, PREFILL_TOKENS, PREFILLS, RESUMED, SEGMENTS, SENDER_LAG, TOKEN_LIMIT

Case = TypeVar("Case")


class _Speaker(msgspec.Struct):
    frames: int
    joins_at: int = 0
    finish_after: bool = False


class _SessionCase(msgspec.Struct):
    chunking: Chunking
    speakers: list[_Speaker]

    def schedule(self) -> Schedule:
        return self.chunking.schedule(*(pushed(s.frames, s.joins_at, after=s.finish_after) for s in self.speakers))


class _Feed(msgspec.Struct):
    chunk_frames: tuple[int, ...]
    reference_frames: int = 0
    first_step: int = 0
    aborted: bool = False


class _FeedCase(msgspec.Struct):
    cadence: Cadence
    feeds: list[_Feed]

    def schedule(self) -> Schedule:
        requests = (chunked(f.chunk_frames, f.reference_frames, f.first_step, aborted=f.aborted) for f in self.feeds)
        return self.cadence.schedule(*requests)


class _Talk(msgspec.Struct):
    segments: list[int]
    ending: str
    copies: Annotated[int, msgspec.Meta(le=MAX_SLOTS)] = 1
    start_step: int = 0
    prefill_steps: int = 1
    pauses: list[int] = []
    abort_after_steps: int | None = None
    reuses_id: bool = False
    options: list[tuple[str, Any]] = []
    parked: bool = False

    def requests(self, joins_at: int, *, by_frame: bool) -> Iterator[Request]:
        """One for each segment."""
        if 0 in self.segments or self.pauses or self.options:
            what = "steps with no audio" if self.pauses else "options" if self.options else "no frames"
            raise ValueError(f"the real engine cannot be given a request with {what}")
        left = MAX_FRAMES if self.abort_after_steps is None else max(1, self.abort_after_steps - self.prefill_steps)
        for number, frames in enumerate(self.segments, 1):
            aborted = self.abort_after_steps is not None and (frames >= left or number == len(self.segments))
            frames, left = min(frames, left), left - frames
            ending: Ending = "abort" if aborted else "with" if self.ending in ("with-last-row", "limit") else "after"
            yield Request((1,) * frames if by_frame else (frames,), joins_at=joins_at, ending=ending)
            if aborted:
                return


class _StreamCase(msgspec.Struct):
    """The front end makes every id unique, so a request that reused one only waits for the one before it."""

    talks: list[_Talk]
    deploy: str | None = None
    overrides: list[tuple[str, Any]] = []
    max_running: int | None = None
    lag_steps: int = 0

    def schedule(self) -> Schedule:
        talks, requests = [talk for talk in self.talks for _ in range(talk.copies)], list[Request]()
        segmented = any(talk.parked or talk.segments[1:] for talk in talks)
        if segmented and talks[1:]:
            raise ValueError("the real engine is given a request in segments only by itself")
        for talk in talks:
            after = requests[-1].joins_at + len(requests[-1].pieces) + 1 if talk.reuses_id and requests else 0
            # The sender catches up between pieces.
            requests += talk.requests(max(after, talk.start_step), by_frame=not self.lag_steps)
        settings = {
            DEPLOY: self.deploy,
            SENDER_LAG: self.lag_steps,
            TOKEN_LIMIT: int(any(talk.ending == "limit" for talk in talks)),
            PREFILL_TOKENS: any(talk.prefill_steps > 1 for talk in talks) and PREFILLS[1][0],
            SEGMENTS: segmented and (CLOSED if talks[0].parked else RESUMED),
        }
        overrides = ((name, int(value) if isinstance(value, bool) else value) for name, value in self.overrides)
        return Schedule(
            tuple(replace(request, voice=voice) for voice, request in enumerate(requests)),
            self.max_running or len(talks),
            settings=(*(each for each in settings.items() if each[1]), *overrides),
        )


_OLDER: Mapping[str, type[_SessionCase | _FeedCase | _StreamCase]] = {
    "speakers": _SessionCase,
    "feeds": _FeedCase,
    "talks": _StreamCase,
}


def read_case(document: object, case_type: type[Case]) -> Case:
    """Raises `ValueError` for a document that is no such case."""
    for key, older in _OLDER.items():
        if case_type is Schedule and isinstance(document, dict) and key in document:
            document = msgspec.to_builtins(msgspec.convert(document, older).schedule())
    return msgspec.convert(document, case_type)
