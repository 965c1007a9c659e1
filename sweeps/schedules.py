"""Which schedules a stream is played: fixed ones, generated ones, and the simpler neighbours of one that fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from hypothesis import strategies as st

from ..oracles.schedule import MAX_SLOTS, Content, Domain, Ending, Request, Schedule, Words
from .draws import pick, several, up_to
from .simplify import amounts

QUICK_FRAMES = 300

_CONTENTS: tuple[Content, ...] = ("random", "speech", "runs", "edges")
_ENDINGS: tuple[Ending, ...] = ("with", "after", "abort")
# Small pieces and large ones on both sides of any window or cache, and one that is longer than most of those.
_UNEVEN = (1, 2, 5, 25, 8, 1, 1, 13, 64, 3, 4, 1, 1, 1, 1, 1, 1, 7, 16, 130)


def _cut(frames: int, sizes: Sequence[int]) -> tuple[int, ...]:
    pieces = []
    for size in cycle(sizes):
        pieces.append(min(size, frames))
        if not (frames := frames - pieces[-1]):
            return tuple(pieces)
    raise ValueError("there must be a size to cut by")


def _long(frames: int) -> Schedule:
    """A short request joins beside one that is far along, and another takes the slot that the long one leaves."""
    pieces = _cut(frames, _UNEVEN)
    beside = Request((2, 3, 2), voice=1, joins_at=max(0, len(pieces) - 4))
    heir = Request((2, 3, 2), voice=2, joins_at=len(pieces))
    return Schedule((Request(pieces, "speech"), beside, heir), 2)


def _fixed(slots: int) -> Iterator[Schedule]:
    yield Schedule((Request((1,)),))
    yield Schedule((Request((3, 4)),))
    yield Schedule((Request((1,) * 7, ending="after"),))
    yield Schedule((Request((2, 5), end_marker=True),))
    yield Schedule((Request((4, 3), ending="after", end_marker=True),))
    yield Schedule((Request((1, 1, 5, 5, 5), "runs"),))
    yield Schedule((Request((1, 2, 2, 2), "edges"), Request((2, 1, 4), "edges", 1)), 2)
    # Different sizes in one step, a pause, and a request that leaves from the middle of the batch.
    mixed = (
        Request((4, 1, 2), joins_at=1),
        Request((1, 6), voice=1),
        Request((2, 0, 0, 3, 2), voice=2, ending="after"),
    )
    yield Schedule(mixed, 3)
    yield Schedule((Request((10, 10, 10, 2), "speech"), Request((6, 9, 0, 17), "speech", ending="after")), 2)
    yield Schedule(tuple(Request((1 + n % 2, 2 - n % 2), voice=n) for n in range(slots)), slots)
    for reuses_ids in (False, True):
        heirs = (Request((3, 4)), Request((2, 5), voice=1, ending="abort"), Request((1, 6), voice=2))
        yield Schedule(heirs, 1, reuses_ids)
    # One request more than there are slots, so that a slot which is never given back runs out.
    for ending in _ENDINGS:
        yield Schedule(tuple(Request((1,), voice=n % 2, ending=ending) for n in range(slots + 1)))


def _with_references() -> Iterator[Schedule]:
    short, long, other = Words(2, voice=8), Words(80, voice=8), Words(2, voice=9)
    yield Schedule((Request((3, 4), reference=short),))
    yield Schedule((Request((1, 6), reference=long),))
    # The same words in different voices, and in none, both together and one after the other.
    voices = tuple(Request((3, 4), reference=reference) for reference in (short, None, other, Words(9, voice=8)))
    yield from (Schedule(voices, 4), Schedule(voices), Schedule(voices, 1, reuses_ids=True))


def pinned_schedules(domain: Domain) -> list[Schedule]:
    """Baselines digest the wrong outputs on these, so they must never change."""
    references = _with_references() if domain.references else ()
    return list(dict.fromkeys(map(domain.fit, [*_fixed(domain.max_requests), *references, _long(QUICK_FRAMES)])))


def every_length(domain: Domain, longest: int) -> Iterator[Schedule]:
    """An engine gathers frames into chunks of a size of its own, and a request can end anywhere in one."""
    for first in range(1, min(longest, domain.max_frames) + 1, 8):
        for ending in _ENDINGS[:2]:
            lengths = range(first, min(first + 7, longest) + 1)
            requests = (Request(_cut(n, (1 + n // 3, 1)), voice=n % 8, ending=ending) for n in lengths)
            yield domain.fit(Schedule(tuple(requests), 8))


def remainders(domain: Domain, first_frames: int, chunk_frames: int) -> Iterator[Schedule]:
    """For an engine that gathers chunks of `chunk_frames`: every length of a last chunk, behind `first_frames`."""
    lengths = range(first_frames + 1, min(first_frames + chunk_frames, domain.max_frames) + 1)
    for at in range(0, len(lengths), 8):
        requests = (Request((first_frames, n - first_frames), ending=_ENDINGS[n % 2]) for n in lengths[at : at + 8])
        yield domain.fit(Schedule(tuple(requests), 8))


def short_endings(domain: Domain) -> Iterator[Schedule]:
    """A last piece, or a whole request, can be shorter than what an engine holds back for an overlap."""
    for ending in _ENDINGS[:2]:
        pieces = ((1,), (2,), (1, 1), (12, 1), (12, 2), (12, 1, 1))
        yield domain.fit(Schedule(tuple(Request(each, ending=ending) for each in pieces), 2))


def in_a_row(domain: Domain, requests: int, voices: int) -> Schedule:
    """Half of them are aborted, and one in eight gets as far as a first chunk of 25 frames."""
    turns: tuple[tuple[tuple[int, ...], Ending], ...] = (
        *(((1,), "with"), ((1,), "abort"), ((1, 1), "after"), ((2,), "abort")),
        *(((2,), "with"), ((1,), "abort"), ((1, 1, 1, 1, 2, 4, 8, 9), "abort"), ((1,), "with")),
    )
    made = (Request(turns[n % 8][0], voice=n % voices, ending=turns[n % 8][1]) for n in range(requests))
    return domain.fit(Schedule(tuple(made)))


def each_choice(domain: Domain) -> Iterator[Schedule]:
    """The fixed schedules again, with each other value of each setting."""
    for name, values in domain.choices:
        for value in values:
            yield from (domain.fit(replace(each, settings=((name, value),))) for each in _fixed(domain.max_requests))


def long_schedules(domain: Domain, frames: int, *, variations: bool) -> list[Schedule]:
    """`frames` is the longest request. The variations matter to a cache, whose faults depend on the piece sizes."""
    found = [_long(frames)] if frames > QUICK_FRAMES else []
    # A stage that gathers chunks of up to 25 frames has state to lose only if the abort comes after one.
    found.append(Schedule((Request((27,), ending="abort"), Request((3, 4), voice=1))))
    if variations:
        frames = min(frames, QUICK_FRAMES)
        found += [Schedule((Request((1,) * frames),)), Schedule((Request((frames,)), Request((3, 4), voice=1)))]
        pair = (Request(_cut(frames, (7,))), Request(_cut(frames, (25, 0, 4)), voice=1, joins_at=9, ending="abort"))
        found.append(Schedule((*pair, Request((3, 4), voice=2)), 2, reuses_ids=True))
    return list(map(domain.fit, found))


@st.composite
def schedules(draw: st.DrawFn, domain: Domain, *, max_frames: int, max_requests: int, voices: int) -> Schedule:
    """With few `voices`, each has one length and content, so that its one-shot decode serves many schedules."""

    def request() -> Request:
        voice = draw(st.integers(0, voices - 1))
        if voices < MAX_SLOTS:
            frames, content = 2 + 7 * voice % (max_frames - 1), _CONTENTS[voice % len(_CONTENTS)]
        else:
            frames, content = 1 + up_to(draw, 7, max_frames // 3, max_frames - 1), pick(draw, _CONTENTS)
        sizes = (1 + up_to(draw, 3, 9, 39), *several(draw, lambda: up_to(draw, 3, 9, 39), 4, at_least=0))
        ending = pick(draw, _ENDINGS)
        referred = domain.references and draw(st.booleans())
        return Request(
            _cut(frames, sizes),
            content,
            voice,
            joins_at=up_to(draw, 0, 3, 12),
            ending=ending,
            end_marker=domain.end_markers and ending != "abort" and draw(st.booleans()),
            reference=Words(1 + up_to(draw, 3, max_frames), voice=8 + up_to(draw, 2)) if referred else None,
        )

    requests = several(draw, request, max_requests)
    slots = min(len(requests), domain.max_requests)
    settings = tuple((name, pick(draw, values)) for name, values in domain.choices if draw(st.booleans()))
    return domain.fit(Schedule(requests, slots - up_to(draw, 0, slots - 1), draw(st.booleans()), settings))


def _simpler_requests(request: Request) -> Iterator[Request]:
    pieces, reference = request.pieces, request.reference
    yield from (request.first(sum(pieces) - by) for by in amounts(sum(pieces) - 1))
    yield replace(request, pieces=tuple(filter(None, pieces)))
    yield from (replace(request, pieces=(sum(pieces[:n]), *pieces[n:])) for n in amounts(len(pieces)))
    for index, size in enumerate(pieces[:4]):
        yield from (
            replace(request, pieces=(*pieces[:index], size - by, *pieces[index + 1 :])) for by in amounts(size - 1)
        )
    if reference:
        yield replace(request, reference=None)
        fewer = (replace(reference, frames=reference.frames - by) for by in amounts(reference.frames - 1))
        yield from (replace(request, reference=each) for each in fewer)
    yield from (replace(request, joins_at=request.joins_at - by) for by in amounts(request.joins_at))
    yield replace(request, end_marker=False)
    yield replace(request, ending="with")
    yield replace(request, content="random")


def simpler_schedules(schedule: Schedule) -> Iterator[Schedule]:
    """Each stays in any domain that `schedule` is in, but for a reference that becomes too short."""
    indices = range(len(schedule.requests))
    candidates = [
        schedule.only(*indices[:start], *indices[start + many :])
        for many in amounts(len(indices) - 1)
        for start in indices[::many]
        if many < len(indices)
    ]
    candidates += [replace(schedule, reuses_ids=False), replace(schedule, settings=()), schedule.only(*indices)]
    candidates += [replace(schedule, settings=(each,)) for each in schedule.settings]
    for index, request in enumerate(schedule.requests):
        candidates += (schedule.swapping(index, simpler) for simpler in _simpler_requests(request))
    return (candidate for candidate in candidates if candidate.size < schedule.size)
