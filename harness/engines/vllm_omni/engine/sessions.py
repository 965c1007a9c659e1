"""The clients that go on giving input: of a duplex session, and of a request that comes in segments."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import torch

from ....core.reading import read_audio
from ....core.stream import require_sample_rate
from ....core.truth import Codec
from .internals import named
from .model import Duplex
from .prompter import Script

# A talker that has said this many frames beyond its script is not going to deliver the rest.
_SPARE_FRAMES = 64


class Session:
    """A duplex talker says a frame for each that it hears, and never stops. The engine may add silence of its own.

    So the client listens for as long as its script lasts, and then closes the session.
    """

    def __init__(self, duplex: Duplex, codec: Codec, script: Script) -> None:
        self._duplex, self._codec, self._script = duplex, codec, script
        self._unheard, self._sent = len(script.frames) * codec.hop_samples, 0
        self._handle: Any = None

    def owns(self, request_id: str) -> bool:
        belongs = named("vllm_omni.engine.duplex.contracts:duplex_resource_request_belongs_to_session")
        return self._handle is not None and belongs(request_id, self._handle.session_id)

    def _audio(self, event: Any) -> Iterator[torch.Tensor]:
        if isinstance(event, named("vllm_omni.engine.duplex.events:ErrorEvent")):
            raise RuntimeError(event.message)
        if isinstance(event, named("vllm_omni.engine.duplex.events:AudioDelta")) and self._unheard:
            require_sample_rate(event.sample_rate_hz, self._codec.sample_rate)
            audio = read_audio(event.audio)[: self._unheard]
            self._unheard -= len(audio)
            yield audio

    async def listen(self, engine: Any, chunks: list[torch.Tensor]) -> None:
        self._handle = await engine.open_session({**self._duplex.settings, "output_audio_format": "pcm16"})
        async for event in self._handle.events():
            chunks += self._audio(event)
            if not self._unheard and self._script.ending != "abort":
                await self.close()

    async def speak(self, said: int, *, stalled: bool) -> None:
        """One frame at a time. Past its script, only when the engine has `stalled` with audio still to come."""
        if self._handle is None or self._handle.closed:
            return
        if said > len(self._script.frames) + _SPARE_FRAMES:
            await self.close()
        elif self._sent <= said and (said < len(self._script.frames) or stalled):
            self._sent = said + 1
            await self._handle.append_audio(**self._duplex.heard)

    async def close(self) -> None:
        if self._handle is not None:
            await self._handle.close()


class Segments:
    """The input of one resumable request, which is parked between segments. It goes by the name of the first."""

    def __init__(self, name: str) -> None:
        self.name, self.latest, self.closed = name, name, False
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    def owns(self, request_id: str) -> bool:
        return request_id.startswith(self.name)

    def add(self, inputs: Mapping[str, Any], sampling: Any) -> None:
        self._queue.put_nowait(named("vllm.engine.protocol:StreamingInput")(dict(inputs), sampling))

    def close(self) -> None:
        self._queue.put_nowait(None)

    async def inputs(self) -> AsyncIterator[Any]:
        while (segment := await self._queue.get()) is not None:
            yield segment
