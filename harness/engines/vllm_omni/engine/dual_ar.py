"""What Fish Speech and Audio8 share: a slow talker for each frame's first code, a fast one for the rest, and a DAC."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .....fixtures.small import narrowed
from ....core.building import Run, seeded_decoder
from ....core.sweep import Job
from ....core.truth import Truth
from ..codecs.dac import CODEC, SIZES, decoding_half
from .checkpoints import TALKER, as_published, write_tokenizer
from .internals import attribute, named, swap
from .model import Checkpoint, Prompt
from .prompter import Prompter, Script

# The pipelines have the stop token built in.
_STOP, FIRST_CODE = 151_645, 151_678
# The talkers' sizes, by the names that these configs have for them.
SLOW = {
    "dim": TALKER["hidden_size"],
    "intermediate_size": TALKER["intermediate_size"],
    "n_layer": TALKER["num_hidden_layers"],
    "n_head": TALKER["num_attention_heads"],
    "n_local_heads": TALKER["num_key_value_heads"],
    "head_dim": TALKER["head_dim"],
}


class Dac:
    """`builder` names the function that builds it, and `homes` gives the modules that have its widths as literals.

    `dtype_setting` is the connector's setting for its precision.
    """

    def __init__(self, builder: str, homes: Callable[[], list[ModuleType]], run: Run, dtype_setting: str) -> None:
        self._builder, self._homes, self._run, self._dtype_setting = builder, homes, run, dtype_setting

    def _narrow_builder(self) -> Callable[..., Any]:
        build: Callable[..., Any] = named(self._builder)
        return narrowed(*self._homes())(build)

    def write(self, folder: Path, job: Job) -> Checkpoint:
        decoder = seeded_decoder(job, lambda: decoding_half(self._narrow_builder()()), self._run, **SIZES)
        write_tokenizer(folder)
        torch.save(as_published(self._narrow_builder()(), decoder.module), folder / "codec.pth")
        # A frame of zeros is the talker's "no frame".
        truth = Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, job, blank_code=0)
        return Checkpoint(truth, decoder.record)

    @contextmanager
    def loading(self, worker: Any, job: Job) -> Iterator[None]:
        """The last stage builds its codec when it first decodes, so it stays narrow for good."""
        swap(self._builder, self._narrow_builder())
        settings = attribute(worker, "vllm_config.model_config.stage_connector_config")
        settings.get("extra", settings)[self._dtype_setting] = str(job.dtype).removeprefix("torch.")
        yield


def prompt_talker(talker: Any, prompter: Prompter) -> None:
    def predict(*, slow_ar_hidden: torch.Tensor, semantic_token_id: torch.Tensor, **others: object) -> torch.Tensor:
        rest = torch.stack([cue.frame[1:] for cue in prompter.cues(slow_ar_hidden)])
        return torch.cat([(semantic_token_id[:, None] - FIRST_CODE).clamp(min=0), rest], dim=1)

    prompter.sign(attribute(talker, "model"))
    prompter.choose(attribute(talker, "logits_processor"), lambda cue: _STOP if cue.over else FIRST_CODE + cue.frame[0])
    attribute(talker, "fast_ar").forward = predict


def request(script: Script, talker: Any) -> Prompt:
    """The fast talker completes a frame in the step after its first code."""
    return Prompt(
        {"prompt_token_ids": [1] * 12, "additional_information": {"text": ["Some words."]}}, len(script.frames) + 1
    )
