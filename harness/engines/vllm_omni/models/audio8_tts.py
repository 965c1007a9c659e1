"""Audio8 TTS: a causal DAC, decoded in overlapping windows."""

from functools import partial
from typing import Any

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....models.decoders.audio8_tts import SIZES, build_codec
from ....models.decoders.calling import construct, install, vllm_config
from ....models.decoders.seeding import seeded_decoder
from ....models.streams.windowed import AUDIO8_TTS
from ..seams import Model, Mounted, Site, one_shot

CODEC = Codec(**SIZES, hop_samples=2048)


def _mount(site: Site) -> Mounted:
    job = site.job
    decoder = seeded_decoder(job, partial(build_codec, job.source), lambda codec, codes: codec.decode(codes), **SIZES)

    def new_stage(settings: Settings) -> Any:
        stage = construct(site.pipeline.stage, vllm_config(job.device, settings))
        install(stage, _codec=decoder.module, _codec_device=job.device)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job, blank_code=0), record=decoder.record)


MODEL = Model(pipeline="arktts", producer=AUDIO8_TTS, codec=CODEC, mount=_mount, windowed=True)
