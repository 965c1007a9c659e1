"""Higgs Audio v2: overlapping windows. A voice goes to the talker alone."""

from pathlib import Path
from typing import Any

import torch

from ....core.sweep import Job
from ..codecs.higgs import CODEC
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.higgs import LAG, delayed_row, write_codec
from ..engine.internals import attribute
from ..engine.model import DUMMY_TALKER, Checkpoint, EngineModel, Prompt, configured_context
from ..engine.prompter import Prompter, Script, one_hot

_BEGIN = 128_013
_CONFIG = {
    **TALKER,
    "model_type": "higgs_audio_v2",
    "architectures": ["HiggsAudioV2ForConditionalGeneration"],
    "audio_bos_token_id": _BEGIN,
    "codebook_size": CODEC.codebook_size + 2,
    "max_position_embeddings": 4096,
}


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, {**_CONFIG, "audio_tokenizer_id": str(folder / "codec")})
    write_tokenizer(folder)
    return write_codec(folder / "codec", job, "v2", {})


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    """Its tokens, and so its stop, follow from its codes. Its first row is one of its own, before any frame."""

    def prompted(head: object, arguments: tuple[Any], logits: Any) -> Any:
        rows = [delayed_row(cue._replace(step=cue.step - 1)) for cue in prompter.cues(*arguments)]
        return one_hot(torch.stack(rows), logits.unflatten(-1, (CODEC.codebooks, -1))).flatten(-2)

    prompter.sign(talker)
    attribute(talker, "audio_lm_head").register_forward_hook(prompted)


def _request(script: Script, talker: Any) -> Prompt:
    """Each row is handed on a step after it was sampled."""
    return Prompt({"prompt_token_ids": [*[1] * 11, _BEGIN]}, 1 + len(script.frames) + LAG + 1)


MODEL = EngineModel(
    pipeline="higgs_audio_v2",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    # The talker masks its own logits, so they must be finite.
    stage_settings=DUMMY_TALKER,
    context=configured_context,
    streams_if_asked=True,
)
