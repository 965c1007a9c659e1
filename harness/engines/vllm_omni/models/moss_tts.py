"""MOSS-TTS Realtime: new frames only, for a codec of transformers that keeps each request's keys in a ring.

The talker's local transformer samples a whole frame. It stops on an end code, or after the frames that were asked for.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ....core.sweep import Job
from ....core.truth import Codec
from ....errors import Unsupported
from ....weights.building import Recipe, real_decoder
from ....weights.pretrained import MOSS_TTS
from ..engine.checkpoints import TALKER, as_published, write_model, write_tokenizer
from ..engine.internals import attribute, named
from ..engine.model import Checkpoint, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script
from ..functions.moss_tts.codecs import WIDTH, patches, transformer

_STAGE = "vllm_omni.model_executor.models.moss_tts.modeling_moss_tts_codec"
_SIZES: dict[str, Any] = {"codebooks": 16, "codebook_size": 1024, "sample_rate": 24_000}
_CODEC = Codec(**_SIZES, hop_samples=1920)
_PAD, _TEXT_PAD, _TEXT_END = 1024, 256, 257
_PROMPT_TOKENS = 12

# The strides mirror those of the codec's default encoder, and attention has its default window of 10 s.
_DECODER = {
    "sampling_rate": _CODEC.sample_rate,
    "downsample_rate": _CODEC.hop_samples,
    # The newer class, which some stages build for every checkpoint, is stereo unless it is told.
    "number_channels": 1,
    "causal_transformer_context_duration": 10.0,
    "decoder_kwargs": [*[transformer(2 * WIDTH), patches(2)] * 3, transformer(240), patches(240)],
    "quantizer_kwargs": {
        **dict.fromkeys(["input_dim", "rvq_dim", "output_dim"], WIDTH),
        "num_quantizers": _CODEC.codebooks,
        "codebook_size": _CODEC.codebook_size,
        "codebook_dim": 8,
    },
}
_PRETRAINED = replace(
    MOSS_TTS,
    renames=(
        (".self_attn.in_projs.0.", ".attn.in_proj."),
        (".self_attn.out_projs.0.", ".attn.out_proj."),
        *((f".linear{number}.", f".ff{number}.") for number in (1, 2)),
        *((f".layer_scale_{number}.", f".ls{number}.") for number in (1, 2)),
        (".input_proj.", ".in_proj."),
        (".output_proj.", ".out_proj."),
    ),
)
_CONFIG = {
    "model_type": "moss_tts_realtime",
    "architectures": ["MossTTSRealtime"],
    "dtype": "bfloat16",
    "language_config": {**TALKER, "vocab_size": 260, "pad_token_id": _TEXT_PAD},
    "local_config": TALKER,
    "vocab_size": 260,
    "text_pad": _TEXT_PAD,
    "bos_token_id": _TEXT_PAD,
    "eos_token_id": _TEXT_END,
}


def _run(codec: Any, codes: torch.Tensor) -> Any:
    return codec.batch_decode(codes_list=list(codes), num_quantizers=_CODEC.codebooks).audio


def _build_codec(folder: Path) -> Any:
    """The stage chooses between two classes by the config. It does so in a function of its module, or in a method."""
    stage = named(f"{_STAGE}:MossTTSCodecDecoder")
    if hasattr(stage, "_build_codec"):
        return stage._build_codec(SimpleNamespace(), str(folder))[1]
    return named(f"{_STAGE}:_build_codec")(str(folder))[1]


def _write(folder: Path, job: Job) -> Checkpoint:
    if job.dtype != torch.float32:
        raise Unsupported("the stage keeps this codec in float32, so it runs only with --dtype float32")
    codec = folder / "codec"
    config: dict[str, Any] = {}

    def build(settings: Mapping[str, Any]) -> Any:
        # No encoder is needed.
        config.update(settings, encoder_kwargs=[patches(_CODEC.hop_samples)])
        write_model(codec, config)
        return _build_codec(codec)

    decoder = real_decoder(job, Recipe(build=build, run=_run, small=_DECODER, pretrained=_PRETRAINED, **_SIZES))
    write_model(codec, config, as_published(_build_codec(codec), decoder.module))
    write_model(folder, {**_CONFIG, "codec_model_name_or_path": str(codec)})
    write_tokenizer(folder, {"<|im_end|>": _TEXT_END})
    return Checkpoint.of(decoder, _CODEC, job)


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
    information: dict[str, Any] = {"codes": {"ref": torch.full((_PROMPT_TOKENS, _CODEC.codebooks), _PAD)}}
    if script.ending == "other stop":
        information["max_new_frames"] = [len(script.frames)]
    return Prompt({"prompt_token_ids": [1] * _PROMPT_TOKENS, "additional_information": information}, len(script.frames))


MODEL = EngineModel(
    pipeline="moss_tts_realtime",
    codec=_CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    not_checked=("the moss_tts and moss_tts_local pipelines",),
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 1},),
    # Four attention windows. The one-shot decode has 8 positions a frame, and a mask that grows with their square.
    max_frames=500,
)
