"""Audex: a causal transformer that looks four frames ahead, with a cache for each request."""

import sys
from typing import Any

import torch

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....loading.source import member
from ....models.decoders.calling import construct, vllm_config
from ....models.decoders.seeding import seeded_decoder
from ....models.streams.incremental import AUDEX
from ....rigs.blame import Given
from ....rigs.hollow import replaced
from ..seams import Model, Mounted, Site, one_shot

SIZES: dict[str, Any] = {"codebooks": 1, "codebook_size": 65_536, "sample_rate": 16_000}
CODEC = Codec(**SIZES, hop_samples=320)
_SMALL = {"hidden_dim": 32, "depth": 2, "heads": 2, "pos_meb_dim": 16, "vq_dim": 32}


def _run(model: Any, codes: torch.Tensor) -> Any:
    return model(model.audex_speech_token_embedder(codes.transpose(1, 2))).reshape(len(codes), 1, -1)


def _mount(site: Site) -> Mounted:
    job, module = site.job, sys.modules[site.pipeline.stage.__module__]
    config = member(module, "AudexCausalSpeechDecoderConfig")(**_SMALL)
    decoder = seeded_decoder(job, lambda: member(module, "AudexCausalSpeechDecoderModel")(config), _run, **SIZES)

    def new_stage(settings: Settings) -> Any:
        with replaced(
            module,
            AudexCausalSpeechDecoderConfig=Given(from_pretrained=lambda path: config),
            AudexCausalSpeechDecoderModel=lambda config: decoder.module,
        ):
            return construct(site.pipeline.stage, vllm_config(job.device, settings))

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(pipeline="audex_tts", producer=AUDEX, codec=CODEC, mount=_mount)
