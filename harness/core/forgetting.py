"""An engine's memory must not grow with the requests that have left it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

from ...oracles.impact import SILENT
from ...oracles.mismatch import Mismatch
from ...oracles.schedule import IN_A_ROW, Schedule
from ...oracles.transcript import Transcript
from .player import Player, Subject
from .stream import Stream
from .weighing import Scale, Weight

# One more entry in a list, for every other request, is twice this.
_LEAST_BYTES = 2
# A cache is taken to have no bound once it has grown through this many requests, for a cheap decoder and a costly one.
_MOST_REQUESTS = (4200, 1100)
# Lists of ids are often cut at 10,000. A costly decoder cannot be played so far, so its containers are overfilled.
_IDS_BYTES, _MOST_IDS = 512, 10_500
_MOST_BYTES = 1 << 30
_ROUND_REQUESTS = 256
# The heap also holds seamproof's own and kernels' caches. So only this much for each request counts there.
_HEAP_BYTES = (2048, 16_384)
# By profile, for a cheap decoder and a costly one: how many requests one engine serves in a row.
_IN_A_ROW = {"quick": (272, IN_A_ROW), "ci": (1104, 72), "release": (2048, 272)}


def wearing_out(subject: Subject, profile: str) -> Iterator[Schedule]:
    from ...sweeps.schedules import in_a_row

    for requests in sorted({IN_A_ROW, _IN_A_ROW[profile][subject.costly]}) if subject.scale else ():
        yield in_a_row(subject.domain, requests, voices=2 if subject.costly else requests)


class Forgetting:
    """A bounded cache grows too, until it is full. So an engine that has grown is given more requests until it stops.

    Once one has been seen not to stop, it is not given those again.
    """

    def __init__(self, player: Player) -> None:
        self._player, self._subject = player, player.subject
        self._unbounded = False

    def _kept_bytes(self, growth: Weight, requests: int) -> int:
        """For each request, or 0 if that is too little to count. Only the objects weigh the same in every run."""
        objects, heap = (each // max(1, requests) for each in growth)
        return objects if objects >= _LEAST_BYTES else heap * (heap >= _HEAP_BYTES[self._subject.costly])

    def _grows_on(self, stream: Stream, scale: Scale, schedule: Schedule) -> bool:
        """Its shortest requests cost least, so they are tried first."""
        costly, weight, served, most = self._subject.costly, scale.weigh(), 0, 1
        kinds = [[each for each in schedule.requests if each.span_frames <= 2], list(schedule.requests)]
        kinds = list(filter(None, kinds))
        while kinds and served < most:
            size = min(max(IN_A_ROW, served), _ROUND_REQUESTS) if costly else _ROUND_REQUESTS
            requests = islice(cycle(kinds[0]), size)
            more = tuple(replace(each, voice=1024 + served + n, joins_at=0) for n, each in enumerate(requests))
            again = replace(schedule, requests=more)
            played_out = self._player.play_on(stream, again, prefix=f"request-{served}-").played_out
            served, before, weight = served + size, weight, scale.weigh()
            each = self._kept_bytes(weight.since(before), size)
            if not played_out or each * served > _MOST_BYTES:
                break
            most = _MOST_IDS if each < _IDS_BYTES and not costly else _MOST_REQUESTS[costly]
            if not each:
                kinds, most = kinds[1:], served + 1
        return bool(kinds)

    def _leak(self, stream: Stream, scale: Scale, schedule: Schedule, request_bytes: int) -> Iterator[Mismatch]:
        def keeps(what: str, size: int) -> Mismatch:
            summary = f"the engine keeps {what}, and that does not level off"
            heading = schedule.heading(len(schedule.requests) - 1)
            return Mismatch(("state-left",), summary, heading, "memory", wrong_by=float(size), impact=SILENT)

        if self._subject.costly and request_bytes < _IDS_BYTES and scale.overfill():
            again = replace(schedule, requests=schedule.requests[: IN_A_ROW // 2])
            # A cache that evicts what it was filled with may well raise.
            played_out = self._player.play_on(stream, again, prefix="request-again-").played_out
            if (names := scale.outgrown()) and played_out:
                yield keeps(f"more in {', '.join(names)} as requests come and go", len(names))
        elif request_bytes and (self._unbounded or self._grows_on(stream, scale, schedule)):
            self._unbounded = True
            yield keeps(f"about {request_bytes:,} bytes for each request that has left", request_bytes)

    def play(self, schedule: Schedule) -> tuple[Transcript, list[Mismatch]]:
        """Weighs the engine when it is idle halfway through requests in a row, and at their end."""
        steps = schedule.steps() if schedule.slots == 1 and len(schedule.requests) >= IN_A_ROW else []
        idle = [(number, turn.request) for number, step in enumerate(steps) for turn in step.turns if turn.last]
        if len(idle) < 2 or not self._subject.scale:
            return self._player.play(schedule), []
        (halfway, request), weights = idle[len(idle) // 2 - 1], []
        with self._player.started(schedule.settings) as stream:
            scale = self._subject.scale(stream)

            def after_step(number: int) -> None:
                weights.extend([scale.weigh()] if number in (halfway, len(steps) - 1) else [])

            transcript = self._player.play_on(stream, schedule, after_step=after_step)
            if not (weights[1:] and transcript.played_out):
                return transcript, []
            # The driver keeps each chunk, and a copy.
            kept = sum(2 * each.audio.nbytes for own in transcript.chunks for each in own if each.step > halfway)
            growth = weights[1].since(weights[0]).since(Weight(0, kept))
            each = self._kept_bytes(growth, len(schedule.requests) - 1 - request)
            return transcript, list(self._leak(stream, scale, schedule, each))
