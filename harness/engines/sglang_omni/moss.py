"""The codec of both MOSS-TTS models: causal transformers between patches, with a ring of keys for each request."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...core.blame import Double
from ...core.building import Recipe, real_decoder
from ...core.instances import twin
from ...core.truth import Codec, Truth
from ...errors import Unsupported
from ...loading.source import member
from ...weights.pretrained import Pretrained
from .seams import Mounted, Site
from .talking import Talker, TalkerRequest

# Four attention windows. The one-shot decode's masks grow with the square of the length.
MAX_FRAMES = 500
CHOICES = (
    ("stream_chunk_frames", (1, 3, 40)),
    ("initial_chunk_frames", (0, 1)),
    ("coalesce_floor_frames", (1, 2)),
    ("stream_slots", (1, 2)),
)
_WIDTH = 16


def _config(codec: Codec, channels: int) -> dict[str, Any]:
    """The real one is the checkpoint's. This has the first codec's strides; the window is the target's default."""
    layers = {"num_heads": 2, "num_layers": 1, "d_model": _WIDTH, "dim_feedforward": 2 * _WIDTH, "layer_scale": 0.01}
    layers |= {"causal": True, "conv_layout": True}
    kinds = {"module_type": "Transformer", "norm": "layer_norm", "positional_embedding": "rope", "gating": "none"}
    stages = []
    for patch, width in (*[(2, 2 * _WIDTH)] * 3, (codec.hop_samples // 8,) * 2):
        stages.append({**kinds, **layers, "input_dimension": _WIDTH, "output_dimension": width})
        stages.append({"module_type": "PatchedPretransform", "patch_size": patch})
    return {
        "sampling_rate": codec.sample_rate // channels,
        "downsample_rate": codec.hop_samples // channels,
        "decoder_kwargs": stages,
        "quantizer_kwargs": {"input_dim": _WIDTH, "num_quantizers": codec.codebooks},
        # The target knows the first codec by its config's silence about channels.
        **({"number_channels": channels} if channels > 1 else {}),
    }


def _run(model: Any, codes: torch.Tensor) -> Any:
    lengths = codes.new_full((len(codes),), codes.shape[-1])
    return model.decoder(model.quantizer.decode_codes(codes.transpose(0, 1)), lengths)[0]


def mount_codec(
    site: Site,
    codec: Codec,
    pretrained: Pretrained,
    talker: Callable[[TalkerRequest], Talker],
    *,
    channels: int,
    processor: dict[str, Double],
) -> Mounted:
    """`processor` is what the factory's loader of that name returns."""
    job = site.job
    find = partial(member, job.source.module("models.moss_tts.audio_tokenizer"))
    if job.dtype != torch.float32:
        raise Unsupported("MOSS-TTS's codec chooses its own precision, so it runs once, as float32")
    model, vocoder = (
        find("MossAudioTokenizerVocoder"),
        find("MossAudioVocoder"),
    )
    recipe = Recipe(
        build=lambda settings: model(settings, decoder_dtype=job.dtype, compute_dtype=job.dtype),
        run=_run,
        small=_config(codec, channels),
        pretrained=pretrained,
        codebooks=codec.codebooks,
        codebook_size=codec.codebook_size,
        sample_rate=codec.sample_rate,
    )
    decoder = real_decoder(job, recipe)

    def load(*_: object, **__: object) -> Any:
        own: Any = twin(decoder.module)
        own.quantizer.build_decode_cache()
        return vocoder(own, device=str(job.device))

    return Mounted(
        loaders={
            **{name: lambda path, loaded=loaded: loaded for name, loaded in processor.items()},
            "resolve_audio_tokenizer_model_path": lambda *_: "",
            "load_moss_audio_vocoder": load,
        },
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), codec, None, job),
        record=decoder.record,
    )
