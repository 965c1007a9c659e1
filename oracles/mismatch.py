"""A difference between what the code under test did and what is right."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from .geometry import Interval
from .impact import UNMEASURED, Impact
from .spots import Spots

Kind = Literal[
    "shifted",
    "lost",
    "repeated",
    "padding",
    "foreign",
    "invalid-frame",
    "wrong-context",
    "wrong-value",
    "finish",
    "late",
    "state-left",
    "overwritten",
    "raised",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

Role = Literal["context", "frames", "padding", "invalid", "expected", "actual"]
Kinds = tuple[Kind, ...]


def in_order(kinds: Iterable[Kind]) -> tuple[Kind, ...]:
    """The one spelling of a set of kinds. A finding's id is made from it."""
    return tuple(sorted(set(kinds), key=KINDS.index))


@dataclass(frozen=True, slots=True)
class Band:
    """A stretch of a timeline, in the timeline's unit."""

    role: Role
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Timeline:
    unit: Literal["samples", "frames"]
    per_frame: int
    bands: tuple[Band, ...]


@dataclass(frozen=True, slots=True)
class Audio:
    """The tensors that a bitwise comparison read. `tensors` holds at least "expected" and "actual".

    Where those are one chunk, `before` and `after` are the right audio on each side of it, for hearing its seams.
    Several `channels` are interleaved, and `sample_rate` is that of all together.
    """

    sample_rate: int
    tensors: Mapping[str, Any]
    before: Any = None
    after: Any = None
    channels: int = 1


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One wrong answer.

    `observed` pins the wrong output down in a form that does not depend on the machine or on wording: baselines
    store a digest of it, so its format is part of theirs. `wrong_by` grows with the error, for one case and one set
    of kinds, so that two targets can be compared. So that a known fault hides no other, they are also compared by where
    they are wrong: by `spots` of real audio, and by the samples or frames that are `astray`, which are those missing,
    repeated or not owed. `impact` is for people, and decides nothing.
    """

    kinds: tuple[Kind, ...]
    summary: str
    detail: tuple[str, ...] = ()
    observed: object = None
    timeline: Timeline | None = None
    audio: Audio | None = field(default=None, compare=False)
    wrong_by: float | None = field(default=None, compare=False)
    impact: Impact = field(default=UNMEASURED, compare=False)
    spots: Spots | None = field(default=None, compare=False)
    astray: tuple[Interval, ...] = field(default=(), compare=False)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
