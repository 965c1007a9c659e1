"""Generators that serve one request each, as a stream. They take turns on one module, so shared state shows."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from .consumers import AsyncConsumer, Consumer, PlainConsumer, Stalled, thread_errors
from .stream import Misbehaviour, OneByOne, Piece

# Short of a run's own time limit, so that the error can say what was waited for.
PATIENCE_SECONDS = 30
# No ending or lead-in is this many times a request's own audio, with this many frames more.
_ENDLESS_FACTOR, _SPARE_FRAMES = 16, 64

Start = Callable[[torch.Tensor | None, Any], Any]
"""A request's reference and its chunks → its generator."""


def _samples(audio: object) -> int:
    return int(np.prod(getattr(audio, "shape", len(audio) if isinstance(audio, bytes | bytearray) else 1)))


class Generators:
    """With `at_yields` the requests of a step change places at every yield, and otherwise once."""

    def __init__(
        self,
        start: Start,
        frame_samples: int,
        *,
        is_async: bool,
        at_yields: bool = True,
        patience_seconds: float = PATIENCE_SECONDS,
    ) -> None:
        self._start, self._frame_samples, self._at_yields = start, frame_samples, at_yields
        self._stack = ExitStack()
        kind, errors = AsyncConsumer if is_async else PlainConsumer, self._stack.enter_context(thread_errors())
        self._consumer = partial(kind, errors=errors, parks=True, patience_seconds=patience_seconds)
        self._live: dict[str, Consumer] = {}
        self._room_samples: Counter[str] = Counter()

    def _yielded(self, name: str) -> Iterator[tuple[str, object]]:
        while (waiting := self._live[name].yielded) and (audio := waiting.popleft(),):
            self._room_samples[name] -= _samples(audio)
            yield name, audio
            if self._room_samples[name] < -_ENDLESS_FACTOR * _SPARE_FRAMES * self._frame_samples:
                raise Misbehaviour("wrong-value", "endless", "the generator goes on yielding, far past its frames")

    def _resumed(self, name: str) -> Iterator[tuple[str, object]]:
        self._live[name].resume()
        return self._yielded(name)

    def _turns(self, pieces: list[Piece], doomed: frozenset[str]) -> Iterator[tuple[str, object]]:
        for piece in pieces:
            if (name := piece.request_id) not in self._live:
                self._live[name] = self._consumer(partial(self._start, piece.reference))
            self._room_samples[name] += _ENDLESS_FACTOR * piece.codes.shape[-1] * self._frame_samples
            self._live[name].give(piece.codes, last=piece.last)
            yield from self._yielded(name)
            while self._live[name].parked and not self._at_yields:
                yield from self._resumed(name)
        # One that is about to be aborted stays at its yield, which is where a server would close it.
        while parked := [name for name, each in self._live.items() if each.parked and name not in doomed]:
            for name in parked:
                yield from self._resumed(name)
        for piece in pieces:
            if piece.last:
                yield from self._yielded(piece.request_id)
                del self._live[piece.request_id], self._room_samples[piece.request_id]

    def step(self, pieces: list[Piece]) -> OneByOne:
        return OneByOne(partial(self._turns, pieces))

    def abort(self, request_id: str) -> None:
        del self._room_samples[request_id]
        self._live.pop(request_id).close()

    def close(self) -> None:
        with self._stack:
            for name in list(self._live):
                with suppress(Exception):
                    self.abort(name)

    def admits(self, chunk: torch.Tensor, requests: int) -> int:
        """How many of `requests` can be begun together, before one has to wait for another to leave."""
        pieces = [Piece(f"request-{number}", chunk.clone()) for number in range(requests)]
        try:
            for _ in self._turns(pieces, frozenset()):
                pass
        except Stalled:
            return len(self._live) - 1
        except Exception:
            # The sweep will make a finding of it, or an error.
            pass
        return requests
