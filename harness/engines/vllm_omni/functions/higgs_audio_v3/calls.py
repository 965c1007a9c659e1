"""How to call each Higgs Audio v3 entry point, and how to read what it returns."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from ......oracles.frames import Chunk
from ......oracles.mismatch import Kind
from ......oracles.tail import Step
from ......oracles.tail_cases import CODEBOOKS, Codes, Entry, Streaming, TailCase
from .....core.blame import Double
from .....errors import Unsupported
from .....loading.source import Source, member, require_signature
from ...pipelines import routes
from ..names import LEFT_FIELD, RIGHT_FIELD, require_fields

PIPELINE = "higgs_multimodal_qwen3"
PRODUCER = "model_executor.stage_input_processors.higgs_audio_v3"
FOLDER = "model_executor.models.higgs_audio_v3"

_FIELDS = LEFT_FIELD, RIGHT_FIELD, "finished"
_COUNTER = "higgs_v3_emitted_frames"
_BUFFER = "code_prompt_token_ids"


class Malformed(Exception):
    """The producer returned something that its consumer cannot read."""

    def __init__(self, kind: Kind, summary: str) -> None:
        super().__init__(summary)
        self.kind = kind


@dataclass
class Delivery:
    """What each request got, and the names under which the producer still holds a finished one."""

    steps: list[list[Step]]
    state_left: list[str] = field(default_factory=list)


def _field(payload: Any, *path: str) -> Any:
    """Payloads are dictionaries in some places and structs in others."""
    for name in path:
        payload = payload.get(name) if isinstance(payload, Mapping) else getattr(payload, name, None)
    return payload


def _frames(flat: Any) -> tuple[Codes, ...]:
    codes = flat.reshape(-1).tolist() if isinstance(flat, torch.Tensor) else flat
    if not isinstance(codes, list) or len(codes) % CODEBOOKS or not all(type(code) is int for code in codes):
        raise Malformed("wrong-value", f"the codes are not whole frames of {CODEBOOKS} integers")
    frames = len(codes) // CODEBOOKS
    return tuple(tuple(codes[index::frames]) for index in range(frames))


def _chunk(payload: Any) -> Chunk:
    codes = _field(payload, "codes", "audio")
    window = () if codes is None else _frames(codes)
    left, right, finished = (int(_field(payload, "meta", name) or 0) for name in _FIELDS)
    if min(left, right) < 0 or left + right > len(window):
        raise Malformed("wrong-context", f"contexts of {left} and {right} frames in a window of {len(window)}")
    end = len(window) - right
    return Chunk(window[:left], window[left:end], window[end:], bool(finished))


def _output(rows: Sequence[Codes]) -> dict[str, Any]:
    return {"codes": {"audio": torch.tensor(rows)}} if rows else {}


def _one_each(results: Any, requests: int) -> Sequence[Any]:
    if not isinstance(results, list | tuple):
        raise Malformed("wrong-value", f"returned a {type(results).__name__}, not a list")
    if len(results) != requests:
        raise Malformed("lost" if len(results) < requests else "repeated", f"{len(results)} results for {requests}")
    return results


def _request(voice: int, finished: bool) -> Double:
    return Double(request_id=f"engine-{voice}", external_req_id=f"request-{voice}", is_finished=lambda: finished)


def _manager(settings: Streaming) -> Double:
    extra = {
        "codec_chunk_frames": settings.chunk_frames,
        "codec_left_context_frames": settings.left_frames,
        "codec_right_holdback_frames": settings.holdback_frames,
        "initial_codec_chunk_frames": settings.initial_frames,
    }
    return Double(connector=Double(config={"extra": extra}), **{_BUFFER: defaultdict(list)})


def _schedule(rows: Sequence[Codes], settings: Streaming, rows_per_step: int) -> Iterator[tuple[Any, int, bool]]:
    """Each step's output, the rows so far, and whether it ends the request."""
    with_last_row = settings.finish == "with-last-row" and bool(rows)
    for start in range(0, len(rows), rows_per_step):
        stop = min(start + rows_per_step, len(rows))
        if settings.idle_steps:
            yield ({} if start % 2 else None), start, False
        yield _output(rows[start:stop]), stop, with_last_row and stop == len(rows)
    if not with_last_row:
        yield None, len(rows), True


class Producer:
    """The entry points that the target has. `__all__` lists only two, so they are found by attribute."""

    def __init__(self, source: Source) -> None:
        source.require_any("Higgs Audio v3", PRODUCER, FOLDER)
        place, streaming = PRODUCER, "talker2code2wav_async_chunk"
        if (route := routes(source).get(PIPELINE)) and route.producer:
            place, _, streaming = route.producer.removeprefix(f"{source.package}.").rpartition(".")
        module = source.module(place)
        require_fields(source, *_FIELDS)
        self._prompt = member(module, "talker2code2wav")
        self._chunk = member(module, streaming)
        self._token_only = getattr(module, "talker2code2wav_token_only", None)
        self._full_payload: Any = getattr(module, "talker2code2wav_full_payload", None)
        self._batch: Any = getattr(module, f"{streaming}_batch", None)
        arity = [(self._prompt, 2), (self._token_only, 2), (self._full_payload, 3), (self._chunk, 4), (self._batch, 4)]
        for function, arguments in arity:
            if function:
                require_signature(function, *["argument"] * arguments)
        self.entries: list[Entry] = ["prompt", "chunk"]
        self.entries += ["full-payload", "full-payload-flat"] if self._full_payload else []
        self.entries += ["chunk-batch"] if self._batch else []
        # Code without the batch entry point is only ever given one row a step.
        self.max_rows_per_step = 12 if self._batch and not self._reads_one_row() else 1

    def _reads_one_row(self) -> bool:
        """Such a producer takes a step's last row for the new one, and its talker makes no more than that."""
        manager, rows = _manager(Streaming()), [(code,) * CODEBOOKS for code in (1, 2, 3)]
        # Whatever it raises here, the cases will show.
        with suppress(Exception):
            self._chunk(manager, _output(rows), _request(0, False), False)
            return list(map(tuple, getattr(manager, _BUFFER)["request-0"])) == rows[-1:]
        return False

    def deliver(self, case: TailCase) -> Delivery:
        if case.entry not in self.entries or (case.streaming and case.streaming.rows_per_step > self.max_rows_per_step):
            raise Unsupported(f"this target has no entry point for this {case.entry} case")
        all_rows = [speech.rows for speech in case.speeches]
        if case.streaming:
            return self._stream(all_rows, case.streaming, batched=case.entry == "chunk-batch")
        if case.entry == "prompt":
            chunks = self._prompts(all_rows)
        else:
            chunks = [
                self._whole(rows, voice, flat=case.entry != "full-payload") for voice, rows in enumerate(all_rows)
            ]
        return Delivery([[Step(len(rows), True, (chunk,))] for rows, chunk in zip(all_rows, chunks, strict=True)])

    def _prompts(self, all_rows: Sequence[Sequence[Codes]]) -> list[Chunk]:
        """Both prompt builders. They take the same input and must agree, so they share their cases."""

        def ids_from(build: Callable[..., Any]) -> list[Any]:
            outputs = [Double(finished=True, outputs=[Double(multimodal_output=_output(rows))]) for rows in all_rows]
            if len(outputs) > 1:
                # A request that is still running gets no prompt yet.
                outputs.insert(1, Double(finished=False, outputs=outputs[0].outputs))
            return [_field(prompt, "prompt_token_ids") for prompt in _one_each(build(outputs, None), len(all_rows))]

        ids = ids_from(self._prompt)
        chunks = [Chunk(new=_frames(each), finished=True) for each in ids]
        if self._token_only:
            wanted = [each if rows else [0] for each, rows in zip(ids, all_rows, strict=True)]
            if ids_from(self._token_only) != wanted:
                raise Malformed("wrong-value", "talker2code2wav_token_only and talker2code2wav disagree")
        return chunks

    def _whole(self, rows: Sequence[Codes], voice: int, *, flat: bool) -> Chunk:
        output = {"codes.audio": torch.tensor(rows)} if flat and rows else _output(rows)
        return _chunk(self._full_payload(_manager(Streaming()), output, _request(voice, True)))

    def _stream(self, all_rows: Sequence[Sequence[Codes]], settings: Streaming, *, batched: bool) -> Delivery:
        manager = _manager(settings)
        schedules = [list(_schedule(rows, settings, settings.rows_per_step)) for rows in all_rows]
        delivery = Delivery([[] for _ in all_rows])
        for tick in range(max(map(len, schedules))):
            live = {voice: schedule[tick] for voice, schedule in enumerate(schedules) if tick < len(schedule)}
            calls = [(output, _request(voice, final), final) for voice, (output, _, final) in live.items()]
            if batched:
                results = _one_each(self._batch(manager, *map(list, zip(*calls, strict=True))), len(calls))
            else:
                results = [self._chunk(manager, *call) for call in calls]
            for (voice, (_, rows_seen, final)), result in zip(live.items(), results, strict=True):
                payloads = () if result is None else result if isinstance(result, tuple | list) else (result,)
                if payloads is result and settings.rows_per_step == 1:
                    raise Malformed(
                        "wrong-value", "a step of one row gave a sequence, where one payload or None is due"
                    )
                counters = vars(manager).get(_COUNTER)
                counter = counters.get(f"request-{voice}") if isinstance(counters, Mapping) else None
                delivery.steps[voice].append(Step(rows_seen, final, tuple(map(_chunk, payloads)), counter))
        # The row buffer is the engine's, and the engine empties it.
        names = {f"{kind}-{voice}" for kind in ("request", "engine") for voice in range(len(all_rows))}
        delivery.state_left = [
            name
            for name, value in vars(manager).items()
            if name != _BUFFER and isinstance(value, Mapping | set) and names & set(value)
        ]
        return delivery
