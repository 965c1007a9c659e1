"""Nemotron VoiceChat: causal convolutions and an inverse STFT. Its window and its holdback cover all that they read."""

from collections.abc import Mapping
from typing import Any

import torch

from ....core.blame import Double
from ....core.truth import Codec, Truth
from ....loading.source import member
from ....weights.building import Recipe, real_decoder
from ....weights.pretrained import Pretrained
from ..seams import Model, Mounted, Site
from ..talking import Asked, Talker

SIZES: dict[str, Any] = {"codebooks": 31, "codebook_size": 1024, "sample_rate": 22_050}
CODEC = Codec(**SIZES, hop_samples=1764)
# The real sizes are in the checkpoint's config. These have its hop, and NeMo's default blocks and kernel.
_CONFIG: dict[str, Any] = {
    "num_quantizers": CODEC.codebooks,
    "codebook_size": CODEC.codebook_size,
    "wav_to_token_ratio": CODEC.hop_samples,
}
_CONFIG |= {"n_fft": 16, "hop_length": 4, "rates": [7, 7, 9], "num_blocks": 3, "kernel_size": 7, "groups": 1}
_CONFIG |= {"latent_size": 16, "base_hidden_size": 4, "channel_mult": [1, 2, 4]}
PRETRAINED = Pretrained(
    repository="nvidia/NVIDIA-NemotronLabs-VoiceChat-11B",
    prefix="tts_model.audio_codec.",
    wanted=r"(decoder|prvq\.mus_list)\..*",
    section=("model", "speech_generation", "model", "codec_config"),
    assumes={name: _CONFIG[name] for name in ("num_quantizers", "codebook_size", "wav_to_token_ratio")},
)
# No frame that is played holds a control code, so the checkpoint's own are not needed.
_CONTROL_CODES, _SILENCE = torch.arange(3) + CODEC.codebook_size, torch.zeros(CODEC.codebooks, dtype=torch.long)


def _run(model: Any, codes: torch.Tensor) -> Any:
    return model(codes[0].T)[None, None]


def _mount(site: Site) -> Mounted:
    config: dict[str, Any] = {}

    def build(settings: Mapping[str, Any]) -> Any:
        config.update(settings)
        model = member(site.stage.module, "RVQVAEDecoder")(config)
        model.control_codes, model.silence_codes = _CONTROL_CODES, _SILENCE
        return model

    decoder = real_decoder(site.job, Recipe(build=build, run=_run, small=_CONFIG, pretrained=PRETRAINED, **SIZES))
    assert decoder.module
    checkpoint = {
        (PRETRAINED.prefix,): decoder.module.state_dict(),
        "tts_model._control_codes": {"": _CONTROL_CODES},
        "tts_model.codec_silence_tokens": {"": _SILENCE},
    }
    stream = site.member("request_builders", "talker_stream_output_builder")
    state = site.member("payload_types", "NemotronVoiceChatState")

    def talker(asked: Asked) -> Talker:
        def push(row: torch.Tensor) -> None:
            asked.send(stream(asked.id, Double(talker_model_inputs={"stream_chunk": row[None]}), None))

        return Talker(push=push, result=lambda rows: state(codes=rows).to_dict())

    return Mounted(
        loaders={
            "speech_generation_config": lambda path: {"codec_config": config},
            "load_weights_by_prefix": lambda path, prefix: checkpoint[prefix],
            "resolve_dtype": lambda name: site.job.dtype,
        },
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, site.job),
        record=decoder.record,
    )


# Every frame decodes a whole window again, so a longer request only costs more.
MODEL = Model(
    architecture="NemotronVoiceChatForCausalLM",
    folder="nemotron_voicechat",
    stage="code2wav",
    codec=CODEC,
    mount=_mount,
    max_frames=300,
)
