"""One of sglang-omni's streaming vocoders as a stream. Its own serving loop runs, on messages put in its inbox."""

from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from ...core.stream import Chunks, Misbehaviour, Piece, require_sample_rate
from ...loading.source import Source, member
from ...rigs.blame import quietly


class Messages:
    """The target's own message and request types, and `loop`, the base class that serves them."""

    def __init__(self, source: Source) -> None:
        self.incoming = member(source.module("scheduling.message"), "IncomingMessage")
        self.item = member(source.module("pipeline.stage.stream_queue"), "StreamItem")
        self.loop = member(source.module("scheduling.streaming_simple_scheduler"), "StreamingSimpleScheduler")
        requests = source.module("proto.request")
        self.payload, self.request = member(requests, "StagePayload"), member(requests, "OmniRequest")


class Vocoder:
    """A talker streams each frame as it makes it, with `metadata`. Its result follows the stream's end.

    `result` gives that result's data from all of the request's frames, `[frames, codebooks]`.
    """

    def __init__(
        self,
        scheduler: Any,
        messages: Messages,
        *,
        metadata: Mapping[str, object],
        result: Callable[[torch.Tensor], Any],
        sample_rate: int,
    ) -> None:
        self._scheduler, self._messages, self._sample_rate = scheduler, messages, sample_rate
        self._metadata, self._result = metadata, result
        self._frames: dict[str, list[torch.Tensor]] = {}
        waiting = member(scheduler, "next_message")

        def next_message() -> Any:
            """The loop ends where it would wait. A vocoder's own start and stop would also drop its streams."""
            if scheduler.inbox.empty() and not scheduler.pending_messages:
                return messages.loop.stop(scheduler)
            return waiting()

        for name in ("inbox", "outbox", "pending_messages", "abort"):
            member(scheduler, name)
        scheduler.next_message = next_message

    def _incoming(self, piece: Piece) -> list[Any]:
        name, kinds, said = piece.request_id, self._messages, self._frames.setdefault(piece.request_id, [])
        sent = []
        for frame in piece.codes.T.cpu().split(1) if piece.codes.numel() else ():
            item = kinds.item(chunk_id=len(said), data=frame.clone(), from_stage="lm", metadata=dict(self._metadata))
            sent.append(kinds.incoming(name, "stream_chunk", item))
            said.append(frame)
        if piece.last:
            asked = kinds.request(inputs=None, params={"stream": True})
            payload = kinds.payload(name, asked, self._result(torch.cat(self._frames.pop(name))))
            sent += [kinds.incoming(name, "stream_done"), kinds.incoming(name, "new_request", payload)]
        return sent

    def step(self, pieces: list[Piece]) -> dict[str, Chunks]:
        scheduler = self._scheduler
        for together in zip_longest(*map(self._incoming, pieces)):
            for message in filter(None, together):
                scheduler.inbox.put(message)
        with quietly():
            self._messages.loop.start(scheduler)
        audio: dict[str, Chunks] = {}
        results = []
        while not scheduler.outbox.empty():
            message = scheduler.outbox.get()
            if message.type == "error":
                raise message.data
            if message.type == "result":
                results.append(message.request_id)
            elif message.request_id in results:
                raise Misbehaviour("finish", "late", "audio came after the request's result")
            else:
                require_sample_rate(message.data["sample_rate"], self._sample_rate)
                samples = np.frombuffer(message.data["audio_waveform"], message.data["audio_waveform_dtype"])
                audio.setdefault(message.request_id, Chunks()).append(samples)
        if sorted(results) != sorted(piece.request_id for piece in pieces if piece.last):
            raise Misbehaviour("finish", "results", "a request did not get exactly one result when it finished")
        return audio

    def abort(self, request_id: str) -> None:
        self._frames.pop(request_id, None)
        self._scheduler.abort(request_id)
