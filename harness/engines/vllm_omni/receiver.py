"""The receiving half of the target's transfer adapter, behind the target's own serialiser."""

from collections.abc import Iterator
from typing import Any

from ...core.blame import Double, setting_up
from ...core.lookups import Noted, require_read
from ...core.stream import Misbehaviour
from ...loading.definitions import definition, home
from ...loading.source import Source, double, member, name_in
from .loops import Loop, loop_of
from .sender import Transfers

_SERIALISATION = "distributed.omni_connectors.utils.serialization"
_READY, _TRIAL = "_finished_load_reqs", "trial"


def _serialiser(source: Source) -> Any:
    cls = definition(source, _SERIALISATION, "OmniSerde", "serialize", "deserialize")
    return getattr(home(cls), "OmniSerializer", None) or cls()


class Receiver:
    """`put` is the connector's other end. Each request is a stage's own, which the adapter fills in."""

    def __init__(self, source: Source, transfers: Transfers, stage: int, max_running: int) -> None:
        self._transfers, self._wire = transfers, _serialiser(source)
        self._mailbox: dict[str, bytes] = {}
        self._requests: dict[str, Double] = {}
        self._errors: list[Exception] = []
        connector = Double(stage_id=stage, config={}, get=double("get", self._get), reap_consumed=lambda: None)
        model = Noted(recording_connector=connector, stage_id=stage, worker_type="generation", async_chunk=True)
        with setting_up("the transfer adapter could not be set up"):
            adapter = transfers.idle(Double(model_config=model, scheduler_config=Double(max_num_seqs=max_running)))
        require_read(model, "worker_type", "the transfer adapter")
        _, serve = loop_of(adapter, transfers.real.recv_loop, Loop("_pending_load_reqs", "_poll_single_request"))
        self._adapter, poll = adapter, member(adapter, serve)
        for name in ("load_async", "cleanup_receiver"):
            member(adapter, name)

        def watched(entry: Any) -> Any:
            """The adapter swallows exceptions into its log, so they are noted on their way there."""
            try:
                return poll(entry)
            except Exception as error:
                self._errors.append(error)
                raise

        setattr(adapter, serve, watched)
        self._ready = _READY if hasattr(adapter, _READY) else self._try_ready(stage)

    def _try_ready(self, stage: int) -> str:
        """The one set that a request joins when a chunk of it has come."""

        def holders() -> set[str]:
            return {name for name, each in vars(self._adapter).items() if isinstance(each, set) and _TRIAL in each}

        self.admit(_TRIAL, resumable=False)
        before = holders()
        self.put(f"{_TRIAL}_{stage - 1}_0", {"codes": {"audio": [1]}, "meta": {}})
        self._receive()
        joined = holders() - before
        self.release(_TRIAL)
        return joined.pop() if len(joined) == 1 else name_in(self._adapter, _READY)

    def put(self, key: str, payload: Any) -> None:
        self._mailbox[key] = self._wire.serialize(payload)

    def _get(self, from_stage: str, to_stage: str, key: str, metadata: object = None) -> tuple[Any, int] | None:
        data = self._mailbox.pop(key, None)
        return None if data is None else (self._wire.deserialize(data), len(data))

    def admit(self, request_id: str, *, resumable: bool) -> None:
        self._requests[request_id] = request = Double(
            request_id=request_id,
            external_req_id=request_id,
            resumable=resumable,
            prompt_token_ids=[],
            additional_information=None,
        )
        self._adapter.load_async(request)

    def _receive(self) -> None:
        """The real loop makes one pass over its requests, and never waits."""
        passes = iter([False])
        self._adapter.stop_event = Double(is_set=lambda: next(passes, True))
        self._transfers.real.recv_loop(self._adapter)

    def batches(self) -> Iterator[list[Double]]:
        """The requests whose next chunk has come, again and again until nothing is left in the connector."""
        adapter = self._adapter
        while waiting := len(self._mailbox):
            self._receive()
            if self._errors:
                raise self._errors[0]
            if len(self._mailbox) == waiting:
                raise Misbehaviour("lost", "key", f"no receiver looks for the payload {next(iter(self._mailbox))}")
            if ready := [request for name, request in self._requests.items() if name in getattr(adapter, self._ready)]:
                yield ready
            for request in ready:
                getattr(adapter, self._ready).discard(request.request_id)
                adapter.load_async(request)

    @staticmethod
    def information(request: Double) -> dict[str, Any]:
        """The metadata that the adapter has left on a request, under any name. It is the first thing left there."""
        return next((each for each in vars(request).values() if isinstance(each, dict)), {})

    def release(self, request_id: str) -> None:
        del self._requests[request_id]
        self._adapter.cleanup_receiver(request_id)
        for key in [key for key in self._mailbox if key.startswith(f"{request_id}_")]:
            del self._mailbox[key]
        # The receiving thread never sleeps for long, so it drops this request before another can take its id.
        self._receive()
