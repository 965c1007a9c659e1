"""Step-Audio2: the thinker samples codes and text from one vocabulary.

Each chunk is flow matching over new frames only, with caches, and the vocoder crossfades. The stage has one voice.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....core.sweep import Job
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.flows import MAX_FRAMES
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script
from ..engine.token2wav import CODEC, hear_recordings, narrow, write_token2wav

_STOP, _WORD, _FIRST_CODE = 256, 65, 151696
_PADDING = _FIRST_CODE + CODEC.codebook_size
_LLM = {**TALKER, "vocab_size": _PADDING + 1, "architectures": ["Qwen2ForCausalLM"], "eos_token_id": _STOP}
_CONFIG = {
    "model_type": "step_audio_2",
    "architectures": ["StepAudio2ForCausalLM"],
    "text_config": _LLM,
    "eos_token_id": _STOP,
    "audio_encoder_config": {"n_audio_state": 8, "n_audio_head": 1, "n_audio_layer": 1},
}


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    write_tokenizer(folder, {"<|im_end|>": _STOP, "<audio_patch>": _STOP + 1})
    return write_token2wav(folder / "token2wav", folder / "assets" / "default_female.wav", job)


def _prepare(job: Job) -> None:
    from transformers import AutoConfig, PretrainedConfig, Qwen2Config

    class Config(PretrainedConfig):  # type: ignore[misc]
        """A real checkpoint brings this class with it."""

        model_type = "step_audio_2"

        def __init__(self, text_config: Any = None, **others: Any) -> None:
            self.text_config = Qwen2Config.from_dict(text_config or {})
            super().__init__(**others)

    AutoConfig.register(Config.model_type, Config)
    hear_recordings()


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    with narrow():
        yield
        # Left to itself, the stage would load its decoder in its first step.
        for layer in worker.model_runner.model.modules():
            getattr(layer, "_ensure_models_loaded", lambda: None)()


def _choice(cue: Cue) -> Any:
    """Its other way to end is to pad its audio, and say a word, before it stops."""
    if not cue.over:
        return _FIRST_CODE + cue.frame[0]
    last = [_PADDING, _WORD, _STOP] if cue.script.ending == "other stop" else [_STOP]
    return last[min(cue.step - len(cue.script.frames), len(last) - 1)]


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    model = attribute(talker, "get_language_model")()
    prompter.sign(attribute(model, "model"))
    prompter.choose(attribute(model, "logits_processor"), _choice)


def _request(script: Script, talker: Any) -> Prompt:
    return Prompt({"prompt": "Some words."}, len(script.frames))


def _first_chunk(settings: object) -> int:
    sizes = named("vllm_omni.model_executor.models.step_audio2.step_audio2_constants:DEFAULT_STREAM_CONFIG")
    return int(attribute(sizes, "chunk_size") + attribute(sizes, "pre_lookahead_len"))


MODEL = EngineModel(
    pipeline="step_audio_2",
    codec=CODEC,
    write=_write,
    prepare=_prepare,
    loading=_loading,
    prompt_talker=_prompt_talker,
    request=_request,
    sampled=True,
    not_checked=("the encoders of a voice", "text between codes"),
    chunk_frames=_first_chunk,
    max_frames=MAX_FRAMES,
)
