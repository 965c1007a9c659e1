"""One of sglang-omni's streaming vocoders as a stream. Its own serving loop runs, on messages put in its inbox."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from traceback import extract_tb
from typing import Any, get_args, get_type_hints

import numpy as np
import torch

from ...core.blame import quietly, setting_up
from ...core.stream import Chunks, Misbehaviour, Piece, require_sample_rate
from ...errors import SeamproofError, describe
from ...loading.source import Source, member
from .talking import Rows, Talker, TalkerRequest


class Messages:
    """The target's own message and request types, and `loop`, the base class that serves them."""

    def __init__(self, source: Source) -> None:
        self.incoming = member(source.module("scheduling.message"), "IncomingMessage")
        self.item = member(source.module("pipeline.stage.stream_queue"), "StreamItem")
        self.loop = member(source.module("scheduling.streaming_simple_scheduler"), "StreamingSimpleScheduler")
        self.payload = member(source.module("proto.request"), "StagePayload")
        self.request = member(source.module("proto.request"), "OmniRequest")
        with setting_up("the target's message types do not load"):
            kinds = get_args(get_type_hints(self.incoming)["type"])
        if kinds and (unknown := {"new_request", "stream_chunk", "stream_done"} - set(kinds)):
            raise SeamproofError(
                f"the target has no message of type {min(unknown)}; update seamproof if it was renamed"
            )


@contextmanager
def _in_our_words() -> Iterator[None]:
    """A name that this folder's own code looks up, or passes, and the target does not know, is no fault of its."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        if Path(extract_tb(error.__traceback__)[-1].filename).is_relative_to(Path(__file__).parent):
            raise SeamproofError(f"seamproof cannot call the target: {describe(error)}; update seamproof") from None
        raise


@dataclass
class _Request:
    asked: TalkerRequest
    talker: Talker
    frames: torch.Tensor
    rows: int = 0
    chunks: int = 0


class Vocoder:
    """Each request has a talker of its own, which streams to `scheduler`. Its result follows the stream's end.

    Channels are interleaved, and `sample_rate` counts the samples of them all.
    """

    def __init__(
        self,
        scheduler: Any,
        messages: Messages,
        *,
        options: Mapping[str, Any],
        talker: Callable[[TalkerRequest], Talker],
        rows: Rows,
        sample_rate: int,
    ) -> None:
        self._scheduler, self._messages, self._sample_rate = scheduler, messages, sample_rate
        self._options, self._talker, self._rows = options, talker, rows
        self._requests: dict[str, _Request] = {}
        waiting = member(scheduler, "next_message")

        def next_message() -> Any:
            """The loop ends where it would wait. A vocoder's own start and stop would also drop its streams."""
            if scheduler.inbox.empty() and not scheduler.pending_messages:
                return messages.loop.stop(scheduler)
            return waiting()

        for name in ("inbox", "outbox", "pending_messages", "abort"):
            member(scheduler, name)
        scheduler.next_message = next_message

    def _request(self, piece: Piece) -> _Request:
        name, kinds = piece.request_id, self._messages
        if name not in self._requests:
            payload = kinds.payload(name, kinds.request(inputs=None, params={"stream": True}), {})
            asked = TalkerRequest(name, payload, self._options)
            with setting_up("the target's talker cannot be given a request"):
                self._requests[name] = _Request(asked, self._talker(asked), piece.codes.T[:0].cpu())
        return self._requests[name]

    def _incoming(self, piece: Piece) -> list[Any]:
        name, kinds, request = piece.request_id, self._messages, self._request(piece)
        request.frames = torch.cat([request.frames, piece.codes.T.cpu()])
        rows, sent = self._rows(request.frames, piece.last), []
        for row in rows[request.rows :]:
            request.talker.push(row.clone())
        request.rows = len(rows)
        if piece.last:
            request.talker.finish()
        while not request.asked.outbox.empty():
            out = request.asked.outbox.get()
            item = kinds.item(chunk_id=request.chunks, data=out.data, from_stage="talker", metadata=out.metadata)
            sent.append(kinds.incoming(name, "stream_chunk", item))
            request.chunks += 1
        if piece.last:
            payload = kinds.payload(name, request.asked.payload.request, request.talker.result(rows))
            sent += [kinds.incoming(name, "stream_done"), kinds.incoming(name, "new_request", payload)]
            del self._requests[name]
        return sent

    def _samples(self, data: Mapping[str, Any]) -> Any:
        samples = np.frombuffer(data["audio_waveform"], data["audio_waveform_dtype"])
        channels = np.atleast_2d(samples.reshape(data["audio_waveform_shape"]))
        require_sample_rate(data["sample_rate"] * len(channels), self._sample_rate)
        return channels.T

    @_in_our_words()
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
                audio.setdefault(message.request_id, Chunks()).append(self._samples(message.data))
        if sorted(results) != sorted(piece.request_id for piece in pieces if piece.last):
            raise Misbehaviour("finish", "results", "a request did not get exactly one result when it finished")
        return audio

    def abort(self, request_id: str) -> None:
        self._requests.pop(request_id, None)
        self._scheduler.abort(request_id)
