"""The target's own transfer adapter, with its threads idle and a connector that records."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

import torch

from ....oracles.stream_cases import Settings
from ...core.blame import Double
from ...errors import SeamproofError, describe
from ...loading.definitions import definition, home
from ...loading.requests import ConstantList
from ...loading.source import Source, double, member, require_signature
from .loops import Loop, loop_of
from .scheduler import handover, scheduler_class

_ADAPTER = "distributed.omni_connectors.transfer_adapter.chunk_transfer_adapter"

_PROMPT = (11, 12, 13)
_HIDDEN = torch.zeros(1, 1)
# The receiving half of older transfers marks a request here once it has gone. That is no state of the stream's.
_TOMBSTONES = "_cancelled_load_reqs"


class Request(Double):
    """The parts of a vLLM request that the sending side reads. Like vLLM's, it changes as the request goes on."""

    def is_finished(self) -> bool:
        return bool(type(self.status).is_finished(self.status))


def adapter_class(source: Source) -> Any:
    return definition(source, _ADAPTER, "OmniChunkTransferAdapter", "save_async", "load_async", "save_loop")


def _takes(save_async: Callable[..., object], source: Source) -> tuple[bool, Collection[str]]:
    """Whether it is told of a segment's end, and its options. Behind `*args` or `**kwargs`, its caller shows them."""
    parameters = inspect.signature(save_async).parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
        last, pause = (handover(source, finishes=finishes) for finishes in (True, False))
        return pause.ends_segment is not None, last.options | pause.options
    return len(parameters) > 3, parameters


class Transfers:
    """Makes transfers that call one producer. What differs between releases is learnt from the target."""

    def __init__(self, source: Source, module: str, function: str) -> None:
        self.real, self.producers = adapter_class(source), source.module(module)
        self.status = member(home(self.real), "RequestStatus")
        self.function = f"{self.producers.__name__}.{function}"
        member(self.producers, function)
        for name, arguments in (("save_async", 2), ("save_loop", 0)):
            require_signature(member(self.real, name), "self", *["argument"] * arguments)
        # An adapter that cannot be told of a segment's end, or of an abort, is not told.
        self.has_segments, self.save_options = _takes(self.real.save_async, source)
        self.flags_last_stop = self.has_segments and bool(handover(source, finishes=True).ends_segment)
        self.hears_aborts = self.has_segments or hasattr(self.real, "finish_requests")
        if self.hears_aborts:
            require_signature(member(self.real, "finish_requests"), "self", *["argument"] * 3)
        member(self.real, "create_connector")

        def idle(adapter: object) -> None:
            pass

        def connect(cls: type, model_config: Any) -> Any:
            return model_config.recording_connector

        replaced = {"recv_loop": idle, "save_loop": idle, "create_connector": classmethod(connect)}
        self.idle = type(self.real.__name__, (self.real,), replaced)
        self._source = source

    @functools.cached_property
    def scheduler(self) -> Any:
        """The target's scheduler class, as far as it takes a request's last update."""
        real, aborted = scheduler_class(self._source), self.status.FINISHED_ABORTED

        class Base:
            def add_request(self: Any, request: Request) -> None:
                """What vLLM does with a last update that finds its request parked."""
                self.finish_requests(request.request_id, aborted)

        return type(real.__name__, (real, Base), {})


class Sender:
    """One adapter, and what a scheduler does to it. `put` gets each key and payload, and `fail` each exception."""

    def __init__(
        self,
        transfers: Transfers,
        *,
        settings: Settings,
        stage: int,
        max_running: int,
        put: Callable[[str, Any], None],
        fail: Callable[[str, Exception], None],
    ) -> None:
        self._transfers, self._fail = transfers, fail
        self.now_seconds = 0.0

        def record(from_stage: str, to_stage: str, put_key: str, data: Any) -> tuple[bool, int, None]:
            put(put_key, data)
            return True, 1, None

        extra = {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}
        model = Double(
            recording_connector=Double(
                stage_id=stage, config=extra, put=double("put", record), reap_consumed=lambda: None
            ),
            custom_process_next_stage_input_func=transfers.function,
            stage_id=stage,
            worker_type="ar",
            async_chunk=True,
            max_num_seqs=max_running,
        )
        try:
            adapter = transfers.idle(Double(model_config=model, scheduler_config=Double(max_num_seqs=max_running)))
        except Exception as error:
            raise SeamproofError(f"the transfer adapter could not be set up: {describe(error)}") from None
        queue, serve = loop_of(adapter, transfers.real.save_loop, Loop("_pending_save_reqs", "_send_single_request"))
        self._adapter, self._queue = adapter, member(adapter, queue)
        require_signature(member(adapter, serve), "task")
        member(adapter, "stop_event")
        # The real loop then runs until its queue is empty, and never waits.
        adapter.stop_event = Double(is_set=lambda: not self._queue)
        produce = member(adapter, "custom_process_next_stage_input_func")
        adapter.custom_process_next_stage_input_func = self._watched(produce, lambda **call: call)
        setattr(adapter, serve, self._watched(member(adapter, serve), lambda task: task))
        if "time" in vars(transfers.producers):
            # Chunk sizes may follow the clock, and a case must give the same chunks every time.
            clock = dict.fromkeys(["monotonic", "perf_counter", "time"], lambda: self.now_seconds)
            vars(transfers.producers)["time"] = Double(**clock)

    def _watched(self, function: Callable[..., Any], arguments_of: Callable[..., Mapping[str, Any]]) -> Any:
        """The adapter swallows exceptions into its log, so they are noted on their way there."""

        @functools.wraps(function)
        def watched(*arguments: Any, **options: Any) -> Any:
            try:
                return function(*arguments, **options)
            except Exception as error:
                request = arguments_of(*arguments, **options).get("request")
                self._fail(getattr(request, "external_req_id", ""), error)
                raise

        return watched

    def intercept(self, producer: Callable[[Any], Any], settings: Callable[[Any], Any]) -> None:
        """Put what these two return in the place of the producer and of the connector's settings."""
        adapter = self._adapter
        adapter.custom_process_next_stage_input_func = producer(adapter.custom_process_next_stage_input_func)
        adapter.connector.config = settings(adapter.connector.config)

    def admit(self, engine_id: str, request_id: str, options: Settings, *, resumable: bool) -> Request:
        entries = {name: SimpleNamespace(list_data=[value]) for name, value in options.items()}
        everything: list[int] = list(_PROMPT)
        outputs: list[int] = []
        return Request(
            request_id=engine_id,
            external_req_id=request_id,
            resumable=resumable,
            status=self._transfers.status.RUNNING,
            prompt_token_ids=list(_PROMPT),
            _all_token_ids=everything,
            all_token_ids=ConstantList(everything),
            _output_token_ids=outputs,
            output_token_ids=ConstantList(outputs),
            num_computed_tokens=len(_PROMPT) - 1,
            num_output_placeholders=0,
            sampling_params=Double(stop_token_ids=[]),
            additional_information=Double(entries=entries) if entries else None,
        )

    def step(self, request: Request, output: Mapping[str, torch.Tensor], token: int, stop: str | None) -> None:
        """Hand one step's output over. `stop` is "segment", "stop" or "limit" if the step ends something."""
        status = self._transfers.status
        request.num_computed_tokens += 1
        request._all_token_ids.append(token)
        request._output_token_ids.append(token)
        request.status = status.RUNNING
        options: dict[str, object] = {"new_token_ids": [token]}
        if stop == "segment":
            request.status = status.WAITING
            request._output_token_ids.clear()
            options["segment_generation"] = generation = getattr(request, "_omni_segment_generation", 0)
            request._omni_segment_generation = generation + 1
        elif stop:
            request.status = status.FINISHED_STOPPED if stop == "stop" else status.FINISHED_LENGTH_CAPPED
            request.resumable = False
        ends_segment = stop == "segment" or (stop is not None and self._transfers.flags_last_stop)
        known = {name: value for name, value in options.items() if name in self._transfers.save_options}
        flag = [ends_segment] if self._transfers.has_segments else []
        self._adapter.save_async({"hidden": _HIDDEN, **output}, request, *flag, **known)

    def _finish(self, request: Request, status: object) -> None:
        if self._transfers.hears_aborts:
            self._adapter.finish_requests([request.request_id], status, {request.request_id: request})
        request.status = status

    def abort(self, request: Request) -> None:
        self._finish(request, self._transfers.status.FINISHED_ABORTED)

    def close(self, request: Request) -> None:
        """Tell the target's own scheduler that a request which waits for more input will get none."""
        request.status = self._transfers.status.WAITING_FOR_STREAMING_REQ
        scheduler = object.__new__(self._transfers.scheduler)
        scheduler.requests, scheduler.chunk_transfer_adapter = {request.request_id: request}, self._adapter
        scheduler.finish_requests = lambda request_ids, finished_status: self._finish(request, finished_status)
        try:
            scheduler.add_request(Double(request_id=request.request_id, resumable=False))
        except AttributeError as error:
            if error.obj is not scheduler:
                raise
            raise SeamproofError(f"seamproof does not give the scheduler its {error.name}; update seamproof") from None

    def send(self) -> None:
        """Let the sending thread catch up."""
        self._transfers.real.save_loop(self._adapter)

    def refusals(self) -> Mapping[str, str]:
        """The requests whose chunks the adapter gave up on, where it keeps such a list."""
        collect = getattr(self._adapter, "collect_failed_send_request_ids", dict)
        return dict(collect())

    def holders(self, ids: Collection[str]) -> list[str]:
        """The adapter's containers that still hold one of `ids`, including those that a producer added to it."""
        return sorted(
            name
            for name, value in vars(self._adapter).items()
            if name != _TOMBSTONES
            and isinstance(value, Mapping | set | list | deque)
            and any(isinstance(key, str) and key in ids for key in value)
        )
