"""Audex: a causal transformer that looks four frames ahead, with a cache for each request."""

import sys
from typing import Any

import torch

from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....core.instances import replaced
from ....core.truth import Codec
from ....loading.source import name_in
from ....weights.building import Recipe, real_decoder
from ....weights.pretrained import Pretrained
from ..seams import Model, Mounted, Site, one_shot
from ..stages import construct, vllm_config
from ..streams.common import CHUNKS, INITIAL, token_from
from ..streams.payloads import increment
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Step, Talker

PRODUCER = Producer(
    pipelines=("audex_tts",),
    deploys="audex_(tts|s2s).*",
    # The thinker samples codes and text from one vocabulary. The producer refuses an utterance with no code on purpose.
    talker=Talker(
        codebooks=1,
        codebook_size=65536,
        say=token_from(131077),
        pause=Step(),
        endings={"after-last-row": Ending((Step(),)), "limit": LIMIT},
        may_be_silent=False,
    ),
    read=increment(1),
    options={**CHUNKS, INITIAL: (3, 1, 30)},
)


SIZES: dict[str, Any] = {"codebooks": 1, "codebook_size": 65_536, "sample_rate": 16_000}
CODEC = Codec(**SIZES, hop_samples=320)
_SMALL = {"hidden_dim": 32, "depth": 2, "heads": 2, "pos_meb_dim": 16, "vq_dim": 32}
PRETRAINED = Pretrained(
    repository="nvidia/Nemotron-Labs-Audex-2B",
    subfolder="audex_causal_speech_decoder",
    assumes={"sample_rate": CODEC.sample_rate, "hop_length": CODEC.hop_samples},
)


def _run(model: Any, codes: torch.Tensor) -> Any:
    return model(model.audex_speech_token_embedder(codes.transpose(1, 2))).reshape(len(codes), 1, -1)


def _mount(site: Site) -> Mounted:
    job, module = site.job, sys.modules[site.pipeline.stage.__module__]
    names = (
        name_in(module, "AudexCausalSpeechDecoderConfig", "pos_meb_dim", "vq_dim"),
        name_in(module, "AudexCausalSpeechDecoderModel", "config_class", "forward"),
    )
    config, model = (getattr(module, name) for name in names)
    recipe = Recipe(build=lambda own: model(config(**own)), run=_run, small=_SMALL, pretrained=PRETRAINED, **SIZES)
    decoder = real_decoder(job, recipe)
    built: Any = decoder.module

    def new_stage(settings: Settings) -> Any:
        loaders = {names[0]: Double(from_pretrained=lambda path: built.config), names[1]: lambda config: built}
        with replaced(module, **loaders):
            return construct(site.pipeline.stage, vllm_config(job.device, settings))

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(pipeline="audex_tts", producer=PRODUCER, codec=CODEC, mount=_mount)
