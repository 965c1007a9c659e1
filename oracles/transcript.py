"""What a stream did with a schedule, as it happened and with no verdict."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import torch

from .envelope import as_floats
from .impact import FAILS, UNMEASURED, in_samples
from .mismatch import Kind, Mismatch
from .schedule import Schedule


class Chunk(NamedTuple):
    """Flat audio on the CPU, copied when step `step` returned it."""

    step: int
    audio: torch.Tensor


class Incident(NamedTuple):
    """Something other than audio for a live request: an exception, a stray or unreadable output, a changed buffer.

    `label` names the sort of incident in a way that no wording or machine changes. `samples` is how much audio it
    concerns, where that is known.
    """

    kind: Kind
    request: int
    label: str
    text: str
    samples: int = 0


@dataclass(frozen=True)
class Transcript:
    """`chunks` holds each request's audio. The requests of `ended` reached their finish before the run stopped."""

    schedule: Schedule
    chunks: list[list[Chunk]]
    ended: set[int] = field(default_factory=set)
    incidents: list[Incident] = field(default_factory=list)

    @property
    def played_out(self) -> bool:
        """Whether every request that is not aborted reached its finish. An exception stops a run short of that."""
        requests = enumerate(self.schedule.requests)
        return all(number in self.ended or request.ending == "abort" for number, request in requests)

    def audio(self, request: int) -> torch.Tensor:
        chunks = [chunk.audio for chunk in self.chunks[request]]
        if len({audio.dtype for audio in chunks}) > 1:
            chunks = [torch.from_numpy(as_floats(audio)) for audio in chunks]
        return torch.cat(chunks) if chunks else torch.zeros(0)

    def mismatches(self, sample_rate: int) -> list[Mismatch]:
        """The incidents, which are wrong whatever a request is owed."""
        found = []
        for kind, request, label, text, samples in self.incidents:
            impact = FAILS if kind == "raised" else in_samples(sample_rate, wrong=samples) if samples else UNMEASURED
            found.append(Mismatch((kind,), text, self.schedule.heading(request), label, impact=impact))
        return found

    def chunk_ends(self, request: int) -> list[int]:
        """Every one but the last is a seam."""
        return list(accumulate(len(chunk.audio) for chunk in self.chunks[request]))
