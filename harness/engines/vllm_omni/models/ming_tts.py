"""Ming TTS: a talker of latent patches, which its producer sends once each, for a transformer with a cache."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....core.instances import replaced
from ....core.truth import Codec
from ....loading.definitions import home
from ....loading.source import Source, member, name_in
from ....weights.building import Recipe, real_decoder
from ..fields import require_fields
from ..pipelines import registered_class
from ..seams import Model, Mounted, Site, one_shot
from ..stages import assemble, construct, vllm_config
from ..streams.common import CHUNK, CHUNKS, INITIAL, INITIALS
from ..streams.payloads import frames_of, meta, split
from ..streams.producer import Producer
from ..talker import Ending, Moment, Step, Talker

_PATCH = (4, 2)


def _say_ming(moment: Moment) -> Step:
    return Step({"ming_latent_patch": moment.row.reshape(1, *_PATCH).float(), "ming_has_patch": torch.tensor([True])})


def _read_ming(payload: Any, settings: Settings) -> Chunk:
    """A frame here is a latent patch. The codes are only a placeholder."""
    latent = meta(payload, "latent")
    return Chunk() if latent is None else split(frames_of(latent.flatten(), 8, "by-frame"))


def _adapt_ming(producer: Producer, source: Source) -> Producer:
    require_fields(source, "latent")
    return producer


PRODUCER = Producer(
    pipelines=("ming_tts",),
    deploys="ming_tts.*",
    # The language model's `forward` samples a patch at every step, and decides to stop from that same step.
    talker=Talker(
        codebooks=8,
        codebook_size=1024,
        say=_say_ming,
        endings={"with-last-row": Ending()},
        unsaid=("ming_decode_step", "ming_stop_reason"),
    ),
    read=_read_ming,
    adapt=_adapt_ming,
    options={"latent_chunk_size": CHUNKS[CHUNK], "initial_latent_chunk_size": INITIALS[INITIAL]},
)


SIZES: dict[str, Any] = {"codebooks": 8, "codebook_size": 1024, "sample_rate": 24_000}
# Each of a patch's latents is stretched to four positions, and each position is a hop of the inverse STFT.
# The real hop is as long, but at 44.1 kHz, and its frames would have more samples than a `Codec` allows.
_STRETCH, _STFT_HOP = 4, 480
CODEC = Codec(**SIZES, hop_samples=_PATCH[0] * _STRETCH * _STFT_HOP)
# The real transformer's sizes, its window among them, are in the checkpoint's config.
_BACKBONE = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
_BACKBONE |= {"vocab_size": 1, "num_hidden_layers": 2, "max_window_layers": 0}
_BACKBONE |= {"use_sliding_window": True, "sliding_window": 64}
_SMALL = {
    "patch_size": _STRETCH,
    "enc_kwargs": {"backbone": {**_BACKBONE, "num_hidden_layers": 4}, "input_dim": _STFT_HOP, "latent_dim": _PATCH[1]},
    "dec_kwargs": {"backbone": _BACKBONE, "output_dim": _STFT_HOP, "latent_dim": _PATCH[1]},
}


def _latents(rows: torch.Tensor) -> torch.Tensor:
    """`[..., frames, 8]` codes as latents between -2 and 2, which BF16 holds exactly."""
    return ((rows % 251 - 125) / 64).reshape(*rows.shape[:-2], -1, _PATCH[1])


def _say_latents(moment: Moment) -> Step:
    return Step({**_say_ming(moment).output, "ming_latent_patch": _latents(moment.row)[None]})


def _run(vae: Any, codes: torch.Tensor) -> Any:
    return vae.decode(_latents(codes.transpose(1, 2)))[0]


def _mount(site: Site) -> Mounted:
    job, cls = site.job, registered_class(site.job.source, "MingAudioVAEModel")
    module = home(cls)
    vae_name = name_in(module, "AudioVAE", "encode_latent", "decode")
    vae_class = member(module, vae_name)

    def build(settings: Mapping[str, Any]) -> Any:
        vae = vae_class(vae_class.config_class(**settings))
        vae.encoder = None
        return vae

    decoder = real_decoder(job, Recipe(build=build, run=_run, small=_SMALL, pretrained=None, **SIZES))
    # The real config accepts only the full sizes.
    sizes = {"sample_rate": CODEC.sample_rate, "patch_size": _PATCH[0], "latent_dim": _PATCH[1]}
    config = Double(audio_tokenizer_config=_SMALL, validate=lambda: None, **sizes)
    loaders = {
        name_in(module, "MingTTSConfig", "from_hf_config"): Double(from_hf_config=lambda _: config),
        vae_name: lambda _: decoder.module,
    }

    def new_stage(settings: Settings) -> Any:
        with replaced(module, **loaders):
            return assemble(site.pipeline.stage, model=construct(cls, vllm_config(job.device, settings)))

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(
    pipeline="ming_tts",
    producer=replace(PRODUCER, talker=replace(PRODUCER.talker, say=_say_latents)),
    codec=CODEC,
    mount=_mount,
    # Ten attention windows, and into the third chunk. A frame lasts 0.32 s.
    max_frames=40,
)
