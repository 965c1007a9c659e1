"""MOSS-TTS's two codecs, small and seeded: v1 is mono, and v2 stereo."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from .....core.building import seeded_decoder
from .....core.sweep import Job
from .....errors import Unsupported
from .....loading.layout import MODELS
from .....loading.source import Source, member
from .....weights.decoder import Decoder

FOLDER = f"{MODELS}.moss_tts"
CODEBOOKS, CODEBOOK_SIZE, FRAME_RATE = 12, 1024, 12.5
# The real attention window is 125 frames. A shorter one lets small cases reach its end.
WINDOW_FRAMES = 30
WIDTH = 16


def patches(size: int) -> dict[str, Any]:
    return {"module_type": "PatchedPretransform", "patch_size": size}


def transformer(output_width: int) -> dict[str, Any]:
    widths = {"input_dimension": WIDTH, "output_dimension": output_width, "d_model": 32, "dim_feedforward": 64}
    layers = {"num_heads": 2, "num_layers": 1, "norm": "layer_norm", "positional_embedding": "rope", "gating": "none"}
    return {"module_type": "Transformer", "causal": True, "layer_scale": 0.01, "conv_layout": True, **widths, **layers}


def interleaved(audio: torch.Tensor) -> torch.Tensor:
    """`[..., channels, samples]` → `[..., 1, samples × channels]`, so that one oracle serves mono and stereo."""
    return audio.transpose(-1, -2).flatten(-2).unsqueeze(-2)


def _run(codec: Any, codes: torch.Tensor) -> torch.Tensor:
    return interleaved(codec.batch_decode(codes_list=list(codes), num_quantizers=CODEBOOKS).audio)


def _precision(decoder: Decoder) -> torch.dtype:
    """The coarsest dtype that a layer gives during a decode."""
    dtypes: set[torch.dtype] = set()

    def note(layer: object, inputs: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and output.is_floating_point():
            dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note), torch.inference_mode():
        decoder.decode(decoder.codes(0)[None, :, :2].to(decoder.device))
    return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)


@dataclass(frozen=True)
class Version:
    file: str
    channels: int
    sample_rate: int

    @property
    def hop_samples(self) -> int:
        """Of all channels together."""
        return round(self.channels * self.sample_rate / FRAME_RATE)

    @property
    def sizes(self) -> dict[str, Any]:
        return {"codebooks": CODEBOOKS, "codebook_size": CODEBOOK_SIZE, "sample_rate": self.channels * self.sample_rate}

    def build(self, source: Source) -> Any:
        module, last = source.module(f"{FOLDER}.{self.file}"), self.hop_samples // 2
        widths = dict.fromkeys(["input_dim", "rvq_dim", "output_dim"], WIDTH)
        config = member(module, "MossAudioTokenizerConfig")(
            sampling_rate=self.sample_rate,
            downsample_rate=self.hop_samples // self.channels,
            number_channels=self.channels,
            causal_transformer_context_duration=WINDOW_FRAMES / FRAME_RATE,
            encoder_kwargs=[patches(self.hop_samples)],
            decoder_kwargs=[transformer(2 * WIDTH), patches(2), transformer(last), patches(last)],
            quantizer_kwargs={**widths, "num_quantizers": CODEBOOKS, "codebook_size": CODEBOOK_SIZE, "codebook_dim": 8},
        )
        return member(module, "MossAudioTokenizerModel")(config)

    def decoder(self, job: Job) -> Decoder:
        """The codec chooses its own precision, by device. It runs under that dtype alone, so the result is true."""
        decoder = seeded_decoder(replace(job, dtype=torch.float32), partial(self.build, job.source), _run, **self.sizes)
        if (chosen := _precision(decoder)) != job.dtype:
            name = str(chosen).removeprefix("torch.")
            raise Unsupported(
                f"this codec computes in {name} on {job.device.type}, so it runs only with --dtype {name}"
            )
        return decoder


V1, V2 = Version("audio_tokenizer", 1, 24_000), Version("audio_tokenizer_v2", 2, 48_000)
