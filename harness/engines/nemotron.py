"""Nemotron VoiceChat's codec, which two engines stream."""

from typing import Any

from ..core.truth import Codec
from ..weights.pretrained import Pretrained

SIZES: dict[str, Any] = {"codebooks": 31, "codebook_size": 1024, "sample_rate": 22_050}
CODEC = Codec(**SIZES, hop_samples=1764)
# The real sizes are in the checkpoint's config. These have its hop, and NeMo's default blocks and kernel.
SMALL: dict[str, Any] = {
    "num_quantizers": CODEC.codebooks,
    "codebook_size": CODEC.codebook_size,
    "wav_to_token_ratio": CODEC.hop_samples,
}
SMALL |= {"n_fft": 16, "hop_length": 4, "rates": [7, 7, 9], "num_blocks": 3, "kernel_size": 7, "groups": 1}
SMALL |= {"latent_size": 16, "base_hidden_size": 4, "channel_mult": [1, 2, 4]}
PRETRAINED = Pretrained(
    repository="nvidia/NVIDIA-NemotronLabs-VoiceChat-11B",
    prefix="tts_model.audio_codec.",
    wanted=r"(decoder|prvq\.mus_list)\..*",
    section=("model", "speech_generation", "model", "codec_config"),
    assumes={name: SMALL[name] for name in ("num_quantizers", "codebook_size", "wav_to_token_ratio")},
)
