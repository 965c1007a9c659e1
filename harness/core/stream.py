"""The one thing under test, and how it is driven through a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from ...oracles.bits import bits
from ...oracles.mismatch import Kind, count
from ...oracles.schedule import Request, Schedule, Step, Turn
from ...oracles.transcript import Chunk, Incident, Transcript
from ..errors import SeamproofError, scrub
from .blame import raised
from .reading import Unreadable, read_audio

Own = TypeVar("Own")
Read = Callable[[object], torch.Tensor]


@dataclass(frozen=True)
class Piece:
    """A request's next frames. A step has at most one piece for each request.

    `codes` is `[codebooks, frames]`, and is empty only when `last`. `reference` holds the codes of a voice to decode
    behind; it can come on a request's first piece, and is None on the others.
    """

    request_id: str
    codes: torch.Tensor
    last: bool = False
    reference: torch.Tensor | None = None


class Stream(Protocol):
    """An engine that has seen no request. `abort` is called only if a schedule aborts."""

    def step(self, pieces: list[Piece]) -> "Mapping[str, Any] | OneByOne":
        """The new audio of each request that has any. A request's last piece brings all that it is still owed."""

    def abort(self, request_id: str) -> None: ...


class RequestCodes(NamedTuple):
    """A request's frames, or with `as_rows` a talker's rows. `marker` is the frame that ends them, and is not audio."""

    codes: torch.Tensor
    reference: torch.Tensor | None = None
    marker: torch.Tensor | None = None
    as_rows: bool = False


class Foreseeing(ABC):
    """A stream with a talker of its own, which is told all that a request will say before its first piece."""

    @abstractmethod
    def foresee(self, request_id: str, request: Request, said: RequestCodes) -> None: ...


class Chunks(list[Any]):
    """A request's audio, where one step made several chunks. Joining them would hide the seams between them."""


class OneByOne(NamedTuple):
    """A step that runs as its chunks are taken, so each is copied before the engine goes on.

    `chunks` is given the requests that the next step will abort, and gives each chunk with its request's id.
    """

    chunks: Callable[[frozenset[str]], Iterable[tuple[str, object]]]


class Misbehaviour(Exception):
    """A stream raises this for a fault that it can see and that its audio does not show."""

    def __init__(self, kind: Kind, label: str, text: str) -> None:
        super().__init__(text)
        self.kind, self.label = kind, label


def playable(read: Callable[[Schedule], Own], schedule: Schedule) -> Own:
    """The settings that `read` finds in a schedule, which may be a saved one that a user has changed."""
    try:
        return read(schedule)
    except ValueError as error:
        raise SeamproofError(f"this check cannot be given the case: {error}") from None


def require_sample_rate(reported: Any, right: int) -> None:
    if int(reported) != right:
        raise Misbehaviour("wrong-value", "rate", f"the audio is said to be at {int(reported):,} Hz, not {right:,}")


def _piece(turn: Turn, said: RequestCodes, request: Request, device: torch.device) -> Piece:
    """Copies, since an engine may keep or change what it is given. A piece has its frames' share of a talker's rows."""
    given, frames = said.codes.shape[-1], sum(request.pieces)
    start, stop = (place * given // frames if said.as_rows else place for place in (turn.start, turn.stop))
    parts = [said.codes[..., start:stop], *([said.marker] if turn.last and said.marker is not None else [])]
    reference = said.reference.to(device, copy=True) if said.reference is not None and not turn.start else None
    return Piece(turn.name, torch.cat(parts, dim=-1).to(device), turn.last, reference)


class _Driver:
    def __init__(
        self, stream: Stream, schedule: Schedule, said: Sequence[RequestCodes], device: torch.device, read: Read
    ) -> None:
        self._stream, self._said, self._device, self._read = stream, said, device, read
        self.transcript = Transcript(schedule, [[] for _ in schedule.requests])
        self._live: dict[str, int] = {}
        self._gone: dict[str, int] = {}
        self._begun: set[str] = set()
        self._returned: list[tuple[int, object, torch.Tensor]] = []

    def _leave(self, turn: Turn) -> None:
        self._gone[turn.name] = self._live.pop(turn.name)
        self._begun.discard(turn.name)

    def _stray(self, name: object, samples: int, fallback: int) -> Incident:
        size = count(samples, "sample")
        if not isinstance(name, str) or name not in self._gone:
            text = scrub(f"{size} came for {name!r}, which is no request's id")
            return Incident("foreign", fallback, "unknown", text, samples)
        how = "finished" if self._gone[name] in self.transcript.ended else "been aborted"
        text = f"{size} came in a later step, when the request had {how}"
        return Incident("finish", self._gone[name], "late", text, samples)

    def _outputs(self, pieces: list[Piece], doomed: frozenset[str]) -> Iterable[tuple[str, object]]:
        outputs = self._stream.step(pieces) if pieces else {}
        if isinstance(outputs, OneByOne):
            return outputs.chunks(doomed)
        if not isinstance(outputs, Mapping):
            raise Unreadable(f"step must return a dict of audio by request id, not {type(outputs).__name__}")
        return ((name, each) for name, own in outputs.items() for each in (own if isinstance(own, Chunks) else [own]))

    def play(self, number: int, step: Step, doomed: frozenset[str]) -> None:
        for turn in step.aborts:
            if turn.name in self._begun:
                self._stream.abort(turn.name)
            self._leave(turn)
        requests = self.transcript.schedule.requests
        for turn in step.turns:
            if isinstance(self._stream, Foreseeing) and turn.name not in self._live:
                self._stream.foresee(turn.name, requests[turn.request], self._said[turn.request])
        self._live |= {turn.name: turn.request for turn in step.turns}
        pieces = [_piece(turn, self._said[turn.request], requests[turn.request], self._device) for turn in step.turns]
        # A talker that packs several frames into a row has none to give in some steps.
        pieces = [piece for piece in pieces if piece.codes.shape[-1] or piece.last or piece.reference is not None]
        self._begun.update(piece.request_id for piece in pieces)
        for name, value in self._outputs(pieces, doomed):
            if not len(audio := self._read(value)):
                continue
            if name in self._live:
                self.transcript.chunks[self._live[name]].append(Chunk(number, audio))
                self._returned.append((self._live[name], value, audio))
            else:
                self.transcript.incidents.append(self._stray(name, len(audio), step.turns[0].request))
        for turn in step.turns:
            if turn.last:
                self.transcript.ended.add(turn.request)
                self._leave(turn)

    def overwritten(self) -> Iterator[Incident]:
        for request, value, copy in self._returned:
            if not torch.equal(bits(self._read(value)), bits(copy)):
                text = f"a chunk of {count(len(copy), 'sample')} was changed after it had been returned"
                yield Incident("overwritten", request, "overwritten", text, len(copy))
                return


def drive(
    stream: Stream,
    schedule: Schedule,
    said: Sequence[RequestCodes],
    *,
    device: torch.device | None = None,
    last_step: int | None = None,
    alive: Callable[[str], None] = lambda note: None,
    before_step: Callable[[], None] = lambda: None,
    after_step: Callable[[int], None] = lambda number: None,
    read: Read = read_audio,
    prefix: str = "request-",
) -> Transcript:
    """Play the schedule, or its steps up to `last_step`. An exception ends the run. Unreadable output is an error."""
    driver = _Driver(stream, schedule, said, device or torch.device("cpu"), read)
    incidents, steps = driver.transcript.incidents, schedule.steps(prefix)
    for number, step in enumerate(steps[: None if last_step is None else last_step + 1]):
        request = (step.turns or step.aborts)[0].request
        doomed = frozenset(turn.name for then in steps[number + 1 : number + 2] for turn in then.aborts)
        before_step()
        try:
            driver.play(number, step, doomed)
        except Misbehaviour as fault:
            incidents.append(Incident(fault.kind, request, fault.label, scrub(f"in step {number}: {fault}")))
            break
        except Exception as error:
            incidents.append(
                Incident("raised", request, type(error).__name__, f"step {number} {raised(error, ()).summary}")
            )
            break
        alive("")
        after_step(number)
    incidents += driver.overwritten()
    return driver.transcript
