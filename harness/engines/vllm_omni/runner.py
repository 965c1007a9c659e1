"""Learning how the target's model runner calls a stage, by giving it one step with no engine behind it."""

import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...core.blame import quietly
from ...core.instances import Off, Sparse, replaced
from ...loading.source import Source, member
from ...loading.standins import StandIn, StandInUsed, forget_uses, importing, raise_if_used

_RUNNER = "worker.gpu_generation_model_runner"
_LIVE, _GONE, _TOKENS = "live", "gone", 7
# The methods of vLLM's own runner that prepare a step, and how many values each returns.
_PREPARING = {
    "_update_states": 0,
    "_prepare_inputs": 3,
    "_determine_batch_execution_and_padding": 5,
    "_get_slot_mappings": 2,
    "_build_attention_metadata": 2,
}
_BLOCKS = ("record_function_or_nullcontext", "set_forward_context")


@dataclass(frozen=True)
class Runner:
    """The keywords for each request's metadata, for its number of tokens, and for its id.

    Only a stage with the attribute `wants_ids` gets the ids. Its method `on_finish` is told of requests that have left.
    """

    information: tuple[str, ...] = ("model_intermediate_buffer", "runtime_additional_information")
    counts: str = "seq_token_counts"
    ids: str = "request_ids"
    wants_ids: str = "requires_request_ids"
    on_finish: str = "on_requests_finished"

    def keywords(self, information: object, counts: Sequence[int]) -> dict[str, object]:
        return {**dict.fromkeys(self.information, information), self.counts: list(counts)}

    def finish(self, stage: object, request_id: str) -> None:
        if hasattr(stage, self.on_finish):
            getattr(stage, self.on_finish)({request_id})


class _Called(BaseException):
    """Ends the step at the stage's call. Not an Exception, so that no handler swallows it."""


class _Stage:
    """It has only the attributes `offered`, as methods, and notes what is asked for and what is called."""

    def __init__(self, offered: Collection[str]) -> None:
        self._offered, self.asked, self.told, self.keywords = offered, list[str](), list[str](), dict[str, Any]()

    def __getattr__(self, name: str) -> Callable[..., None]:
        self.asked.append(name)
        if name not in self._offered:
            raise AttributeError(name)
        return lambda *given, **_: self.told.append(name) if given == ({_GONE},) else None

    def forward(self, **keywords: object) -> None:
        self.keywords = keywords
        raise _Called

    __call__ = forward


class _Base(Sparse):
    def _model_forward(self, **keywords: object) -> Any:
        return self.model(**keywords)


def _step(real: Any, offered: Collection[str] = ()) -> _Stage:
    """One request has tokens, and another has left."""
    stage = _Stage(offered)
    runner: Any = object.__new__(type(real.__name__, (real, _Base), {}))
    vars(runner).update(
        {name: lambda *_, count=count, **__: (Off(),) * count for name, count in _PREPARING.items()},
        model=stage,
        input_batch=Sparse(req_ids=[_LIVE]),
        execute_model_state=None,
        speculative_config=None,
        synchronize_input_prep=nullcontext,
        maybe_get_kv_connector_output=lambda *_, **__: nullcontext(),
        _preprocess=lambda *_: (None, None, None, None, {}, None),
    )
    tokens = {"num_scheduled_tokens": {_LIVE: _TOKENS}, "total_num_scheduled_tokens": _TOKENS}
    with quietly(), importing(), ExitStack() as stack, suppress(_Called):
        for module in {sys.modules[owner.__module__] for owner in real.__mro__ if owner is not object}:
            of_vllm = {
                name: Off()
                for name, value in vars(module).items()
                if isinstance(value, StandIn) or (inspect.isfunction(value) and value.__module__.startswith("vllm."))
            }
            of_vllm |= dict.fromkeys(_BLOCKS, lambda *_, **__: nullcontext())  # type: ignore[arg-type]
            of_vllm |= {"maybe_create_ubatch_slices": lambda *_: (None, None)}  # type: ignore[dict-item]
            stack.enter_context(replaced(module, **of_vllm))
        runner.execute_model(Sparse(finished_req_ids={_GONE}, **tokens))
    return stage


def _learn(source: Source) -> Runner:
    real = member(source.module(_RUNNER), "GPUGenerationModelRunner", "execute_model", "_model_forward", "_dummy_run")
    plain = _step(real)
    tried = {name: _step(real, [name]) for name in dict.fromkeys(plain.asked)}

    def holding(stage: _Stage, value: object) -> tuple[str, ...]:
        return tuple(name for name, given in stage.keywords.items() if isinstance(given, list) and given == [value])

    (counts,), (first, *others) = holding(plain, _TOKENS), holding(plain, {})
    ((wants_ids, ids),) = ((name, keyword) for name, stage in tried.items() for keyword in holding(stage, _LIVE))
    (on_finish,) = (name for stage in tried.values() for name in stage.told)
    return Runner((first, *others), counts, ids, wants_ids, on_finish)


@cache
def runner_of(source: Source) -> Runner:
    """A runner that does not take the step, as those of older releases, is taken to use the usual names."""
    raise_if_used()
    try:
        return _learn(source)
    except (Exception, StandInUsed):
        forget_uses()
        return Runner()
