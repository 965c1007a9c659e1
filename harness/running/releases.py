"""A worker in the environment of the target's release, where the real engine and all of its modules load."""

import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..confinement import SHARED_MEMORY
from ..engines.vllm_omni.environment import environment_for
from ..engines.vllm_omni.platform import VARIABLES
from ..errors import SeamproofError
from ..registry import CHECKS
from ..targets.target import Target
from ..targets.trees import OWN_CODE
from .messages import Hello
from .process import Worker, worker_variables


class Environment:
    """Of a target whose engine is run whole. It is made when first asked for, and not tried again if that fails."""

    def __init__(self, target: Target) -> None:
        self.exists = target.kind != "reference" and any(c.whole_engine and target.engine in c.engines for c in CHECKS)
        self._root, self._lock = Path(target.location).parent, threading.Lock()
        self._made: Path | SeamproofError | None = None

    def python(self, progress: Callable[[str], None]) -> Path:
        with self._lock:
            try:
                self._made = self._made or environment_for(self._root, progress)
            except SeamproofError as error:
                self._made = error
        if isinstance(self._made, SeamproofError):
            raise self._made
        return self._made


class ReleaseWorker(Worker):
    """It has a temporary folder of its own, which goes with it however it ends.

    So does all in shared memory that has that folder's name in its own, or that the folder holds a link to.
    """

    def __init__(self, hello: Hello, timeout_seconds: float, python: Path) -> None:
        self._python = python
        super().__init__(replace(hello, outer_variables=worker_variables()), timeout_seconds)

    def _command(self) -> tuple[list[str], dict[str, str]]:
        command, variables = super()._command()
        self._folder = Path(tempfile.mkdtemp(prefix="seamproof-", dir=self._hello.scratch)).absolute()
        (package := self._folder / "path" / "seamproof").mkdir(parents=True)
        for folder in OWN_CODE:
            (package / folder.name).symlink_to(folder)
        # Without bytecode, each start would compile all that the engine imports.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        own = {"TMPDIR": self._folder, "VLLM_CACHE_ROOT": self._folder / "vllm", "PYTHONPATH": package.parent}
        variables |= VARIABLES | {name: str(value) for name, value in own.items()}
        return [str(self._python) if each == sys.executable else each for each in command], variables

    def close(self) -> None:
        super().close()
        linked = [each.readlink() for each in self._folder.glob("*") if each.is_symlink()]
        for left in (*SHARED_MEMORY.glob(f"*{self._folder.name}*"), *linked):
            with suppress(OSError):
                if left.parent == SHARED_MEMORY:
                    shutil.rmtree(left) if left.is_dir() else left.unlink()
        shutil.rmtree(self._folder, ignore_errors=True)
