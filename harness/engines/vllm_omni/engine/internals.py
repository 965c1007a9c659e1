"""Every internal name of vLLM and vllm-omni that stepping needs. One that is gone is an error that names it."""

import importlib
import os
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ....errors import SeamproofError

_CORE = "vllm_omni.engine.stage_engine_core_proc:StageEngineCoreProc"
_STEP = object()
_TORCHS_OWN = ("_parameters", "_buffers", "_modules")

# With this the engine turns a request away, as one that its settings do not serve.
CLIENT_ERROR = "OmniClientError"

# Imported once, before any engine is forked.
PRELOADED = (
    "vllm.model_executor.layers.quantization.online.base",
    "vllm.model_executor.models.qwen3",
    "vllm_omni.entrypoints.async_omni",
    "vllm_omni.engine.stage_engine_core_proc",
    "vllm_omni.core.sched",
    "vllm_omni.worker_v2.omni_ar_model_runner",
    "vllm_omni.worker_v2.omni_generation_model_runner",
)


def _gone(name: str) -> SeamproofError:
    return SeamproofError(f"the engine has no {name}, which seamproof needs to run it; restore it, or update seamproof")


def attribute(owner: object, path: str) -> Any:
    for name in path.split("."):
        if not hasattr(owner, name):
            raise _gone(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
        owner = getattr(owner, name)
    return owner


def named(name: str) -> Any:
    """`name` is "module:attribute"."""
    module, _, path = name.partition(":")
    try:
        return attribute(importlib.import_module(module), path)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            raise _gone(module) from None
        raise


def swap(name: str, new: object) -> None:
    """For the rest of the process, also in the engine's modules that have imported it by name."""
    old, short = named(name), name.rpartition(":")[2]
    for module in [module for each, module in sys.modules.items() if each.startswith("vllm")]:
        if vars(module).get(short) is old:
            setattr(module, short, new)


@contextmanager
def swapped(owner: object, name: str, new: object) -> Iterator[None]:
    old = attribute(owner, name)
    setattr(owner, name, new)
    try:
        yield
    finally:
        setattr(owner, name, old)


class _ThreadAsProcess(threading.Thread):
    """As much of a process as the engine's launcher uses. Its `sentinel` becomes readable when it ends."""

    def __init__(self, *, failures: list[BaseException], **options: Any) -> None:
        super().__init__(**options, daemon=True)
        self.sentinel, self._alive = os.pipe()
        self._failures, self.pid = failures, None
        self.exitcode: int | None = None

    def run(self) -> None:
        try:
            super().run()
        except BaseException as error:
            self._failures.append(error)
        self.exitcode = 1
        os.close(self._alive)

    def terminate(self) -> None:
        pass


class Stage:
    """One stage's core. It takes in requests and aborts as they come, and runs a step only when it is asked to."""

    def __init__(self, core: Any, failures: list[BaseException]) -> None:
        self.thread, self.core, self._failures = threading.current_thread(), core, failures
        self._inbox, self._scheduler = attribute(core, "input_queue"), attribute(core, "scheduler")
        self._has_work, self._step = attribute(core, "has_work"), attribute(core, "_process_engine_step")
        self._take = attribute(core, "_handle_client_request")
        self.number: int = attribute(core, "vllm_config.model_config.stage_id")
        self.busy = self.executed = False
        # How many requests each step has run together.
        self.batches: list[int] = []
        schedule = attribute(self._scheduler, "schedule")

        def counting(*arguments: object, **options: object) -> Any:
            batch = schedule(*arguments, **options)
            self.batches += filter(None, [len(attribute(batch, "num_scheduled_tokens"))])
            return batch

        self._scheduler.schedule = counting

    def serve(self) -> None:
        while True:
            message = self._inbox.get()
            try:
                if message is _STEP:
                    self.executed = bool(self._has_work() and self._step())
                else:
                    self._take(*message)
            except BaseException as error:
                # The real core ends here. Its shutdown would tear down what the other stages share.
                self._failures.append(error)
            self.busy = self.busy and message is not _STEP

    @property
    def _adapter(self) -> Any | None:
        """The scheduler's transfer, if it has one."""
        return getattr(self._scheduler, "chunk_transfer_adapter", None)

    @property
    def _runner(self) -> Any:
        return attribute(self.core, "model_executor.driver_worker.worker.model_runner")

    @property
    def encoder_cache(self) -> tuple[object, ...]:
        """vLLM keeps each prompt's encoded recording there, up to a budget of tokens."""
        return getattr(self._runner, "encoder_cache", None), attribute(self._scheduler, "encoder_cache_manager")

    def holders(self, names: Collection[str]) -> Iterator[tuple[dict[str, Any], str]]:
        """The dictionaries of the stage's transfer and model with a key that begins with one of `names`, as members.

        Each runner has a transfer of its own. Sets and ordered dictionaries are left to the weighing.
        """
        transfers = self._adapter, getattr(self._runner, "_omni_data_plane", None)
        for owner in (*filter(None, transfers), *attribute(self._runner, "model").modules()):
            for name, value in vars(owner).items():
                keys = list(value) if type(value) in (dict, defaultdict) and name not in _TORCHS_OWN else ()
                yield from [(vars(owner), name)] * any(str(key).startswith(tuple(names)) for key in keys)

    def begin_step(self) -> None:
        self.busy = True
        self._inbox.put(_STEP)

    def parked(self) -> list[str]:
        """The ids of the requests that have ended a segment, and wait for more input."""
        waiting = named("vllm.v1.request:RequestStatus.WAITING_FOR_STREAMING_REQ")
        return [name for name, request in attribute(self._scheduler, "requests").items() if request.status == waiting]

    @property
    def received(self) -> dict[str, int]:
        """How many payloads each request has been handed, if the scheduler is what takes them in."""
        adapter = self._adapter
        return {name: n for name, n in dict(attribute(adapter, "get_req_chunk")).items() if n} if adapter else {}

    @property
    def sender(self) -> threading.Thread | None:
        """The thread that sends its chunks on, if the scheduler has one."""
        adapter = self._adapter
        return adapter and attribute(adapter, "save_thread")

    def owners(self) -> dict[int, tuple[str, int]]:
        """For each block of the stage's cache: its request's id, and the length of that one's prompt."""
        blocks_of = attribute(self._scheduler, "kv_cache_manager.get_block_ids")
        return {
            block: (name, attribute(request, "num_prompt_tokens"))
            for name, request in attribute(self._scheduler, "requests").items()
            for group in blocks_of(name)[:1]
            for block in group
        }


def run_stages_as_threads(started: Callable[[Stage], None], failures: list[BaseException]) -> None:
    """For the rest of the process. What a stage raises goes to `failures`."""

    def serve(core: Any) -> None:
        started(stage := Stage(core, failures))
        stage.serve()

    attribute(named(_CORE), "run_busy_loop")
    named(_CORE).run_busy_loop = serve
    context = SimpleNamespace(Process=lambda **options: _ThreadAsProcess(failures=failures, **options))
    launcher = importlib.import_module(named(f"{_CORE}.__module__") + "_manager")
    attribute(launcher, "get_mp_context")
    vars(launcher)["get_mp_context"] = lambda: context
    # Only a main thread may set a signal's handler.
    vars(signal)["signal"] = lambda number, handler: signal.SIG_DFL
    swap("vllm_omni.engine.stage_init_utils:set_death_signal", lambda number: None)
    # These locks are the whole machine's, and are meant for its real GPUs.
    swap("vllm_omni.engine.stage_init_utils:acquire_device_locks", lambda *arguments, **options: [])
    # Another process would import all of the engine again, to look at a model's class.
    swap("vllm.model_executor.models.registry:_run_in_subprocess", lambda function: function())


def opens_sessions(pipeline: Any) -> bool:
    """Whether the front end can. Without a plugin, that takes the server."""
    return bool(getattr(pipeline, "duplex_plugin", None))


def sample_greedily() -> None:
    """A prompted talker has one choice. Triton's interpreter would take most of each step to draw it."""
    swap("vllm.v1.worker.gpu.sample.gumbel:gumbel_sample", lambda logits, *rest, **options: logits.argmax(-1))
    swap("vllm.v1.sample.ops.topk_topp_sampler:apply_top_k_top_p", lambda logits, top_k, top_p: logits)


def front_end(*, duplex: bool = False) -> Any:
    return named("vllm_omni.entrypoints." + ("duplex_omni:DuplexOmni" if duplex else "async_omni:AsyncOmni"))


def unrouted_outputs(front: Any) -> int:
    """How many of the stages' outputs wait for the orchestrator."""
    return sum(attribute(each, "outputs_queue").qsize() for each in attribute(front, "engine.stage_clients"))


def deploy_config(file: object) -> Any:
    """A deploy file as the engine reads it on this platform, with the files that it builds on."""
    config = named("vllm_omni.config.stage_config:load_deploy_config")(file)
    return named("vllm_omni.config.stage_config:_apply_platform_overrides")(config)
