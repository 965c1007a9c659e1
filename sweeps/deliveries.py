"""Schedules for a whole engine: one that tries a deployment out, and those that vary how frames are delivered."""

from collections.abc import Iterator

from ..oracles.schedule import Request, Schedule, Settings, Words

DEPLOY = "deploy"
SENDER_LAG, KEEPS_UP, TOKEN_LIMIT, PREFILL_TOKENS = "sender_lag", "decoder_keeps_up", "token_limit", "prefill_tokens"
# The settings that say how an engine is paced, and their values.
PACES = ((SENDER_LAG, (1, 2, 5)), (KEEPS_UP, (1,)), (TOKEN_LIMIT, (1,)))
PREFILLS = (PREFILL_TOKENS, (8,))
# Each request is a segment of a resumable one. Once that is parked, a later request resumes it, or its input is closed.
SEGMENTS, RESUMED, CLOSED = "segments", "resumed", "closed"


def crowd(chunk_frames: int, settings: Settings = ()) -> Schedule:
    """Requests at different places in their chunks share batches, one is aborted, and one takes its slot."""
    requests = (
        Request((chunk_frames + 1, chunk_frames, 3)),
        Request((chunk_frames + 1, 5), "runs", 1, ending="after", reference=Words(3, voice=8)),
        Request((chunk_frames + 2,), "edges", 2, ending="abort"),
        Request((2, 2), voice=3, joins_at=1),
        Request((1, 2), voice=4, joins_at=2),
    )
    return Schedule(requests, 4, settings=settings)


def throng(requests: int, chunk_frames: int, settings: Settings) -> Schedule:
    """All get past a whole chunk together, and the load falls as they end."""
    alike = (Request((chunk_frames + 5,), voice=n % 8) for n in range(requests))
    return Schedule(tuple(alike), requests, settings=settings)


def endings(chunk_frames: int, settings: Settings) -> Iterator[Schedule]:
    """Requests end just before, on and just after the end of a first chunk, and of a whole one behind it."""
    for ending in ("with", "after"):
        for lengths in ((1, 2, 3, 4), range(max(1, chunk_frames - 1), chunk_frames + 3)):
            requests = (Request((frames,), voice=voice, ending=ending) for voice, frames in enumerate(lengths))
            yield Schedule(tuple(requests), 4, settings=settings)


def segmented(ways: tuple[str, ...]) -> Iterator[Schedule]:
    """Segments follow each other, or a close comes with the sender behind. Each outlasts the text of a thinker."""
    requests = tuple(Request((frames,), voice=voice) for voice, frames in enumerate((5, 4, 6)))
    if RESUMED in ways:
        yield Schedule(requests, 1, settings=((SEGMENTS, RESUMED),))
    if CLOSED in ways:
        for pace in ((), ((SENDER_LAG, 5),)):
            yield Schedule(requests, 3, settings=((SEGMENTS, CLOSED), *pace))


def deliveries(chunk_frames: int) -> Iterator[Schedule]:
    for settings in ((), ((SENDER_LAG, 2),)):
        yield from endings(chunk_frames, settings)
    yield from (each for each in endings(chunk_frames, ((TOKEN_LIMIT, 1),)) if each.requests[0].ending == "with")
    for pace in ((SENDER_LAG, 5), (KEEPS_UP, 1)):
        yield crowd(chunk_frames, (pace,))
