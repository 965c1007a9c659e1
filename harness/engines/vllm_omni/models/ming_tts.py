"""Ming TTS: a talker of latent patches, for a transformer that keeps a cache for each request. A frame is a patch.

A flow head samples each patch, and a stop head decides in the same step whether it is the last.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ....core.truth import Codec
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

_FOLDER = "vllm_omni.model_executor.models.ming_tts"
# The target refuses any other size of a patch, of the talker's width and vocabulary, and any other rate.
_LATENTS, _FEATURES, _WIDTH, _WORDS = 4, 64, 896, 151_936
_SIZES: dict[str, Any] = {"codebooks": 8, "codebook_size": 1024, "sample_rate": 44_100}
# Each latent is stretched to four positions, and each is a hop of the inverse STFT. The real hop is 882, with which a
# frame would have more samples than a `Codec` allows.
_STRETCH, _STFT_HOP = 4, 480
CODEC = Codec(**_SIZES, hop_samples=_LATENTS * _STRETCH * _STFT_HOP)
# The real transformer's sizes, its window among them, are in the checkpoint's config.
_BACKBONE = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
_BACKBONE |= {"vocab_size": 1, "num_hidden_layers": 2, "max_window_layers": 0}
_BACKBONE |= {"use_sliding_window": True, "sliding_window": 64}
_ENCODER = {"backbone": {**_BACKBONE, "num_hidden_layers": 4}, "input_dim": _STFT_HOP, "hop_size": _STFT_HOP}
_VAE = {
    "patch_size": _STRETCH,
    "enc_kwargs": {**_ENCODER, "latent_dim": _FEATURES},
    "dec_kwargs": {"backbone": _BACKBONE, "output_dim": _STFT_HOP, "latent_dim": _FEATURES},
}
_HEAD = {"depth": 0}
_CONFIG = {
    "model_type": "dense",
    "architectures": ["MingTTSForConditionalGeneration"],
    "llm_config": {**TALKER, "hidden_size": _WIDTH, "vocab_size": _WORDS},
    "ditar_config": _HEAD,
    "aggregator_config": _HEAD,
    "audio_tokenizer_config": _VAE,
}


def _constant(name: str) -> Any:
    return named(f"{_FOLDER}.constants:{name}")


def _latents(frames: torch.Tensor) -> torch.Tensor:
    """`[batch, frames, codebooks]` as `[batch, latents, features]` between -2 and 2, which BF16 holds exactly."""
    factors = torch.arange(1, _LATENTS * _FEATURES // CODEC.codebooks + 1, device=frames.device)
    return (((frames[..., None] + 1) * factors % 251 - 125) / 64).reshape(len(frames), -1, _FEATURES)


def _heads() -> dict[str, torch.Tensor]:
    """The talker's loader insists on these."""
    heads = {
        "linear_proj_audio": named(f"{_FOLDER}.ming_tts_llm:Aggregator")(_FEATURES, llm_input_dim=_WIDTH, **_HEAD),
        "flowloss": named(f"{_FOLDER}.ming_tts_llm:FlowLoss")(_FEATURES, _WIDTH, **_HEAD),
        "stop_head": nn.Linear(_WIDTH, 2),
        "spk_head": nn.Linear(_constant("SPEAKER_EMBEDDING_DIM"), _WIDTH),
    }
    return {name: torch.zeros(each.shape).bfloat16() for name, each in nn.ModuleDict(heads).named_parameters()}


def _write(folder: Path, job: Job) -> Checkpoint:
    def build(settings: Mapping[str, Any]) -> Any:
        cls = named(f"{_FOLDER}.ming_tts_audio_vae:AudioVAE")
        return cls(cls.config_class(**settings))

    def run(vae: Any, codes: torch.Tensor) -> Any:
        return vae.decode(_latents(codes.transpose(1, 2)))[0]

    decoder = real_decoder(job, Recipe(build=build, run=run, small=_VAE, pretrained=None, **_SIZES))
    write_model(folder, _CONFIG, {**_heads(), **dict(decoder.module.named_parameters("audio"))})
    write_tokenizer(folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": _constant("TEXT_EOS_TOKEN_ID")}))
    return Checkpoint.of(decoder, CODEC, job)


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    def sample(*, z: torch.Tensor, **others: object) -> torch.Tensor:
        return _latents(torch.stack([cue.frame for cue in prompter.cues(z)])[:, None]).to(z.dtype)

    def stops(cue: Cue) -> int:
        return cue.script.ending == "stop" and cue.step + 1 >= len(cue.script.frames)

    prompter.sign(attribute(talker, "model.model"))
    prompter.choose(attribute(talker, "model.stop_head"), lambda cue: int(stops(cue)))
    attribute(talker, "model.flowloss").sample = sample


def _request(script: Script, talker: Any) -> Prompt:
    """The pipeline overrides a request's token limit, so its limit of patches serves for that and as its other stop."""
    frames = len(script.frames)
    limit = frames if script.ending in ("limit", "other stop") else _constant("MAX_DECODE_STEPS")
    information = {_constant("KEY_MAX_DECODE_STEPS"): torch.tensor(limit, dtype=torch.int32)}
    return Prompt({"prompt_token_ids": [1] * 12, "additional_information": information}, frames)


MODEL = EngineModel(
    pipeline="ming_tts",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    not_checked=("the graph of the talker's flow head",),
    variations=({"latent_chunk_size": 3, "initial_latent_chunk_size": 1},),
    chunk_frames=lambda settings: int(settings.get("latent_chunk_size", 25)),
    # The talker cannot stop any sooner.
    min_frames=5,
    # Fifteen attention windows, and into the third chunk.
    max_frames=60,
)
