"""Audex: a thinker samples codes from its own vocabulary, for a causal transformer that looks four frames ahead.

The thinker stops on its end of speech, or on its end of text.
"""

from pathlib import Path
from typing import Any

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ....core.truth import Codec
from ....weights.pretrained import Pretrained
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, EngineModel, Prompt
from ..engine.prompter import SIGNATURE_WIDTH, Cue, Prompter

_STAGE = "vllm_omni.model_executor.models.audex.audex_code2wav"
_SIZES: dict[str, Any] = {"codebooks": 1, "codebook_size": 65_536, "sample_rate": 16_000}
_CODEC = Codec(**_SIZES, hop_samples=320)
_DECODER = {"hidden_dim": 32, "depth": 2, "heads": 2, "pos_meb_dim": 16, "vq_dim": 32}
_PRETRAINED = Pretrained(
    repository="nvidia/Nemotron-Labs-Audex-2B",
    subfolder="audex_causal_speech_decoder",
    assumes={"sample_rate": _CODEC.sample_rate, "hop_length": _CODEC.hop_samples},
)
_TEXT_END, _SPEECH_END, _FIRST_CODE = 256, 131_076, 131_077
_ROOT = {"model_type": "nemotron_labs_audex"}
# The published thinker brings its own config class. transformers' Nemotron has the same fields.
_THINKER = {
    **TALKER,
    "model_type": "nemotron",
    "architectures": ["NemotronDenseForCausalLM"],
    "hidden_size": SIGNATURE_WIDTH,
    "vocab_size": _FIRST_CODE + _CODEC.codebook_size,
    "tie_word_embeddings": True,
    "eos_token_id": _TEXT_END,
}


def _run(model: Any, codes: Any) -> Any:
    return model(model.audex_speech_token_embedder(codes.transpose(1, 2))).reshape(len(codes), 1, -1)


def _write(folder: Path, job: Job) -> Checkpoint:
    from transformers import AutoConfig, PretrainedConfig

    config, cls = (named(f"{_STAGE}:AudexCausalSpeechDecoder{part}") for part in ("Config", "Model"))
    recipe = Recipe(build=lambda own: cls(config(**own)), run=_run, small=_DECODER, pretrained=_PRETRAINED, **_SIZES)
    decoder = real_decoder(job, recipe)
    # The published folders hold their config classes as code. No code of a checkpoint's is run here.
    root: Any = type("Root", (PretrainedConfig,), _ROOT)
    for each in (config, root):
        AutoConfig.register(each.model_type, each, exist_ok=True)
    settings = {name: value for name, value in decoder.module.config.to_diff_dict().items() if name != "auto_map"}
    write_model(folder / _PRETRAINED.subfolder, settings, decoder.module.state_dict())
    write_model(thinker := folder / "checkpoint_folder_audiogen", _THINKER)
    write_tokenizer(thinker, {"<|im_end|>": _TEXT_END})
    write_model(folder, _ROOT)
    return Checkpoint.of(decoder, _CODEC, job)


def _token(cue: Cue) -> int:
    if cue.over:
        return _SPEECH_END if cue.script.ending == "stop" else _TEXT_END
    return _FIRST_CODE + int(cue.frame[0])


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    prompter.sign(attribute(talker, "model"))
    prompter.choose(attribute(talker, "logits_processor"), _token)


MODEL = EngineModel(
    pipeline="audex_tts",
    codec=_CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=lambda script, talker: Prompt({"prompt_token_ids": [1] * 12}, len(script.frames)),
    not_checked=("guidance, which a request asks for with cfg_scale",),
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 3, "decoder_emit_chunk_frames": 1},),
)
