"""A handle on one worker process, with a time limit on its silence."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from ..errors import SeamproofError, debugging, scrub
from ..reuse.needs import Needs
from .messages import Alive, Done, FromWorker, Hello, Partial, Ready, Refused, Task

Answer = TypeVar("Answer", Ready, Done)

# Importing torch, or vLLM, is not the target's doing, so a short time limit does not apply to it.
_START_SECONDS = 300

_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # cuBLAS is deterministic only with a fixed workspace, and reads this when it starts.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    # glibc would give every freed audio buffer back to the kernel, and fault it in again for the next case.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def worker_variables() -> dict[str, str]:
    return {**os.environ, **_ENVIRONMENT}


class WorkerLost(SeamproofError):
    """The worker hung or died."""


class Worker:
    def __init__(self, hello: Hello, timeout_seconds: float) -> None:
        self._hello, self._timeout = hello, timeout_seconds
        # What led to this worker's taking another's place is part of what its answers depend on.
        self._inherited: Needs = []
        self._ready: Ready | None = None
        self._spawn()

    def _command(self) -> tuple[list[str], dict[str, str]]:
        # -P keeps the current folder, which may be the target's, off the import path.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        return command, {**worker_variables(), "HYPOTHESIS_STORAGE_DIRECTORY": f"{self._hello.scratch}/hypothesis"}

    def _spawn(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._buffer = b""
        command, variables = self._command()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if debugging() else self._log,
            bufsize=0,
            env=variables,
            start_new_session=True,
        )
        self._send(self._hello)

    def _send(self, message: Hello | Task) -> None:
        assert self._process.stdin is not None
        data = msgspec.json.encode(message) + b"\n"
        with suppress(BrokenPipeError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def _receive(self, limit_seconds: float) -> FromWorker:
        pipe = self._process.stdout
        assert pipe is not None
        while b"\n" not in self._buffer:
            if not select.select([pipe], [], [], limit_seconds)[0]:
                self.kill()
                raise WorkerLost(
                    f"the target made no progress for {limit_seconds:g} s and was stopped; "
                    "look for a hang, or raise --timeout"
                )
            if not (data := pipe.read(1 << 16)):
                raise WorkerLost(self._cause_of_death())
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: FromWorker = msgspec.json.decode(line, type=FromWorker)
        return message

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.kill()
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        last_line = scrub(self._log.read().decode(errors="replace").strip().rpartition("\n")[2])
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        said = f" after printing {last_line!r}" if last_line else ""
        return f"the target's process {how}{said}; look for an exit call, a crash or a lack of memory"

    def _start_again(self, refusal: Refused) -> None:
        if refusal.instead is None:
            raise SeamproofError(refusal.reason)
        self._hello, self._ready = refusal.instead, None
        self._inherited += refusal.needs or []
        self.close()
        self._spawn()

    def _with_inherited(self, answer: Answer) -> Answer:
        if answer.needs is not None:
            answer.needs += self._inherited
        return answer

    def ready(self) -> Ready:
        """Wait until the target is loaded."""
        limit = max(self._timeout, _START_SECONDS)
        while self._ready is None:
            message = self._receive(limit)
            limit = limit if self._hello.in_environment else self._timeout
            if isinstance(message, Refused):
                self._start_again(message)
                return self.ready()
            if isinstance(message, Ready):
                self._ready = self._with_inherited(message)
        return self._ready

    def run(self, task: Task, listen: Callable[[Alive | Partial], None]) -> Done:
        self.ready()
        self._send(task)
        while not isinstance(message := self._receive(self._timeout), Done):
            if isinstance(message, Alive | Partial):
                listen(message)
            elif isinstance(message, Refused):
                self._start_again(message)
                return self.run(task, listen)
        return self._with_inherited(message)

    def kill(self) -> None:
        """Stop the worker and all that it started. Safe from any thread."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with self._process, self._log:
            pass
