"""Telling a real talker what to say.

Its backbone's hidden states are overwritten with a signature of the request and the step. Wherever the talker then
chooses a code from a hidden state, a model's hook reads the signature and gives the script's code. So all that the
engine does with hidden states, tokens and codes is its own, and a state that reaches the wrong request says the wrong
request's frame.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from .internals import Stage

_BITS = 16
# The least hidden size that holds a signature.
SIGNATURE_WIDTH = 2 * _BITS


@dataclass(frozen=True)
class Script:
    """What one request says: `frames` is `[frames, codebooks]`, and so is `reference`, its voice.

    It ends as its talker does by itself, which is "stop" or, for a talker with a second way, "other stop". Or it
    runs into its token limit, or is aborted once it has said its frames.
    """

    frames: torch.Tensor
    reference: torch.Tensor | None = None
    ending: Literal["stop", "other stop", "limit", "abort"] = "stop"


class Cue(NamedTuple):
    """`step` counts the tokens that the talker has sampled for the request so far."""

    script: Script
    step: int

    @property
    def over(self) -> bool:
        """Whether it has said all of its frames, and is to stop."""
        return self.step >= len(self.script.frames) and self.script.ending in ("stop", "other stop")

    @property
    def frame(self) -> torch.Tensor:
        """Past the script's end, a frame that is not its last one."""
        frames = self.script.frames
        return frames[self.step] if self.step < len(frames) else frames[-1].roll(1)


def one_hot(choices: Sequence[int] | torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Logits of the same shape, of which any sampler takes `choices`."""
    index = torch.as_tensor(choices).reshape(*logits.shape[:-1], 1)
    return torch.full_like(logits, -1e4).scatter_(-1, index, 1e4)


class Prompter:
    """`steps` is how many tokens each request has had chosen."""

    def __init__(self, stage_of_talker: Callable[[], Stage | None], blank: torch.Tensor) -> None:
        self._stage, self._blank = stage_of_talker, Cue(Script(blank[None], ending="abort"), 0)
        self._scripts: dict[int, Script] = {}
        self._serials: dict[str, int] = {}
        self._owns: dict[str, Callable[[str], bool]] = {}
        self._first_prompts: dict[str, int | None] = {}
        self.steps: dict[str, int] = {}

    def add(self, name: str, script: Script, owns: Callable[[str], bool] | None = None, *, hears: bool = False) -> None:
        """`owns` knows its id in the engine. A talker that `hears` has each step's input added to its prompt."""
        # The front end makes an id unique by adding to its end.
        self._owns[name] = owns or (lambda inner: inner.startswith(name))
        if hears:
            self._first_prompts[name] = None
        self._serials.setdefault(name, len(self._serials) % ((1 << _BITS) - 1) + 1)
        self._scripts[self._serials[name]], self.steps[name] = script, 0

    def forget(self) -> None:
        for each in (self._scripts, self.steps, self._owns, self._first_prompts):
            each.clear()

    def _name(self, inner: str) -> str | None:
        return next((each for each, owns in reversed(self._owns.items()) if owns(inner)), None)

    def cue(self, inner: str, step: int) -> Cue:
        """For a talker with no backbone in vLLM, which counts the steps of the request `inner` itself."""
        if (name := self._name(inner)) is None or step < 0:
            return self._blank
        self.steps[name] = max(self.steps[name], step + 1)
        return Cue(self._scripts[self._serials[name]], step)

    def rows(self) -> list[tuple[slice, int, int]]:
        """For each request in the batch that is running: its tokens, its serial number and its step."""
        from ..platform.attention import Builder

        owners, found = stage.owners() if (stage := self._stage()) else {}, []
        for row in Builder.latest:
            inner, prompt_tokens = owners.get(row.block, ("", 0))
            name = self._name(inner)
            if name in self._first_prompts:
                prompt_tokens = self._first_prompts[name] = self._first_prompts[name] or prompt_tokens
            step = row.length - prompt_tokens
            if name is not None:
                self.steps[name] = max(self.steps[name], step + 1)
            found.append((row.tokens, self._serials[name] if name and step >= 0 else 0, max(0, step)))
        return found

    def signed(self, hidden: torch.Tensor) -> torch.Tensor:
        """In the signs of its first features, which outlast any dtype and any norm."""
        signed = torch.full_like(hidden, -1)
        for tokens, serial, step in self.rows():
            bits = (serial << _BITS | step) >> torch.arange(SIGNATURE_WIDTH) & 1
            signed[tokens, :SIGNATURE_WIDTH] = 2 * bits - 1
        return signed

    def cues(self, hidden: torch.Tensor) -> list[Cue]:
        """One for each hidden state. One that no request signed gets a blank frame."""
        bits = hidden.reshape(-1, hidden.shape[-1])[:, :SIGNATURE_WIDTH] > 0
        signatures = (
            divmod(each, 1 << _BITS) for each in (bits.long() << torch.arange(SIGNATURE_WIDTH)).sum(1).tolist()
        )
        return [Cue(self._scripts[n], step) if n in self._scripts else self._blank for n, step in signatures]

    def sign(self, backbone: Any) -> None:
        """`backbone` is the module whose forward pass gives the hidden states."""
        forward = backbone.forward
        backbone.forward = lambda *arguments, **options: self.signed(forward(*arguments, **options))

    def choose(self, head: Any, choice: Callable[[Cue], Any]) -> None:
        """`head` is a module that gives logits, with the hidden states as its last argument that is a tensor.

        It runs only for the shape of its logits, once for each shape of its arguments. A large vocabulary is slow.
        """
        forward, shapes = head.forward, dict[object, torch.Tensor]()

        def prompted(*arguments: Any, **options: Any) -> torch.Tensor:
            key = tuple(getattr(each, "shape", id(each)) for each in (*arguments, *options.values()))
            if key not in shapes:
                shapes[key] = forward(*arguments, **options).to("meta")
            hidden = [each for each in arguments if isinstance(each, torch.Tensor)][-1]
            choices = torch.stack([torch.as_tensor(choice(cue)) for cue in self.cues(hidden)])
            return one_hot(choices, torch.empty_like(shapes[key], device=hidden.device))

        head.forward = prompted
