"""MiMo-Audio: a talker that mixes steps of text with patches of audio, and a decoder that is not causal.

Each chunk is decoded behind a window of its past.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ....core.building import real_decoder
from ....core.sweep import Job
from ....core.truth import Truth
from ..codecs.mimo import CHANNELS, CODEC, STEPS, recipe
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, Connector, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

_SPECIAL = {"endoftext": 151_643, "im_end": 151_645, "sosp": 151_665, "eosp": 151_666, "empty": 151_667}
_SPECIAL |= {"sostm": 151_670, "eostm": 151_671, "eot": 151_672}
# So many patches follow each step of text.
_RUN = 5
# The target's rotary sections fix the size of a head.
_WIDTH = 128
_CONFIG = {
    **TALKER,
    "model_type": "qwen2",
    "architectures": ["MiMoAudioModel"],
    "vocab_size": 151_680,
    **dict.fromkeys(["hidden_size", "head_dim", "local_dim"], _WIDTH),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "local_attn_heads"], 1),
    **dict.fromkeys(["local_layers", "input_local_layers"], 1),
    "local_ffn_dim": 16,
    "input_local_dim": 16,
    "group_size": STEPS,
    "audio_channels": CHANNELS,
}


def _write(folder: Path, job: Job) -> Checkpoint:
    cls, settings = named("vllm_omni.model_executor.models.mimo_audio.mimo_audio_code2wav:MiMoAudioTokenizer"), {}

    def build(given: Mapping[str, Any]) -> Any:
        settings.update({**given, "encoder_layers": 0})
        return cls(cls.config_class(**settings))

    decoder = real_decoder(job, recipe(build))
    write_model(folder, _CONFIG)
    write_tokenizer(folder, {f"<|{name}|>": token for name, token in _SPECIAL.items()})
    write_model(folder / "codec", settings, decoder.module.state_dict())
    # The front end reads it too, before any stage loads.
    os.environ["MIMO_AUDIO_TOKENIZER_PATH"] = str(folder / "codec")
    truth = Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, job, blank_code=0)
    return Checkpoint(truth, decoder.record)


def _among_patches(cue: Cue) -> Cue:
    """With the steps of text left out of its count."""
    return cue._replace(step=cue.step + -cue.step // (_RUN + 1))


def _token(cue: Cue) -> int:
    if _among_patches(cue).over:
        return _SPECIAL["eostm" if cue.script.ending == "stop" else "im_end"]
    return _SPECIAL["empty"] if cue.step % (_RUN + 1) else 1


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    def predict(*, local_embeds: torch.Tensor, **others: object) -> torch.Tensor:
        patches = [_among_patches(cue).frame for cue in prompter.cues(local_embeds)]
        return torch.stack(patches).reshape(-1, STEPS, CHANNELS)

    model = attribute(talker, "fused_thinker_talker")
    prompter.sign(attribute(model, "model"))
    prompter.choose(attribute(model, "lm_head"), _token)
    attribute(model, "hidden_states_downcast").forward = lambda hidden: hidden
    attribute(model, "local_forward")
    model.local_forward = predict


def _request(script: Script, talker: Any) -> Prompt:
    patches = len(script.frames)
    return Prompt({"prompt_token_ids": [1] * 12}, patches - -patches // _RUN)


def _context(settings: Connector, delivered: int) -> tuple[int, int]:
    """The producer raises a setting of under 40."""
    return min(delivered, max(40, int(settings.get("codec_left_context_frames", 0)))), 0


MODEL = EngineModel(
    pipeline="mimo_audio",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    # Their padding moves every sample, which would hide all else.
    not_checked=("the decoder's graphs, which mimo-audio/graph checks",),
    context=_context,
    variations=({"codec_chunk_frames": 7, "codec_left_context_frames": 45},),
    # The one-shot decode's attention grows with the square of the length, at 16 positions a patch.
    max_frames=300,
)
