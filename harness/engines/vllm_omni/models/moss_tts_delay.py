"""MOSS-TTS with a delay pattern: each codebook lags the one before by a step, and an utterance is decoded whole."""

from functools import partial
from typing import Any

import torch

from ....core.frames import Codec
from ..engine import moss
from ..engine.internals import attribute
from ..engine.model import DUMMY_TALKER, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

_CODEC = Codec(codebooks=4, codebook_size=1024, hop_samples=1920)
_START, _SLOT, _DELAY = 151_652, 151_656, 151_662
_CONFIG = {
    "model_type": "moss_tts_delay",
    "architectures": ["MossTTSDelayModel"],
    "language_config": moss.BACKBONE,
    "n_vq": _CODEC.codebooks,
}


def _token(cue: Cue) -> int:
    """The first codebook goes on for two steps after a delay slot. The talker forces the other slots."""
    if not cue._replace(step=cue.step + 2).over:
        return _SLOT
    return _DELAY if cue.step < len(cue.script.frames) else moss.TEXT_END


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    sample = attribute(talker, "_sample_audio_codes")

    def prompted(hidden: torch.Tensor, state: Any) -> torch.Tensor:
        """The talker's own masks say which codebooks have begun and not ended."""
        (cue,) = prompter.cues(hidden)
        row = torch.stack([cue._replace(step=max(0, cue.step - n)).frame[n] for n in range(_CODEC.codebooks)])
        return row.masked_fill(sample(hidden, state) == moss.PAD, moss.PAD)

    prompter.sign(attribute(talker, "model"))
    prompter.choose(attribute(talker, "logits_processor"), _token)
    talker._sample_audio_codes = prompted


def _request(script: Script, talker: Any) -> Prompt:
    return Prompt({"prompt_token_ids": [1] * 11 + [_START]}, len(script.frames) + _CODEC.codebooks - 1)


MODEL = EngineModel(
    pipeline="moss_tts",
    codec=_CODEC,
    write=partial(moss.write, _CODEC, _CONFIG),
    prompt_talker=_prompt_talker,
    request=_request,
    not_checked=("the decoder's graphs, which moss-tts/graph checks",),
    stage_settings=DUMMY_TALKER,
    whole_utterances=True,
    # The talker cannot end its audio in its first step.
    min_frames=3,
    max_frames=moss.MAX_FRAMES,
)
