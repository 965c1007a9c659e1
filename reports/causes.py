"""Which findings share a cause. In doubt they stay apart, and each keeps its own id either way."""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import astuple

from .changes import Change
from .harm import gravity
from .model import NO_EVIDENCE, Place, finding_id

_LEFT_BEHIND = "state-left"
_MENDED = "the failing case and its neighbours pass with"


class Group(NamedTuple):
    """Findings, the most urgent first. With more than one, `place` is the line that they all have evidence against."""

    members: list[Change]
    place: Place | None = None


def urgency(change: Change) -> tuple[bool, bool, bool, tuple[int, float]]:
    """The highest is the one to read first."""
    return change.blocks, change.is_open, change.finding.shipped is not False, gravity(change.finding)


def _conditions(value: object, path: str = "") -> Iterator[str]:
    """The fields that a case sets. Shrinking has unset those that its fault does not need, such as an abort."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _conditions(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _conditions(item, path)
    elif value:
        yield path


def _clues(change: Change) -> Iterator[tuple[Hashable, Place]]:
    """Each place, with all that another finding must have in common for the two to share it.

    A line alone is not enough, since unrelated faults pass through the same shared code. Models with other chunk sizes
    lose other numbers of frames to one fault, so a symptom's numbers do not count. They do where a real decoder ran,
    since every case runs all of its lines.
    """
    found = change.owner.distinct_findings()
    result, finding = found[change.finding.id]
    symptom = finding.summary if result.dtype else re.sub(r"\d(?:, \d|[\d,.–])*|s\b", "", finding.summary)
    alike = change.status, change.blocks, tuple(finding.kinds), symptom, frozenset(_conditions(finding.case))
    places = list(finding.where)
    # Harm that comes from state left behind has its cause where the same check saw that state being left.
    if _LEFT_BEHIND in finding.kinds and (leak := found.get(finding_id(result.check, [_LEFT_BEHIND]))):
        places += leak[1].where
    yield from (((alike, astuple(place)), place) for place in places if place.reason != NO_EVIDENCE)
    # One fault can show in several ways. An edit of one line that mends each of them says that it is one.
    for place in (place for place in finding.where if _MENDED in place.reason):
        yield (change.status, change.blocks, result.check, astuple(place)), place


def by_cause(found: Iterable[Change]) -> list[Group]:
    """In the order of each group's first finding. The clue that most findings have is taken first.

    All of a group have one clue in common, so a finding with two causes never joins their findings together.
    """
    left = dict(enumerate(found))
    places: dict[Hashable, Place] = {}
    holders: dict[Hashable, set[int]] = {}
    for index, change in left.items():
        for clue, place in _clues(change):
            places[clue] = place
            holders.setdefault(clue, set()).add(index)
    groups: dict[int, Group] = {}
    while holders := {clue: rest for clue, own in holders.items() if len(rest := own & left.keys()) > 1}:
        clue = max(holders, key=lambda clue: len(holders[clue]))
        members = [left.pop(index) for index in sorted(holders[clue])]
        groups[min(holders[clue])] = Group(sorted(members, key=urgency, reverse=True), places[clue])
    groups |= {index: Group([change]) for index, change in left.items()}
    return [groups[index] for index in sorted(groups)]


def most_urgent_first(found: Iterable[Change]) -> list[Group]:
    return sorted(by_cause(found), key=lambda group: urgency(group.members[0]), reverse=True)
