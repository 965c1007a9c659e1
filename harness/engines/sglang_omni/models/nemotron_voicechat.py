"""Nemotron VoiceChat: causal convolutions and an inverse STFT. Its window and its holdback cover all that they read."""

from typing import Any

import torch

from ....core.blame import Double
from ....core.truth import Codec, Truth
from ....loading.source import member
from ....weights.seeding import seeded_decoder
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
_CONTROL_CODES, _SILENCE = torch.arange(3) + CODEC.codebook_size, torch.zeros(CODEC.codebooks, dtype=torch.long)


def _mount(site: Site) -> Mounted:
    def build() -> Any:
        model = member(site.stage.module, "RVQVAEDecoder")(_CONFIG)
        model.control_codes, model.silence_codes = _CONTROL_CODES, _SILENCE
        return model

    decoder = seeded_decoder(site.job, build, lambda model, codes: model(codes[0].T)[None, None], **SIZES)
    assert decoder.module
    checkpoint = {
        ("tts_model.audio_codec.",): decoder.module.state_dict(),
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
            "speech_generation_config": lambda path: {"codec_config": _CONFIG},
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
