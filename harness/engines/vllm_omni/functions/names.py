"""The names under which the engine's runner and producers give a stage its input.

A stage takes any keyword and any field, and falls back on a default for one that it lacks. So if the target has renamed
one on both sides, a call under the old name would look like a fault. That is an error instead.
"""

import inspect
import re
from functools import cache
from pathlib import Path
from typing import Any

from ....errors import SeamproofError
from ....loading.source import Source

INFORMATION, COUNTS = "runtime_additional_information", "seq_token_counts"
IDS, ON_FINISH = "request_ids", "on_requests_finished"
LEFT_FIELD, RIGHT_FIELD = "left_context_size", "right_holdback_size"

_TYPES = "data_entry_keys"
_RUNNERS = ("worker.gpu_model_runner", "worker.gpu_generation_model_runner")


def _gone(owner: str, name: str) -> SeamproofError:
    return SeamproofError(f"the target's {owner} have no {name}; restore it, or update seamproof if it was renamed")


@cache
def _words(file: Path) -> set[str]:
    return set(re.findall(r"\w+", file.read_text())) if file.is_file() else set()


def require_keywords(source: Source, stage: Any, *names: str) -> None:
    """The runner is not imported, since that takes longer than most checks."""
    files = [Path(inspect.getfile(stage.forward)), *map(source.file, _RUNNERS)]
    for name in () if source.is_reference else names:
        if not any(name in _words(file) for file in files):
            raise _gone(f"model runner and {stage.__name__}", name)


def nests_metadata(source: Source) -> bool:
    """Whether a request's metadata travels under "meta", and not beside its codes."""
    if source.is_reference or source.has(_TYPES):
        return True
    if any({_TYPES, "OmniPayload"} & _words(source.file(runner)) for runner in _RUNNERS):
        raise _gone("payload types", f"module {_TYPES}")
    return False


def require_fields(source: Source, *names: str) -> None:
    """A target with no payload types has nothing to hold them against."""
    if not source.is_reference and nests_metadata(source):
        types = (each for each in vars(source.module(_TYPES)).values() if isinstance(each, type))
        known = {name for each in types for name in inspect.get_annotations(each)}
        if missing := {"codes", "audio", "meta", *names} - known:
            raise _gone("payload types", min(missing))
