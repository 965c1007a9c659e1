"""The codec of Qwen3-TTS and Breeze, which has a folder of its own in their checkpoints."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....core.building import Recipe, real_decoder
from ....core.sweep import Job
from ....weights.decoder import Decoder
from ....weights.pretrained import Pretrained
from ..codecs.qwen import NARROW, SIZES, make_gentle
from .checkpoints import TALKER, write_model
from .internals import named

_STAGE = "vllm_omni.model_executor.models.qwen3_tts.qwen3_tts_code2wav"
_DECODER = {**NARROW, "latent_dim": 32, "codebook_dim": 16, "head_dim": 16}
# No request has a recording, so the encoder is built and never run.
_ENCODER = {
    **TALKER,
    "num_filters": 2,
    "codebook_dim": 8,
    "vector_quantization_hidden_dimension": 8,
    "upsample_groups": 64,
    "codebook_size": 2,
    "num_quantizers": 2,
}


def write_codec(folder: Path, job: Job, pretrained: Pretrained) -> Decoder:
    config = named(f"{_STAGE}:Qwen3TTSTokenizerV2Config")
    cls = named(f"{_STAGE}:Qwen3TTSTokenizerV2Decoder")
    settings: dict[str, Any] = {}

    def build(given: Mapping[str, Any]) -> Any:
        settings.update(model_type=config.model_type, decoder_config=dict(given), encoder_config=_ENCODER)
        return cls._from_config(config(decoder_config=dict(given)).decoder_config)

    recipe = Recipe(build=build, small=_DECODER, pretrained=pretrained, adjust=make_gentle, **SIZES)
    decoder = real_decoder(job, recipe)
    write_model(tokenizer := folder / pretrained.subfolder, settings, decoder.module.state_dict(), pretrained.prefix)
    (tokenizer / "preprocessor_config.json").write_text(
        json.dumps({"feature_extractor_type": "EncodecFeatureExtractor"})
    )
    return decoder
