"""Reading a stored case. Format 1 also has two older types, which are now schedules."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from .cadence import Cadence, chunked
from .pushes import Chunking, pushed
from .schedule import Schedule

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


_OLDER: Mapping[str, type[_SessionCase | _FeedCase]] = {"speakers": _SessionCase, "feeds": _FeedCase}


def read_case(document: object, case_type: type[Case]) -> Case:
    """Raises `ValueError` for a document that is no such case."""
    for key, older in _OLDER.items():
        if case_type is Schedule and isinstance(document, dict) and key in document:
            document = msgspec.to_builtins(msgspec.convert(document, older).schedule())
    return msgspec.convert(document, case_type)
