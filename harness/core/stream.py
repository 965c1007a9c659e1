"""The one thing under test, and how it is driven through a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from ...oracles.bits import bits
from ...oracles.mismatch import Kind, count
from ...oracles.schedule import Request, Schedule, Step, Turn
from ...oracles.transcript import Chunk, Incident, Transcript
from ..errors import SeamproofError, scrub
from .blame import raised

Own = TypeVar("Own")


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

    def step(self, pieces: list[Piece]) -> Mapping[str, Any]:
        """The new audio of each request that has any. A request's last piece brings all that it is still owed."""

    def abort(self, request_id: str) -> None: ...


class Said(NamedTuple):
    """A request's codes. `marker` is the frame that ends them, which is not audio."""

    codes: torch.Tensor
    reference: torch.Tensor | None = None
    marker: torch.Tensor | None = None


class Foreseeing(ABC):
    """A stream with a talker of its own, which is told all that a request will say before its first piece."""

    @abstractmethod
    def foresee(self, request_id: str, request: Request, said: Said) -> None: ...


class Chunks(list[Any]):
    """A request's audio, where one step made several chunks. Joining them would hide the seams between them."""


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


def read_audio(value: object) -> torch.Tensor:
    """A flat copy on the CPU."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fi":
        value = torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.dtype == torch.int16):
        what = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        raise Misbehaviour("wrong-value", "type", f"audio must be a float or 16-bit tensor or array, not {what}")
    return value.detach().to("cpu", copy=True).reshape(-1)


def _piece(turn: Turn, said: Said, device: torch.device) -> Piece:
    """Copies, since an engine may keep or change what it is given."""
    frames = [said.codes[:, turn.start : turn.stop], *([said.marker] if turn.last and said.marker is not None else [])]
    reference = said.reference.to(device, copy=True) if said.reference is not None and not turn.start else None
    return Piece(turn.name, torch.cat(frames, dim=1).to(device), turn.last, reference)


class _Driver:
    def __init__(self, stream: Stream, schedule: Schedule, said: Sequence[Said], device: torch.device) -> None:
        self._stream, self._said, self._device = stream, said, device
        self.transcript = Transcript(schedule, [[] for _ in schedule.requests])
        self._live: dict[str, int] = {}
        self._gone: dict[str, int] = {}
        self._returned: list[tuple[int, object, torch.Tensor]] = []

    def _leave(self, turn: Turn) -> None:
        self._gone[turn.name] = self._live.pop(turn.name)

    def _stray(self, name: object, samples: int, fallback: int) -> Incident:
        size = count(samples, "sample")
        if not isinstance(name, str) or name not in self._gone:
            text = scrub(f"{size} came for {name!r}, which is no request's id")
            return Incident("foreign", fallback, "unknown", text, samples)
        how = "finished" if self._gone[name] in self.transcript.ended else "been aborted"
        text = f"{size} came in a later step, when the request had {how}"
        return Incident("finish", self._gone[name], "late", text, samples)

    def play(self, number: int, step: Step) -> None:
        for turn in step.aborts:
            self._stream.abort(turn.name)
            self._leave(turn)
        if not step.turns:
            return
        for turn in step.turns if isinstance(self._stream, Foreseeing) else ():
            if turn.name not in self._live:
                request = self.transcript.schedule.requests[turn.request]
                self._stream.foresee(turn.name, request, self._said[turn.request])
        self._live |= {turn.name: turn.request for turn in step.turns}
        outputs = self._stream.step([_piece(turn, self._said[turn.request], self._device) for turn in step.turns])
        if not isinstance(outputs, Mapping):
            text = f"step must return a dict of audio by request id, not {type(outputs).__name__}"
            raise Misbehaviour("wrong-value", "type", text)
        chunks = ((name, each) for name, own in outputs.items() for each in (own if isinstance(own, Chunks) else [own]))
        for name, value in chunks:
            if not len(audio := read_audio(value)):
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
            if not torch.equal(bits(read_audio(value)), bits(copy)):
                text = f"a chunk of {count(len(copy), 'sample')} was changed after it had been returned"
                yield Incident("overwritten", request, "overwritten", text, len(copy))
                return


def drive(
    stream: Stream,
    schedule: Schedule,
    said: Sequence[Said],
    *,
    device: torch.device | None = None,
    last_step: int | None = None,
    alive: Callable[[str], None] = lambda note: None,
    before_step: Callable[[], None] = lambda: None,
) -> Transcript:
    """Play the schedule, or its steps up to `last_step`. An exception or an unreadable output ends the run."""
    driver = _Driver(stream, schedule, said, device or torch.device("cpu"))
    incidents = driver.transcript.incidents
    for number, step in enumerate(schedule.steps()[: None if last_step is None else last_step + 1]):
        request = (step.turns or step.aborts)[0].request
        before_step()
        try:
            driver.play(number, step)
        except Misbehaviour as fault:
            incidents.append(Incident(fault.kind, request, fault.label, scrub(f"in step {number}: {fault}")))
            break
        except Exception as error:
            incidents.append(
                Incident("raised", request, type(error).__name__, f"step {number} {raised(error, ()).summary}")
            )
            break
        alive("")
    incidents += driver.overwritten()
    return driver.transcript
