"""An engine in a fork of the worker, and that engine as a `Stream`. The fork has every import already."""

import gc
import logging
import multiprocessing
import os
import pickle
import re
import secrets
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch

from .....oracles.schedule import Request
from .... import reads
from ....arithmetic.mode import natively
from ....confinement import SHARED_MEMORY
from ....core.blame import not_the_targets
from ....core.sampled import Remote
from ....core.stream import Chunks, Foreseeing, Misbehaviour, Piece, RequestCodes
from ....core.sweep import Job
from ....core.weighing import Weight
from ....errors import SeamproofError, describe
from ....loading import probes
from .clock import on_one_processor
from .host import Goal, Host, Pace
from .prompter import Script

# What torch says of a GPU's calls, and of vLLM's compiled operations.
_NEEDS_A_GPU = re.compile(r"not compiled with CUDA|NVIDIA driver|an accelerator|_OpNamespace|pin_memory")

Start = Callable[[Callable[[], None]], Host]
"""Makes the host, which is given a way to show that it is getting on."""


def _outcome(call: Callable[[], Any]) -> tuple[str, Any]:
    """Exceptions go as text, since the engine's own need not pickle."""
    try:
        return "value", call()
    except Misbehaviour as fault:
        return "fault", (fault.kind, fault.label, str(fault))
    except BaseException as error:
        traceback.print_exc()
        if problem := not_the_targets(error):
            return "error", describe(problem)
        if isinstance(error, ImportError | SystemExit):
            return "error", f"the engine stopped: {describe(error)}"
        if _NEEDS_A_GPU.search(str(error)) or type(error).__module__.startswith("triton."):
            return "error", f"the engine needs what seamproof's CPU platform lacks: {describe(error)}"
        return "fault", ("raised", type(error).__name__, f"the engine raised {describe(error)}")


def _keep_to_itself(prefix: str) -> None:
    """What the engine leaves in shared memory is marked for its worker to remove."""
    folder = Path(tempfile.gettempdir())

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" and (made := Path(os.fsdecode(arguments[0]))).parent == SHARED_MEMORY:
            with suppress(FileExistsError):
                if not made.exists():
                    (folder / made.name).symlink_to(made)

    sys.addaudithook(hear)
    vars(multiprocessing.current_process())["_config"]["semprefix"] = f"/{prefix}"
    # Whatever the engine would fetch from the hub is in its checkpoint.
    os.environ["HF_HUB_OFFLINE"] = "1"
    vars(huggingface_hub.constants)["HF_HUB_OFFLINE"] = True


def _serve(start: Start, pipe: Connection, prefix: str) -> None:
    gc.freeze()
    # What the worker has read so far is its own.
    reads.noted()
    _keep_to_itself(prefix)
    # Each stage would configure logging again, which takes the square of the number of loggers.
    vars(logging.Logger.manager)["_clear_cache"] = lambda: None

    def answer(kind: str, value: object) -> None:
        pipe.send_bytes(pickle.dumps((kind, value, reads.noted(), probes.ran.copy())))
        probes.ran.clear()

    kind, host = _outcome(lambda: start(lambda: pipe.send_bytes(b"")))
    answer(kind, None if kind == "value" else host)
    while kind == "value":
        method, arguments = pickle.loads(pipe.recv_bytes())
        with on_one_processor():
            outcome = _outcome(partial(getattr(host, method), *arguments))
        answer(*outcome)


class EngineProcess:
    """It stays up from case to case. One that has raised is not `usable` again."""

    def __init__(self, start: Start, title: str, job: Job) -> None:
        self._pipe, theirs = Pipe()
        self._prefix, self._requests = f"{Path(tempfile.gettempdir()).name}-{secrets.token_hex(4)}", 0
        self.names: list[str] = []
        sys.stderr.flush()
        with reads.accounted():
            if not (pid := os.fork()):
                try:
                    self._pipe.close()
                    # The host makes the decoder shape-free, on its own thread.
                    with natively():
                        _serve(start, theirs, self._prefix)
                finally:
                    os._exit(1)
        theirs.close()
        self._pid, self._alive, self.usable, self.cases = pid, job.alive, False, 0
        try:
            self._answer()
        except (Misbehaviour, SeamproofError) as error:
            self.close()
            raise SeamproofError(f"the engine does not start with {title}: {error}") from None

    def new_name(self) -> str:
        """Names in shared memory are made from it, and those are the whole machine's."""
        self._requests += 1
        self.names.append(f"{self._prefix}-{self._requests}.")
        return self.names[-1]

    def _answer(self) -> Any:
        try:
            while not (data := self._pipe.recv_bytes()):
                self._alive("")
            kind, value, read, ran = pickle.loads(data)
        except (EOFError, ConnectionError):
            status, self._pid = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]), 0
            how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
            raise SeamproofError(
                f"the engine's process {how}; look for an exit call, a crash or a lack of memory"
            ) from None
        probes.ran.update(ran)
        reads.adopt(read)
        if kind != "value":
            raise Misbehaviour(*value) if kind == "fault" else SeamproofError(value)
        self.usable = True
        return value

    def call(self, method: str, *arguments: object) -> Any:
        """A method of its `Host`."""
        self.usable = False
        self._pipe.send_bytes(pickle.dumps((method, arguments)))
        return self._answer()

    def close(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._pid, self.usable = 0, False
        self._pipe.close()
        for left in SHARED_MEMORY.glob(f"*{self._prefix}*"):
            with suppress(OSError):
                left.unlink()


class EngineStream(Foreseeing, Remote):
    """A real talker takes no pauses. In a step it talks until each request has said its piece, so some run ahead.

    With `by_limit`, a request that finishes with its last frame does so by its token limit.
    """

    def __init__(self, engine: EngineProcess, pace: Pace, counters: Counter[str], *, by_limit: bool) -> None:
        self._engine, self._pace, self._counters, self._by_limit = engine, pace, counters, by_limit
        self._scripts: dict[str, Script] = {}
        self._names: dict[str, str] = {}
        self._given: Counter[str] = Counter()

    def foresee(self, request_id: str, request: Request, said: RequestCodes) -> None:
        endings: dict[str, Any] = {"with": "limit" if self._by_limit else "stop", "after": "other stop"}
        reference = None if said.reference is None else said.reference.T.contiguous()
        self._scripts[request_id] = Script(said.codes.T.contiguous(), reference, endings.get(request.ending, "abort"))
        self._names[request_id] = self._engine.new_name()

    def step(self, pieces: list[Piece]) -> dict[str, Chunks]:
        self._given.update({piece.request_id: piece.codes.shape[1] for piece in pieces})
        goals = [
            Goal(self._names[key], self._given[key], piece.last, self._scripts.pop(key, None))
            for piece in pieces
            for key in [piece.request_id]
        ]
        audio: dict[str, list[torch.Tensor]]
        audio, takes, counters = self._engine.call("advance", goals, self._pace)
        self._counters.update(counters)
        for take in takes:
            self.keep(take)
        return {key: Chunks(audio[name]) for key, name in self._names.items() if name in audio}

    def abort(self, request_id: str) -> None:
        self._engine.call("abort", self._names[request_id])

    def scale(self) -> "EngineStream":
        self._engine.call("begin_weighing")
        return self

    def weigh(self) -> Weight:
        weight: Weight = self._engine.call("weigh", self._engine.names)
        return weight

    def overfill(self) -> bool:
        return bool(self._engine.call("overfill"))

    def outgrown(self) -> list[str]:
        with closing(self._engine), suppress(Misbehaviour):
            return self._engine.call("outgrown") if self._engine.usable else []
        return []
