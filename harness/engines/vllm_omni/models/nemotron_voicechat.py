"""Nemotron VoiceChat: a thinker says a token for each frame that it hears, and the talker a frame for each token.

The producer sends the whole prefix each time, or only new frames in a session. The codec caches by request.
"""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ...nemotron import CODEC, PRETRAINED, SIZES, SMALL
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.internals import attribute, named, swapped
from ..engine.model import Checkpoint, Duplex, EngineModel, Prompt
from ..engine.prompter import Prompter, Script

_FOLDER = "vllm_omni.model_executor.models.nemotron_voicechat"
_NEMO = f"{_FOLDER}.nemo_vendored"
_WIDTH, _WORDS, _PROMPT = TALKER["hidden_size"], 264, [1] * 3
_HEARD_RATE, _HEARD_SAMPLES = 16_000, 1280
# The length of the speaker's prompt, which the duplex deploy file states.
_SPEAKER_SECONDS, _SPEAKER_FRAMES = 3.0, 37
_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<SPECIAL_12>"}
_SPECIAL = {**dict(zip(_TOKENS.values(), (1, 2, 12), strict=True)), **{f"<SPECIAL_{n}>": n for n in (20, 21, 22)}}
# With no Mamba layer, whose kernels need a GPU.
_THINKER = {**TALKER, "model_type": "nemotron_h", "hybrid_override_pattern": "*", "vocab_size": _WORDS}
_THINKER |= {"mamba_num_heads": 2, "mamba_head_dim": 8, "n_groups": 1, "ssm_state_size": 8}
_THINKER |= {"max_position_embeddings": 8192}
_ASR = "nemo.collections.asr.modules"
_PERCEPTION = {
    "preprocessor": {"_target_": f"{_ASR}.AudioToMelSpectrogramPreprocessor", "features": 16, "normalize": "NA"},
    "encoder": {
        "_target_": f"{_ASR}.ConformerEncoder",
        "feat_in": 16,
        "n_layers": 1,
        "d_model": 8,
        "n_heads": 1,
        "conv_norm_type": "layer_norm",
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "causal_downsampling": True,
        "att_context_size": [4, 0],
        "att_context_style": "chunked_limited",
        "conv_context_size": "causal",
    },
    "modality_adapter": {"_target_": "nemo.collections.speechlm2.modules.perception.IdentityConnector", "d_model": 8},
    "output_dim": _WIDTH,
}
_OFF = ("random_target_masking", "use_subword_flag_emb", "use_bos_eos_emb", "use_gated_fusion_for_text_audio")
_TALKER = {
    **dict.fromkeys(_OFF, False),
    "backbone_type": "gemma3_text",
    "backbone_config": TALKER,
    "cas_config": {"backbone_type": "bert", "backbone_config": {**TALKER, "vocab_size": 1}},
    "context_hidden_size": None,
    "disable_eos_prediction": True,
    "mog_head_config": {"intermediate_size": 8, "num_layers": 1, "num_predictions": 2, "low_rank": None},
}


def _speech(folder: Path, codec: Mapping[str, Any]) -> dict[str, Any]:
    talker = {**_TALKER, **{name: codec[name] for name in ("latent_size", "num_quantizers", "codebook_size")}}
    rates = dict.fromkeys(["source_sample_rate", "target_sample_rate"], CODEC.sample_rate)
    return {
        "data": {**rates, "frame_length": 0.08, "audio_prompt_duration": _SPEAKER_SECONDS},
        "model": {**_TOKENS, "pretrained_lm_name": str(folder), "tts_config": talker, "codec_config": dict(codec)},
    }


def _talkers_weights(speech: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The loaders of the thinker and of the talker insist on these."""
    perception = named(f"{_NEMO}.perception:AudioPerceptionModule")(named("omegaconf:DictConfig")(_PERCEPTION))
    return {
        **perception.state_dict(prefix="stt_model.perception."),
        **named(f"{_NEMO}.duplex_ear_tts:DuplexEARTTS")(speech).state_dict(prefix="tts_model."),
        **{f"stt_model.{n}.weight": torch.zeros(_WORDS, _WIDTH) for n in ("embed_tokens", "function_head", "lm_head")},
        "tts_model.audio_prompt_latents.Aria": torch.zeros(1, _SPEAKER_FRAMES, _WIDTH),
    }


def _write(folder: Path, job: Job) -> Checkpoint:
    stage = named(f"{_FOLDER}.nemotron_voicechat_code2wav:NemotronVoiceChatCode2Wav")
    settings: dict[str, Any] = {}
    # It needs the requests' ids only to keep a cache for each.
    cached = "request_ids" in inspect.signature(stage.forward).parameters

    def build(given: Mapping[str, Any]) -> Any:
        settings.update(given)
        return named(f"{_NEMO}.ear_tts_vae_codec:RVQVAEModel")(named("omegaconf:DictConfig")(settings))

    def run(codec: Any, codes: torch.Tensor) -> Any:
        """With a cache, even an empty one, the audio comes 8 samples later than without."""
        cache = named(f"{_NEMO}.ear_tts_vae_codec:CausalConv1dCache")() if cached else None
        return codec.decode(codes.transpose(1, 2), cache=cache)[0]

    decoder = real_decoder(job, Recipe(build=build, run=run, small=SMALL, pretrained=PRETRAINED, **SIZES))
    write_tokenizer(folder, _SPECIAL)
    # The front end would ask the hub for the tokenizer, whatever the config says.
    os.environ["NEMOTRON_VOICECHAT_LLM_PATH"] = str(folder)
    speech, thinker = _speech(folder, settings), {"perception": _PERCEPTION}
    config = {
        "model_type": "nemotron_voicechat",
        "model": {"stt": {"model": thinker}, "speech_generation": speech},
        "thinker_text_config": _THINKER,
        "use_incremental_codec_cache": True,
    }
    write_model(folder, config, _talkers_weights(speech) | decoder.module.state_dict(prefix=PRETRAINED.prefix))
    return Checkpoint.of(decoder, CODEC, job)


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    """A thinker of zeros says token 0, which is a word."""
    yield
    if thinker := getattr(worker.model_runner.model, "language_model", None):
        for weight in thinker.parameters():
            weight.data.zero_()


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    """It steps a backbone of its own, or for sessions one in vLLM, whose first step makes no frame."""
    step_session = attribute(talker, "_step_session")

    def step(session: dict[str, Any]) -> Any:
        name = next(name for name, each in attribute(talker, "_sessions").items() if each is session)
        frame = prompter.cue(name, session["step"] - session["prompt_len"]).frame[None, None]
        with swapped(attribute(talker, "tts.tts_model"), "generate_step", lambda *_, **options: (frame, None, None)):
            return step_session(session)

    def predict(hidden: torch.Tensor) -> torch.Tensor:
        cue = prompter.cues(hidden)[0]
        return cue._replace(step=cue.step - 1).frame[None, None]

    if backbone := getattr(talker, "backbone", None):
        prompter.sign(backbone)
        attribute(talker, "_mog_graph").run = predict
    else:
        talker._step_session = step


def _request(script: Script, talker: Any) -> Prompt:
    """The talker stops when the thinker's tokens are used up, and those end by their limit."""
    frames = len(script.frames) + 64 * (script.ending == "abort")
    heard = {"nvc_audio": torch.zeros(frames * _HEARD_SAMPLES), "nvc_sr": _HEARD_RATE, "nvc_prompt_token_ids": _PROMPT}
    inputs = {"prompt_token_ids": [*_PROMPT, _SPECIAL[_TOKENS["pad_token"]]], "additional_information": heard}
    return Prompt(inputs, frames + 64, thinker_tokens=frames)


MODEL = EngineModel(
    pipeline="nemotron_voicechat",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    duplex=Duplex(
        {"instructions": "a", "extra_body": {"auto_response": True}},
        {"audio": bytes(4 * _HEARD_SAMPLES), "format": "pcm_f32le", "sample_rate_hz": _HEARD_RATE},
    ),
    loading=_loading,
    not_checked=("the talker's graphs",),
    context=lambda settings, delivered: (delivered, 0),
    variations=({"codec_chunk_frames": 2},),
    split_prompts=False,
    # Every payload repeats the whole prefix.
    max_frames=200,
)
