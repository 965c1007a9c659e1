"""How a model says where its pretrained decoder is, and the checkpoints that more than one engine loads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...fixtures.higgs_codec import CHECKPOINT_PREFIX


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """The decoder is the tensors under `prefix` whose remaining name matches `wanted`, a regular expression.

    They are in `subfolder` of `repository`, in `weights_file` or in the shards that its index lists. With no
    `repository`, `--weights` must name one or a folder. `section` is the keys that lead to the decoder's settings in
    `config_file`, or None if it takes none from there. Where those settings have a key of `assumes`, they must have
    its value too. A name that the decoder lacks is tried with each of `renames`, which is a part of the name in the
    checkpoint and the same part in the decoder.
    """

    repository: str | None
    revision: str = "main"
    prefix: str = ""
    wanted: str = ".*"
    subfolder: str = ""
    weights_file: str = "model.safetensors"
    config_file: str = "config.json"
    section: tuple[str, ...] | None = ()
    assumes: Mapping[str, object] = field(default_factory=dict)
    renames: tuple[tuple[str, str], ...] = ()

    def wants(self, name: str) -> bool:
        return bool(re.fullmatch(self.wanted, name))

    def holds(self, tensor: str) -> bool:
        return tensor.startswith(self.prefix) and self.wants(tensor.removeprefix(self.prefix))


QWEN3_OMNI = Pretrained(
    repository="Qwen/Qwen3-Omni-30B-A3B-Instruct",
    revision="26291f793822fb6be9555850f06dfe95f2d7e695",
    prefix="code2wav.",
    section=("code2wav_config",),
    assumes={"num_quantizers": 16},
)

HIGGS_AUDIO_V3 = Pretrained(
    repository="bosonai/higgs-audio-v3-tts-4b",
    revision="a7f70853f163c4cccbdd27ce9a80dd97961fc581",
    prefix=CHECKPOINT_PREFIX,
    # The checkpoint also holds the codec's encoders and training statistics.
    wanted=r"fc2\..*|acoustic_decoder\..*|quantizer\.quantizers\.[0-7]\.(codebook\.(embed|weight)|project_out\..*)",
    section=None,
    renames=((".codebook.embed", ".codebook.weight"), (".codebook.weight", ".codebook.embed")),
)

VOXTRAL_TTS = Pretrained(
    repository="mistralai/Voxtral-4B-TTS-2603",
    prefix="audio_tokenizer.",
    wanted=r"(quantizer|decoder_blocks|output_proj)\..*",
    weights_file="consolidated.safetensors",
    config_file="params.json",
    section=("multimodal", "audio_tokenizer_args"),
    assumes={"sampling_rate": 24_000, "pretransform_patch_size": 240, "acoustic_dim": 36},
)

# Each engine has its own names for this codec's layers, and so its own `renames`.
MOSS_TTS = Pretrained(
    repository="OpenMOSS-Team/MOSS-Audio-Tokenizer",
    wanted=r"(quantizer|decoder)\..*",
    assumes={"sampling_rate": 24_000, "downsample_rate": 1920, "number_channels": 1},
)
