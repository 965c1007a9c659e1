"""Higgs Audio v3: windows with context on both sides. A voice goes to the talker alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ....core.sweep import Job
from ..codecs.higgs import CODEC, UNUSED_ENCODER
from ..engine.checkpoints import TALKER, write_tokenizer
from ..engine.higgs import HOME, LAG, delayed_row, write_codec
from ..engine.internals import attribute, named, swap
from ..engine.model import DUMMY_TALKER, Checkpoint, Connector, EngineModel, Prompt, configured_context
from ..engine.prompter import Prompter, Script, one_hot

_SPECIAL = {"<|tts|>": 256, "<|text|>": 257, "<|audio|>": 258}
_CONFIG = {
    "model_type": "higgs_multimodal_qwen3",
    "architectures": ["HiggsMultimodalQwen3ForConditionalGeneration"],
    "audio_continuation_id": _SPECIAL["<|audio|>"],
    # The pipeline has its stop tokens built in.
    "eos_token_id": 151_643,
    "text_config": {**TALKER, "vocab_size": 151_680, "tie_word_embeddings": True},
}
_HOLDBACK = "codec_right_holdback_frames"


def _write(folder: Path, job: Job) -> Checkpoint:
    write_tokenizer(folder, _SPECIAL)
    return write_codec(folder, job, "v3", _CONFIG)


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    """The stage has the decoder's widths as literals, and is given the checkpoint's."""
    build = named(name := f"{HOME}:build_higgs_audio_acoustic_decoder")
    written = attribute(worker, "vllm_config.model_config.hf_config.acoustic_model_config")
    widths = {each: written[each] for each in ("decoder_hidden_size", "hidden_size", *UNUSED_ENCODER)}

    def narrow(settings: Mapping[str, Any], device: torch.device) -> Any:
        return build({"acoustic_model_config": {**settings["acoustic_model_config"], **widths}}, device)

    swap(name, narrow)
    yield


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    """Its tokens, and so its stop, follow from its codes."""
    generate = attribute(talker, "modality_head.generate")
    talker.modality_head.generate = lambda hidden: one_hot(
        torch.stack([delayed_row(cue) for cue in prompter.cues(hidden)]), generate(hidden)
    )
    prompter.sign(talker)


def _request(script: Script, talker: Any) -> Prompt:
    # A talker that `postprocess`es its rows hands each on a step after it was sampled.
    late = bool(attribute(talker, "has_postprocess"))
    prompt = [_SPECIAL["<|tts|>"], _SPECIAL["<|text|>"], *[1] * 9, _SPECIAL["<|audio|>"]]
    return Prompt({"prompt_token_ids": prompt}, len(script.frames) + LAG + late)


def _context(settings: Connector, delivered: int) -> tuple[int, int]:
    return configured_context(settings, delivered)[0], int(settings.get(_HOLDBACK, 4))


MODEL = EngineModel(
    pipeline="higgs_multimodal_qwen3",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    loading=_loading,
    not_checked=("the graphs and fused kernels of the codec and the sampler, where a release has them",),
    stage_settings=DUMMY_TALKER,
    context=_context,
    variations=({"codec_chunk_frames": 4, "codec_left_context_frames": 3, _HOLDBACK: 1},),
)
