"""The codecs of MOSS-TTS's three pipelines: transformers that keep each request's keys in a ring."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ....core.building import Recipe, real_decoder
from ....core.frames import Codec
from ....core.sweep import Job
from ....errors import Unsupported
from ....weights.pretrained import MOSS_TTS
from ..functions.moss_tts.codecs import WIDTH, interleaved, patches, transformer
from .checkpoints import TALKER, as_published, write_model, write_tokenizer
from .internals import named
from .model import Checkpoint

PAD = 1024
# For the talkers whose pipelines stop at a token of the real vocabulary.
BACKBONE, TEXT_END = {**TALKER, "vocab_size": 151_680}, 151_645
# Four attention windows. The one-shot decode has 8 positions a frame, and a mask that grows with their square.
MAX_FRAMES = 500

_STAGE = "vllm_omni.model_executor.models.moss_tts.modeling_moss_tts_codec"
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


def _small(codec: Codec) -> dict[str, Any]:
    """The strides mirror those of the mono codec's default encoder, and attention has its default window of 10 s."""
    last = codec.channels * codec.hop_samples // 8
    return {
        "sampling_rate": codec.sample_rate,
        "downsample_rate": codec.hop_samples,
        "number_channels": codec.channels,
        "causal_transformer_context_duration": 10.0,
        "decoder_kwargs": [*[transformer(2 * WIDTH), patches(2)] * 3, transformer(last), patches(last)],
        "quantizer_kwargs": {
            **dict.fromkeys(["input_dim", "rvq_dim", "output_dim"], WIDTH),
            "num_quantizers": codec.codebooks,
            "codebook_size": codec.codebook_size,
            "codebook_dim": 8,
        },
    }


def _build(folder: Path) -> Any:
    """The stage chooses between two classes by the config. It does so in a function of its module, or in a method."""
    stage = named(f"{_STAGE}:MossTTSCodecDecoder")
    if hasattr(stage, "_build_codec"):
        return stage._build_codec(SimpleNamespace(), str(folder))[1]
    return named(f"{_STAGE}:_build_codec")(str(folder))[1]


def write(codec: Codec, talker: Mapping[str, Any], folder: Path, job: Job) -> Checkpoint:
    if job.dtype != torch.float32:
        raise Unsupported("the stage keeps this codec in float32, so it runs only with --dtype float32")
    own, config = folder / "codec", dict[str, Any]()

    def build(settings: Mapping[str, Any]) -> Any:
        # No encoder is needed.
        config.update(settings, encoder_kwargs=[patches(codec.channels * codec.hop_samples)])
        write_model(own, config)
        return _build(own)

    def run(model: Any, codes: torch.Tensor) -> torch.Tensor:
        return interleaved(model.batch_decode(codes_list=list(codes), num_quantizers=codec.codebooks).audio)

    sizes: dict[str, Any] = {name: getattr(codec, name) for name in ("codebooks", "codebook_size", "sample_rate")}
    pretrained = _PRETRAINED if codec.channels == 1 else None
    decoder = real_decoder(job, Recipe(build=build, run=run, small=_small(codec), pretrained=pretrained, **sizes))
    write_model(own, config, as_published(_build(own), decoder.module))
    write_model(folder, {**talker, "dtype": "bfloat16", "codec_model_name_or_path": str(own)})
    write_tokenizer(folder, {"<|im_end|>": talker["eos_token_id"]} if "eos_token_id" in talker else None)
    return Checkpoint.of(decoder, codec, job)
