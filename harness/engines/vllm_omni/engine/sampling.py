"""A decoder that draws noise, inside the engine's process.

A request is owed the audio that it gets alone from a fresh decoder. A start of the engine takes seconds, so between
cases the decoder's attributes are put back as they were when the engine had started. What one request leaves for
another shows within a case.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ....core.noise import same_noise
from ....core.vocoder import Vocoder

_MODELS = "vllm_omni.model_executor."


def _containers(value: Any, seen: set[int]) -> Iterator[Any]:
    """All that can be changed in place and that layers or the models' own classes lead to, but for tensors."""
    if isinstance(value, nn.Module) or type(value).__module__.startswith(_MODELS):
        value = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", None)
    if isinstance(value, dict | list | set | deque | tuple) and id(value) not in seen:
        seen.add(id(value))
        yield from [value] * (not isinstance(value, tuple))
        for each in value.values() if isinstance(value, dict) else value:
            yield from _containers(each, seen)


class SamplingDecoder:
    """With no `vocoder`, the decoder draws nothing and is left alone."""

    def __init__(self, vocoder: Vocoder | None) -> None:
        self._vocoder = vocoder
        self._takes: list[torch.Tensor] = []
        self._models: list[Any] = []
        self._fresh: list[tuple[Any, Any]] = []

    def watch(self, model: Any) -> Callable[..., Any]:
        """Its forward pass, with the noise fixed and the vocoder recorded."""
        forward: Callable[..., Any] = model.forward
        if not (vocoder := self._vocoder):
            return forward
        self._models.append(model)

        def watched(*arguments: object, **options: object) -> Any:
            with vocoder.recording(self._takes.append), same_noise():
                return forward(*arguments, **options)

        return watched

    def remember(self) -> None:
        self._fresh = [(each, copy.copy(each)) for each in _containers(tuple(self._models), set())]

    def takes(self) -> list[torch.Tensor]:
        """Since the last call."""
        takes, self._takes = self._takes, []
        return takes

    def refresh(self) -> None:
        self._takes = []
        for container, contents in self._fresh:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(contents)
