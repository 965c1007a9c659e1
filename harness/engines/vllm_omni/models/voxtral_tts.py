"""Voxtral TTS: a causal transformer, decoded in overlapping windows. The context travels in a header among the ids.

The talker takes each frame's first code from logits, and the others from a flow, all inside a graph. A replay runs no
Python, so here the hidden state holds the frame itself, and the hooks that read it are operations on tensors.
"""

import base64
import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from ....core.sweep import Job
from ....errors import SeamproofError
from ....weights.pretrained import VOXTRAL_TTS
from ..codecs.voxtral import CODEBOOK_SIZE, CODEBOOKS, CODEC, END_OF_AUDIO, FIRST_CODE
from ..engine.checkpoints import TALKER, as_published
from ..engine.internals import attribute, named, swapped
from ..engine.model import Checkpoint, EngineModel, Prompt, configured_context
from ..engine.prompter import Cue, Prompter, one_hot
from ..functions.voxtral_tts import build_tokenizer, tokenizer_decoder

_FOLDER = "vllm_omni.model_executor.models.voxtral_tts"
_CAPTURE = "_enable_acoustic_transformer_cudagraph"
_WIDTH = TALKER["hidden_size"]
_LAYERS = {"dim": _WIDTH, "n_layers": 1, "head_dim": 32, "hidden_dim": _WIDTH, "n_heads": 2, "n_kv_heads": 2}
_SPECIAL_TOKENS, _AUDIO, _BEGIN_AUDIO = 40, 24, 25
_VOCABULARY = _SPECIAL_TOKENS + 256
_VOICE, _VOICE_FRAMES = "speaker", 4


def _write_tokenizer(folder: Path) -> None:
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    special = {each["rank"]: each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
    special |= {_AUDIO: "[AUDIO]", _BEGIN_AUDIO: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"}
    sizes = {"default_vocab_size": _VOCABULARY, "default_num_special_tokens": _SPECIAL_TOKENS}
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tokenizer = {
        "config": {**sizes, "version": "v7", "pattern": r"[\s\S]"},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None} for n in range(256)
        ],
        "special_tokens": [
            {"rank": n, "token_str": special.get(n, f"<SPECIAL_{n}>"), "is_control": True}
            for n in range(_SPECIAL_TOKENS)
        ],
        "audio": {"sampling_rate": CODEC.sample_rate, "frame_rate": 12.5, "audio_encoding_config": spectrogram},
    }
    (folder / "tekken.json").write_text(json.dumps(tokenizer))


def _write(folder: Path, job: Job) -> Checkpoint:
    module = importlib.import_module(
        named(f"{_FOLDER}.voxtral_tts_audio_tokenizer:VoxtralTTSAudioTokenizer.__module__")
    )
    decoder = tokenizer_decoder(job, module)
    audio = decoder.module.config.audio_config
    # With one step, the flow lands where its velocity points.
    flow = {**_LAYERS, "input_dim": _WIDTH, "n_decoding_steps": 1}
    talker = {"acoustic_transformer_args": flow, "audio_encoding_args": {"sampling_rate": CODEC.sample_rate}}
    parts = {
        "audio_model_args": {**audio["audio_model_args"], **talker},
        "audio_tokenizer_args": {**audio["codec_args"], "voice": {_VOICE: 0}},
    }
    text = {"vocab_size": _VOCABULARY, "norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 65_536}
    (folder / "voice_embedding").mkdir(parents=True)
    torch.save(torch.zeros(_VOICE_FRAMES, _WIDTH, dtype=torch.bfloat16), folder / "voice_embedding" / f"{_VOICE}.pt")
    config = {"model_type": "voxtral_tts", **_LAYERS, **text, "multimodal": parts}
    (folder / VOXTRAL_TTS.config_file).write_text(json.dumps(config))
    state = as_published(build_tokenizer(module, audio["codec_args"]), decoder.module)
    tensors = {VOXTRAL_TTS.prefix + name: each.clone() for name, each in state.items() if VOXTRAL_TTS.wants(name)}
    embedding = torch.zeros(len(state["audio_token_embedding.embeddings.weight"]), _WIDTH)
    tensors["mm_audio_embeddings.audio_codebook_embeddings.embeddings.weight"] = embedding
    save_file(tensors, folder / VOXTRAL_TTS.weights_file)
    _write_tokenizer(folder)
    return Checkpoint.of(decoder, CODEC, job)


def _held(cue: Cue) -> torch.Tensor:
    """The first code as its id, and the others as the flow's levels from 0."""
    return torch.cat([torch.tensor([END_OF_AUDIO if cue.over else FIRST_CODE + cue.frame[0]]), cue.frame[1:]])


def _velocity(x_t: torch.Tensor, llm_proj: torch.Tensor, **time: object) -> torch.Tensor:
    """The second half of the batch has no hidden state, for guidance. With the same velocity, that changes nothing."""
    levels = llm_proj[: len(llm_proj) // 2, 1:CODEBOOKS].float().repeat(2, 1)
    return levels * (2 / (CODEBOOK_SIZE - 1)) - 1 - x_t.float()


def _prompt_talker(stage: Any, prompter: Prompter) -> None:
    def hold_frames(module: object, arguments: object, hidden: torch.Tensor) -> torch.Tensor:
        held = torch.zeros_like(hidden)
        held[:, :CODEBOOKS] = torch.stack([_held(cue) for cue in prompter.cues(prompter.signed(hidden))])
        return held

    attribute(stage, "model").register_forward_hook(hold_frames)
    flow = attribute(stage, "model.acoustic_transformer")
    attribute(flow, "semantic_codebook_output").register_forward_hook(
        lambda module, given, logits: one_hot(given[0][:, 0].long(), logits)
    )
    attribute(flow, "llm_projection").register_forward_hook(lambda module, given, projected: given[0])
    attribute(flow, "_predict_velocity")
    flow._predict_velocity = _velocity
    attribute(stage, _CAPTURE)()
    wrapper = attribute(stage, "_cudagraph_acoustic_transformer")
    if not attribute(stage, "_vllm_config.model_config.enforce_eager") and not (wrapper and wrapper.graphs):
        raise SeamproofError(
            "the talker captured no graph, and would go eager in silence; look for a capture that failed"
        )


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    """The talker's graphs are captured once it has its hooks."""
    with swapped(named(f"{_FOLDER}.voxtral_tts:VoxtralTTSForConditionalGeneration"), _CAPTURE, lambda stage: None):
        yield
    if tokenizer := attribute(worker, "model_runner.model.audio_tokenizer"):
        # The stage always asks for BF16, whatever its weights are in.
        decode = tokenizer.decode
        tokenizer.decode = lambda codes, dtype=None: decode(codes, dtype=job.dtype)


_TOKENS = [1, _BEGIN_AUDIO, *[_AUDIO] * _VOICE_FRAMES, *[_SPECIAL_TOKENS + 65] * 5, _BEGIN_AUDIO]

MODEL = EngineModel(
    pipeline="voxtral_tts",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=lambda script, talker: Prompt(
        {"prompt_token_ids": list(_TOKENS), "additional_information": {"voice": [_VOICE]}}, len(script.frames)
    ),
    loading=_loading,
    context=configured_context,
    variations=({"codec_chunk_frames_at_begin": 2},),
    # The one-shot decode's attention grows with the square of the length, and takes 7 GB at the 2,047 that are allowed.
    max_frames=500,
)
