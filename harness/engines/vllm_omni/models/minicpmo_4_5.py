"""MiniCPM-o 4.5: a thinker hands its text to the talker, whose step passes on the code of the one before.

The decoder is Step-Audio2's, behind a stage of its own that batches requests. Their audio begins with silence.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ....core.sweep import Job
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.flows import MAX_FRAMES, SAMPLE_RATE, recording_of
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, EngineModel, Prompt
from ..engine.prompter import Prompter, Script, one_hot
from ..engine.token2wav import CODEC, hear_recordings, narrow, write_token2wav

_FOLDER = "vllm_omni.model_executor.models.minicpmo_4_5"
_SILENCE = torch.full((1, 3), 4218)
# The thinker's tokens around the text that is to be spoken, and the talker's last.
_SPEAK, _SPOKEN, _STOP = 151703, 151704, CODEC.codebook_size
_CONFIG = {
    "model_type": "minicpmo",
    "architectures": ["MiniCPMO"],
    "version": "4.5",
    **TALKER,
    "vocab_size": _SPOKEN + 1,
    "eos_token_id": _SPOKEN,
    "attention_bias": False,
    "init_audio": False,
    "tts_config": {
        **TALKER,
        "llm_dim": TALKER["hidden_size"],
        "num_vq": 1,
        "num_audio_tokens": _STOP + 1,
        "num_text_tokens": 258,
        "audio_bos_token_id": 256,
        "text_eos_token_id": 257,
    },
}
# Every step pads a table to the most tokens in a batch, in Triton's interpreter.
_TEXT_ONLY = {"limit_mm_per_prompt": {"image": 0, "audio": 0, "video": 0}, "max_num_batched_tokens": 512}


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    write_tokenizer(folder)
    return write_token2wav(folder / "assets" / "token2wav", folder / "assets" / "HT_ref_audio.wav", job, _SILENCE)


def _prepare(job: Job) -> None:
    from transformers import AutoConfig

    # A real checkpoint brings a class like this one with it, and the processor that a duplex session loads.
    config = named(f"{_FOLDER}.minicpmo_4_5_omni_llm:MiniCPMOConfig")
    AutoConfig.register(config.model_type, config, exist_ok=True)
    stage = named(f"{_FOLDER}.minicpmo_4_5_omni:MiniCPMO45OmniForConditionalGeneration")
    stage._duplex_data_plane_helper = lambda self: None
    hear_recordings()


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    with narrow():
        yield
    if thinker := getattr(worker.model_runner.model, "thinker", None):
        # With its encoders on, as shipped, the second runner embeds the tokens. Without them it leaves that to this.
        thinker.llm.get_input_embeddings = attribute(thinker, "llm.embed_input_ids")
        # The prompt holds all of the text, so the thinker has only to end it.
        attribute(thinker, "llm.model").register_forward_hook(lambda layer, given, hidden: torch.ones_like(hidden))
        attribute(thinker, "llm.logits_processor").register_forward_hook(
            lambda layer, given, logits: one_hot([_SPOKEN] * len(logits), logits)
        )


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    prompter.sign(attribute(talker, "talker.tts_model"))
    prompter.choose(attribute(talker, "talker.head_code")[0], lambda cue: _STOP if cue.over else cue.frame[0])


def _request(script: Script, talker: Any) -> Prompt:
    inputs: dict[str, Any] = {"prompt_token_ids": [_SPEAK, *b"Some words."]}
    if script.reference is not None:
        key = named(f"{_FOLDER}.pipeline:MINICPMO45_REFERENCE_AUDIO_KEY")
        inputs[key] = recording_of(script.reference), SAMPLE_RATE
    return Prompt(inputs, len(script.frames) + 1)


MODEL = EngineModel(
    pipeline="minicpmo_4_5",
    codec=CODEC,
    write=_write,
    prepare=_prepare,
    loading=_loading,
    prompt_talker=_prompt_talker,
    request=_request,
    sampled=True,
    references=1,
    not_checked=("duplex sessions", "the decoder's graphs and fused kernels", "the encoders of a voice"),
    stage_settings={0: _TEXT_ONLY, 1: _TEXT_ONLY},
    variations=({"codec_chunk_frames": 7},),
    max_frames=MAX_FRAMES,
)
