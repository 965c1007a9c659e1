"""A vllm-omni model from frames to audio: its producer, both halves of the transfer adapter, and its stage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import torch

from ....oracles.stream_cases import Settings
from ...core.stream import Chunks, Misbehaviour, Piece, require_sample_rate
from ...loading.source import Source
from ...rigs.blame import Given, quietly
from ...rigs.stream_adapter import Adapters, Request, Sender
from ...rigs.stream_talker import TEXT_TOKEN
from .pipelines import Pipeline
from .receiver import Receiver

Talker = Callable[[Piece], Iterable[Mapping[str, torch.Tensor]]]
"""One request's talker: a piece → its output at each of the steps that say those frames."""


@dataclass(frozen=True, kw_only=True)
class Serving:
    """What is the same for every instance. `talker` makes one for each request."""

    source: Source
    pipeline: Pipeline
    adapters: Adapters
    talker: Callable[[], Talker]
    max_running: int
    sample_rate: int
    device: torch.device


@dataclass
class _Live:
    request: Request
    talker: Talker


class Served:
    """seamproof plays the talker, both schedulers and the model runner. In a `session`, every step ends a segment."""

    def __init__(self, serving: Serving, stage: Any, settings: Settings, *, session: bool) -> None:
        self._serving, self._stage, self._session = serving, stage, session
        self._live: dict[str, _Live] = {}
        self._serials, self._errors = count(), list[Exception]()
        talker, limit = serving.pipeline.talker, serving.max_running
        self._receiver = Receiver(serving.source, serving.adapters, talker + 1, limit)
        self._sender = Sender(
            serving.adapters,
            settings=settings,
            stage=talker,
            max_running=limit,
            put=self._receiver.put,
            fail=lambda request_id, error: self._errors.append(error),
        )

    def _admit(self, request_id: str) -> _Live:
        engine_id = f"engine-{request_id}-{next(self._serials)}"
        self._receiver.admit(engine_id, request_id, resumable=self._session)
        return _Live(self._sender.admit(engine_id, request_id, {}, resumable=self._session), self._serving.talker())

    def _decode(self, batch: Sequence[Given]) -> Iterable[tuple[str, torch.Tensor]]:
        """One call of the stage, as the runner makes it."""
        tokens = [request.prompt_token_ids for request in batch]
        ids = torch.tensor([token for each in tokens for token in each], device=self._serving.device)
        options: dict[str, object] = {"seq_token_counts": list(map(len, tokens))}
        if getattr(self._stage, "requires_request_ids", False):
            options["request_ids"] = [request.request_id for request in batch]
        information = [request.additional_information or {} for request in batch]
        output = self._stage(
            input_ids=ids, positions=torch.zeros_like(ids), runtime_additional_information=information, **options
        ).multimodal_outputs
        if len(output["model_outputs"]) != len(batch):
            raise Misbehaviour("lost", "outputs", f"{len(output['model_outputs'])} outputs for {len(batch)} requests")
        for rate in output["sr"]:
            require_sample_rate(rate, self._serving.sample_rate)
        # The runner moves each chunk to the CPU, which copies only what is on a GPU.
        chunks = (chunk.to("cpu") for chunk in output["model_outputs"])
        return zip((request.external_req_id for request in batch), chunks, strict=True)

    def step(self, pieces: list[Piece]) -> dict[str, Chunks]:
        talks, audio = [], dict[str, Chunks]()
        for piece in pieces:
            live = self._live[piece.request_id] = self._live.get(piece.request_id) or self._admit(piece.request_id)
            outputs = list(live.talker(piece))
            stops = ["segment" if self._session else None] * len(outputs)
            stops[-1] = "limit" if piece.last else stops[-1]
            talks.append([(live.request, output, stop) for output, stop in zip(outputs, stops, strict=True)])
        with quietly():
            for together in zip_longest(*talks):
                for request, output, stop in filter(None, together):
                    self._sender.step(request, output, TEXT_TOKEN, stop)
                self._sender.send()
                if self._errors:
                    raise self._errors[0]
                for ready in self._receiver.batches():
                    # A chunk with no tokens only says that the request has ended, and the stage is not run for it.
                    batch = [request for request in ready if request.prompt_token_ids]
                    for request_id, chunk in self._decode(batch) if batch else ():
                        audio.setdefault(request_id, Chunks()).append(chunk)
        for piece in pieces:
            if piece.last:
                self._release(piece.request_id)
        return audio

    def _release(self, request_id: str) -> None:
        engine_id = self._live.pop(request_id).request.request_id
        self._receiver.release(engine_id)
        if hasattr(self._stage, "on_requests_finished"):
            self._stage.on_requests_finished({engine_id})

    def abort(self, request_id: str) -> None:
        with quietly():
            self._sender.abort(self._live[request_id].request)
            self._sender.send()
        self._release(request_id)
