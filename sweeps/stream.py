"""Request schedules for the `stream` checks. Nothing here knows a model: a `StreamDomain` says what is possible."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product

from hypothesis import strategies as st

from ..oracles.stream_cases import MAX_REQUESTS, Pairs, Settings, StreamCase, StreamDomain, Talk, Value

_LONGEST_FRAMES = 130
_CROWD_FRAMES = 60


def sizes_in(settings: Settings) -> list[int]:
    """The settings that could be a number of frames, whatever they are called."""
    values = [each for value in settings.values() for each in (value if isinstance(value, tuple) else (value,))]
    return sorted({value for value in values if type(value) is int and 0 < value <= 100}) or [25]


# Hypothesis validates a strategy at its first draw, which costs more than the draw.
@lru_cache(maxsize=512)
def _lengths(chunk_sizes: tuple[int, ...], least: int, most: int) -> st.SearchStrategy[int]:
    """Short, long, and next to the places where a chunk could end."""
    sizes = st.sampled_from(chunk_sizes)
    edges = st.builds(
        lambda size, times, first, nudge: min(most, max(least, size * times + first + nudge)),
        sizes,
        st.integers(1, 2),
        st.just(0) | sizes,
        st.sampled_from((0, 0, 1, -1)),
    )
    return st.integers(least, 12) | edges | st.integers(least, most)


@cache
def _one_in(odds: int) -> st.SearchStrategy[bool]:
    return st.sampled_from([False] * (odds - 1) + [True])


@st.composite
def _choices(draw: st.DrawFn, options: Mapping[str, tuple[Value, ...]]) -> Pairs:
    return tuple((name, draw(st.sampled_from(values))) for name, values in options.items() if draw(st.booleans()))


@st.composite
def _talks(draw: st.DrawFn, domain: StreamDomain, settings: Settings, *, most_frames: int, may_reuse: bool) -> Talk:
    def rarely(odds: int = 4) -> bool:
        return draw(_one_in(odds))

    ending = draw(st.sampled_from(list(domain.endings)))
    parts = draw(st.integers(2, 3)) if domain.segments and rarely() else 1
    lengths = _lengths(tuple(sizes_in(settings)), domain.endings[ending], most_frames // parts)
    segments = tuple(draw(lengths) for _ in range(parts))
    rows = st.integers(0, max(segments))
    return Talk(
        segments,
        ending,
        start_step=draw(st.integers(0, 40)) if rarely() else 0,
        prefill_steps=draw(st.integers(2, 3)) if domain.prefills and rarely() else 1,
        pauses=tuple(sorted(draw(st.lists(rows, max_size=4)))) if domain.pauses and rarely(3) else (),
        abort_after_steps=draw(st.integers(1, sum(segments) + 8)) if rarely() else None,
        reuses_id=may_reuse and rarely(2),
        options=draw(_choices(domain.request_options)) if domain.request_options and rarely(2) else (),
        # With more segments, a second run under fresh ids could not tell a lost one from state that was left.
        parked=domain.segments and parts <= 2 and rarely(),
    )


@st.composite
def _crowds(draw: st.DrawFn, domain: StreamDomain, deploy: str | None, settings: Settings) -> list[Talk]:
    """Enough requests to fill the scheduler, or any other number, that stay until its load has built up."""
    others = draw(st.lists(_talks(domain, settings, most_frames=_CROWD_FRAMES, may_reuse=True), max_size=2))
    room = MAX_REQUESTS - len(others)
    copies = draw(st.integers(2, room)) if draw(_one_in(3)) else min(room, domain.max_running[deploy] + 1)
    frames = draw(st.sampled_from(range(_CROWD_FRAMES // 3, _CROWD_FRAMES)))
    return [Talk((frames,), draw(st.sampled_from(list(domain.endings))), copies), *others]


@st.composite
def stream_cases(draw: st.DrawFn, domain: StreamDomain) -> StreamCase:
    """A few requests that join and leave, or now and then a crowd."""
    deploy = draw(st.sampled_from(list(domain.deploys)))
    crowded = draw(_one_in(10))
    overrides = draw(_choices(domain.options)) if draw(_one_in(4 if crowded else 2)) else ()
    settings = {**domain.deploys[deploy], **dict(overrides)}
    if crowded:
        talks = draw(_crowds(domain, deploy, settings))
    else:
        talks = [
            draw(_talks(domain, settings, most_frames=_LONGEST_FRAMES, may_reuse=index > 0))
            for index in range(draw(st.sampled_from((1, 1, 2, 2, 3, 5))))
        ]
    return StreamCase(
        tuple(talks),
        deploy,
        overrides,
        max_running=draw(st.sampled_from((None, None, None, MAX_REQUESTS, *(() if crowded else (1, 2, 3, 8))))),
        lag_steps=draw(st.sampled_from((0, 0, 0, 1, 2, 5, 40))),
        step_ms=draw(st.sampled_from((20, 2, 70, 300))),
    )


def pinned_cases(domain: StreamDomain) -> Iterator[StreamCase]:
    """Each thing that a schedule can do, one at a time, at fixed sizes. Baselines digest what these give."""
    first = next(iter(domain.deploys))
    for deploy, (ending, least) in product(domain.deploys, domain.endings.items()):
        lengths = {least, 2, 57, *(size + step for size in sizes_in(domain.deploys[deploy]) for step in (0, 1))}
        for frames in sorted(lengths) if deploy == first else (57,):
            yield StreamCase((Talk((frames,), ending),), deploy)
    for ending in domain.endings:
        talk, short = Talk((33,), ending), Talk((9,), ending)
        for lag in (2, 5, 40):
            yield StreamCase((talk,), first, lag_steps=lag)
        for max_running in (None, 3):
            yield StreamCase((talk, replace(short, start_step=3), short), first, max_running=max_running)
        yield StreamCase((replace(talk, abort_after_steps=31),), first)
        for steps, heir in ((3, talk), (31, talk), (31, short)):
            yield StreamCase((replace(talk, abort_after_steps=steps), replace(heir, reuses_id=True)), first)
        yield StreamCase((short, replace(short, reuses_id=True)), first, lag_steps=2)
        if domain.pauses:
            yield StreamCase((replace(talk, pauses=(0, 4, 4, 25)), short), first, max_running=2)
        if domain.segments:
            for segments in ((9, 33, 2), (2, 2), (4, 7)):
                yield StreamCase((replace(talk, segments=segments),), first)
    talk, short = (Talk((frames,), next(iter(domain.endings))) for frames in (33, 12))
    full_houses = {
        (tuple(sizes_in(settings)), min(MAX_REQUESTS, domain.max_running[deploy])): deploy
        for deploy, settings in reversed(list(domain.deploys.items()))
    }
    for (_, copies), deploy in full_houses.items():
        yield StreamCase((replace(talk, copies=copies),), deploy)
    for name, values in domain.options.items():
        for value in values[:3]:
            chosen = ((name, value),)
            yield StreamCase((talk,), first, chosen)
            yield StreamCase((short,), first, chosen, lag_steps=40)
        heirs = (replace(short, abort_after_steps=10), replace(short, segments=(1,), reuses_id=True))
        yield StreamCase(heirs, first, ((name, values[0]),))
    for name, values in domain.request_options.items():
        yield StreamCase((replace(talk, options=((name, values[-1]),)),), first)


def parked_cases(domain: StreamDomain) -> Iterator[StreamCase]:
    """Requests that are closed while they wait for more input, with the sender level or behind."""
    first = next(iter(domain.deploys))
    for ending in domain.endings if domain.segments else ():
        for segments, lag in product(((1,), (2,), (33,), (2, 2)), (0, 2, 3, 40)):
            yield StreamCase((Talk(segments, ending, parked=True),), first, lag_steps=lag)


def long_cases(domain: StreamDomain, *, thorough: bool) -> Iterator[StreamCase]:
    """The longest request that a deploy file allows; if `thorough`, one for each ending and each set of chunk sizes."""
    longest_first = sorted(domain.longest.items(), key=lambda item: -item[1])
    cases: dict[object, StreamCase] = {}
    for (deploy, ending), frames in longest_first if thorough else longest_first[:1]:
        cases.setdefault((ending, *sizes_in(domain.deploys[deploy])), StreamCase((Talk((frames,), ending),), deploy))
    return iter(cases.values())
