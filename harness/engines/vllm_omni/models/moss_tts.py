"""MOSS-TTS Realtime: new frames only, for the mono codec.

The talker's local transformer samples a whole frame. It stops on an end code, or after the frames that were asked for.
"""

from functools import partial
from typing import Any

import torch

from ....core.frames import Codec
from ..engine import moss
from ..engine.checkpoints import TALKER
from ..engine.internals import attribute
from ..engine.model import EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

_CODEC = Codec(codebooks=16, codebook_size=1024, hop_samples=1920)
_TEXT_PAD, _TEXT_END, _PROMPT_TOKENS = 256, 257, 12
_CONFIG = {
    "model_type": "moss_tts_realtime",
    "architectures": ["MossTTSRealtime"],
    "language_config": {**TALKER, "vocab_size": 260, "pad_token_id": _TEXT_PAD},
    "local_config": TALKER,
    "vocab_size": 260,
    "text_pad": _TEXT_PAD,
    "bos_token_id": _TEXT_PAD,
    "eos_token_id": _TEXT_END,
}


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    end = torch.full((_CODEC.codebooks,), attribute(talker, "AUDIO_EOS"))

    def frame(cue: Cue) -> torch.Tensor:
        return end if cue.over and cue.script.ending == "stop" else cue.frame

    def generate(hidden: torch.Tensor, *heads: object, **sampling: object) -> torch.Tensor:
        return torch.stack([frame(cue) for cue in prompter.cues(hidden)])

    prompter.sign(attribute(talker, "model"))
    attribute(talker, "local_transformer.generate_frame")
    talker.local_transformer.generate_frame = generate


def _request(script: Script, talker: Any) -> Prompt:
    information: dict[str, Any] = {"codes": {"ref": torch.full((_PROMPT_TOKENS, _CODEC.codebooks), moss.PAD)}}
    if script.ending == "other stop":
        information["max_new_frames"] = [len(script.frames)]
    return Prompt({"prompt_token_ids": [1] * _PROMPT_TOKENS, "additional_information": information}, len(script.frames))


MODEL = EngineModel(
    pipeline="moss_tts_realtime",
    codec=_CODEC,
    write=partial(moss.write, _CODEC, _CONFIG),
    prompt_talker=_prompt_talker,
    request=_request,
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 1},),
    max_frames=moss.MAX_FRAMES,
)
