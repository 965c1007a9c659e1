"""A vllm-omni model from frames to audio: its producer, both halves of the transfer adapter, and its stage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import torch

from ....oracles.stream_cases import Settings
from ...core.blame import Double, quietly
from ...core.stream import Chunks, Misbehaviour, Piece, require_sample_rate
from ...errors import SeamproofError
from ...loading.source import Source, member
from .pipelines import Pipeline
from .receiver import Receiver
from .runner import runner_of
from .sender import Request, Sender, Transfers
from .talker import Step, Talker
from .talking import Talking


@dataclass(frozen=True, kw_only=True)
class Serving:
    """What is the same for every instance. The stage takes at most `max_batch` requests in a call."""

    source: Source
    pipeline: Pipeline
    transfers: Transfers
    talker: Talker
    max_running: int
    max_batch: int
    sample_rate: int
    device: torch.device
    on_request: Callable[[torch.Tensor], Mapping[str, object]]


@dataclass
class _Live:
    request: Request
    talking: Talking


def _by_request(output: object, requests: int) -> list[Any]:
    """The runner deals a list out to the requests, and gives anything else to each of them."""
    if isinstance(output, list) and len(output) != requests:
        raise Misbehaviour("lost", "outputs", f"{len(output)} outputs for {requests} requests")
    return output if isinstance(output, list) else [output] * requests


class Served:
    """seamproof plays the talker, both schedulers and the model runner. A `session` is resumable."""

    def __init__(self, serving: Serving, stage: Any, settings: Settings, *, session: bool) -> None:
        self._serving, self._stage, self._session = serving, stage, session
        self._live: dict[str, _Live] = {}
        self._serials, self._errors = count(), list[Exception]()
        talker, limit = serving.pipeline.talker, serving.max_running
        self._receiver = Receiver(serving.source, serving.transfers, talker + 1, limit)
        self._sender = Sender(
            serving.transfers,
            settings=settings,
            stage=talker,
            max_running=limit,
            put=self._receiver.put,
            fail=lambda request_id, error: self._errors.append(error),
        )

    def _admit(self, piece: Piece) -> _Live:
        """The first stage gives a request an id of its own. The orchestrator gives later stages the outer one."""
        request_id = piece.request_id
        engine_id = f"engine-{request_id}-{next(self._serials)}"
        self._receiver.admit(request_id, resumable=self._session)
        request = self._sender.admit(engine_id, request_id, {}, resumable=self._session)
        if piece.reference is not None:
            vars(request).update(self._serving.on_request(piece.reference))
        return _Live(request, Talking(self._serving.talker, session=self._session))

    def _decode(self, batch: Sequence[Double]) -> Iterable[tuple[str, torch.Tensor]]:
        """One call of the stage, as the runner makes it."""
        tokens = [request.prompt_token_ids for request in batch]
        ids = torch.tensor([token for each in tokens for token in each], device=self._serving.device)
        runner = runner_of(self._serving.source)
        options = runner.keywords(list(map(Receiver.information, batch)), list(map(len, tokens)))
        if getattr(self._stage, runner.wants_ids, False):
            options[runner.ids] = [request.request_id for request in batch]
        output = self._stage(input_ids=ids, positions=torch.zeros_like(ids), **options)
        if not hasattr(output, "multimodal_outputs"):
            output = member(self._stage, "make_omni_output")(output, **options)
        outputs = member(output, "multimodal_outputs")
        if not outputs.keys() & {"model_outputs", "audio"}:
            raise SeamproofError("the stage's output has neither model_outputs nor audio; update seamproof if renamed")
        # The engine's output processor takes the audio under either name.
        chunks = _by_request(outputs.get("model_outputs", outputs.get("audio")), len(batch))
        for rate in _by_request(outputs["sr"], len(batch)) if "sr" in outputs else ():
            require_sample_rate(rate, self._serving.sample_rate)
        # The runner moves each chunk to the CPU, which copies only what is on a GPU.
        return [(request.external_req_id, chunk.to("cpu")) for request, chunk in zip(batch, chunks, strict=True)]

    def _talk(self, piece: Piece) -> list[tuple[Request, Step, str | None]]:
        live = self._live[piece.request_id] = self._live.get(piece.request_id) or self._admit(piece)
        steps = live.talking.steps(piece)
        stops = ["segment" if step.ends_segment else None for step in steps]
        if piece.last:
            stops[-1] = live.talking.ending.reason
        return [(live.request, step, stop) for step, stop in zip(steps, stops, strict=True)]

    def step(self, pieces: list[Piece]) -> dict[str, Chunks]:
        audio, most = dict[str, Chunks](), self._serving.max_batch
        with quietly():
            for turns in zip_longest(*map(self._talk, pieces)):
                together = list(filter(None, turns))
                beside_audio = any(step.has_audio for _, step, _ in together)
                for request, step, stop in together:
                    self._sender.step(request, (beside_audio and step.beside_audio) or step.output, step.token, stop)
                self._sender.send()
                if self._errors:
                    raise self._errors[0]
                for ready in self._receiver.batches():
                    # A chunk with no tokens only says that the request has ended, and the stage is not run for it.
                    waiting = [request for request in ready if request.prompt_token_ids]
                    for first in range(0, len(waiting), most):
                        for request_id, chunk in self._decode(waiting[first : first + most]):
                            audio.setdefault(request_id, Chunks()).append(chunk)
        for piece in pieces:
            if piece.last:
                self._release(piece.request_id)
        return audio

    def _release(self, request_id: str) -> None:
        del self._live[request_id]
        self._receiver.release(request_id)
        runner_of(self._serving.source).finish(self._stage, request_id)

    def abort(self, request_id: str) -> None:
        with quietly():
            self._sender.abort(self._live[request_id].request)
            self._sender.send()
        self._release(request_id)
