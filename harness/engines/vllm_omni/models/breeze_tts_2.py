"""Breeze TTS 2: small chunks, for Qwen3-TTS's stage that keeps state. A voice goes to the talker alone."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ....core.sweep import Job
from ..codecs.qwen import CODEC, PRETRAINED, remembered
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.internals import attribute, named
from ..engine.model import DUMMY_TALKER, Checkpoint, EngineModel, Prompt
from ..engine.prompter import Prompter, Script, one_hot
from ..engine.qwen_codec import write_codec

_STOP = 2051
_ROPE = {"factor": 32.0, "low_freq_factor": 0.125, "high_freq_factor": 0.5, "original_max_position_embeddings": 16}
_CONFIG = {
    "model_type": "breeze",
    "architectures": ["BreezeForConditionalGeneration"],
    "backbone_model_type": "qwen3",
    "text_encoder_proj_type": "linear",
    "backbone_config": TALKER,
    "text_encoder_config": {**TALKER, "vocab_size": 256, "dropout_rate": 0.0},
    "depth_decoder_config": {
        **TALKER,
        "num_codebooks": CODEC.codebooks,
        "vocab_size": _STOP,
        "audio_embed_size": TALKER["hidden_size"],
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 1e4, **_ROPE},
    },
}
_PROMPT_TOKENS = 12


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    write_tokenizer(folder)
    decoder = write_codec(folder, job, replace(PRETRAINED, repository=None, subfolder="audio_tokenizer"))
    return Checkpoint.of(decoder, CODEC, job)


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    sample = attribute(talker, "_first_code_sampler.sample")

    def first_codes(logits: list[torch.Tensor], *arguments: object) -> Any:
        cues = prompter.cues(torch.cat(logits))
        codes = (_STOP if cue.over else int(cue.frame[0]) for cue in cues)
        return sample([one_hot([code], row) for code, row in zip(codes, logits, strict=True)], *arguments)

    def predict(hidden: torch.Tensor, first: torch.Tensor, **others: object) -> torch.Tensor:
        return torch.cat([first[:, None], torch.stack([cue.frame[1:] for cue in prompter.cues(hidden)])], dim=1)

    def encode_text(*, req_ids: list[str], model_intermediate_buffer: Any, **others: object) -> None:
        """The real encoder replays graphs, which would pass for the decoder's."""
        for each in (model_intermediate_buffer[name] for name in req_ids):
            embeds = talker.embed_input_ids(torch.zeros(_PROMPT_TOKENS))
            each |= {} if "breeze_state" in each else {"breeze_prepared": {"embeds": embeds}}

    prompter.sign(attribute(talker, "model"))
    # The sampler is given only logits, so the head passes the signature on to them.
    torch.nn.init.eye_(attribute(talker, "lm_head.weight"))
    talker._first_code_sampler.sample = first_codes
    attribute(talker, "depth_decoder").generate_frames = predict
    talker.preprocess_batch = encode_text


class _Tokenizer:
    def encode(self, text: str, **options: object) -> list[int]:
        return [1] * _PROMPT_TOKENS


def _request(script: Script, talker: Any) -> Prompt:
    build = named("vllm_omni.model_executor.models.breeze_tts_2.prompt:build_breeze_prompt")
    return Prompt(build(_Tokenizer(), "Some words."), len(script.frames))


MODEL = EngineModel(
    pipeline="breeze",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    graphs=True,
    not_checked=("requests with a guidance_scale, which talk beside a silent companion",),
    stage_settings=DUMMY_TALKER,
    context=remembered,
    # The files' ramp overrides the first chunk's size, and the stage takes no chunk above the steady size.
    variations=({"codec_chunk_frames": 7},),
    split_prompts=False,
    # Past two attention windows. Every chunk of 5 frames is owed the decode of 77.
    max_frames=160,
)
