"""Learning a habit of the target's scheduler by giving it one step's output. It needs a whole engine, and gets none."""

import sys
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from ...core.blame import quietly, setting_up
from ...core.instances import Off, Sparse, replaced
from ...errors import SeamproofError
from ...loading.definitions import definition, home
from ...loading.source import Source, member
from ...loading.standins import importing

_SCHEDULER = "core.sched.omni_ar_scheduler"

_UNKNOWN = "seamproof cannot tell when this scheduler flags a segment's end"


class Handover(NamedTuple):
    """How the adapter was called. `ends_segment` is None where the scheduler knows of no segments."""

    ends_segment: bool | None
    options: frozenset[str]


class _HandedOver(BaseException):
    """Ends the step once the adapter has been called. Not an Exception, so that no handler swallows it."""


def _save_async(output: object, request: object, is_segment_finished: bool | None = None, **options: object) -> None:
    raise _HandedOver(is_segment_finished, frozenset(options))


def scheduler_class(source: Source) -> Any:
    return definition(source, _SCHEDULER, "OmniARScheduler", "update_from_output")


@cache
def handover(source: Source, *, finishes: bool) -> Handover:
    """Of a step that stops a request: for good if it `finishes`, and otherwise until there is more input."""
    real = scheduler_class(source)
    running = member(home(real), "RequestStatus").RUNNING
    scheduler: Any = object.__new__(type(real.__name__, (real, Sparse), {}))
    vars(scheduler).update(
        requests={"request": Sparse(request_id="request", status=running, sampling_params=None)},
        chunk_transfer_adapter=Sparse(save_async=_save_async),
        _update_request_with_output=lambda request, tokens: (tokens, True),
        _handle_stopped_request=lambda request: finishes,
        _free_request=lambda request: (None, None),
    )
    scheduled = Sparse(num_scheduled_tokens={"request": 1})
    sampled = Sparse(req_id_to_index={"request": 0}, sampled_token_ids=[[1]], routed_experts=None)
    with setting_up(_UNKNOWN), quietly(), importing(), ExitStack() as stack:
        for owner in real.__mro__:
            # What goes to the front end is built on vLLM's classes.
            stack.enter_context(replaced(sys.modules[owner.__module__], OmniEngineCoreOutput=Off()))
        try:
            scheduler.update_from_output(scheduled, sampled)
        except _HandedOver as handed:
            return Handover(*handed.args)
    raise SeamproofError(f"{_UNKNOWN}: it hands a request's last step to no adapter")
