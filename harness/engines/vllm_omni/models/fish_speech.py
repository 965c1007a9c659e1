"""Fish Speech: a causal DAC, decoded in overlapping windows."""

from functools import partial
from typing import Any

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....models.decoders.calling import construct, install, vllm_config
from ....models.decoders.fish_speech import build_codec, run_codec
from ....models.decoders.seeding import seeded_decoder
from ....models.streams.windowed import FISH_SPEECH
from ..seams import Model, Mounted, Site, one_shot

SIZES: dict[str, Any] = {"codebooks": 10, "codebook_size": 1024, "sample_rate": 44_100}
CODEC = Codec(**SIZES, hop_samples=2048)


def _mount(site: Site) -> Mounted:
    job, cls = site.job, site.pipeline.stage
    decoder = seeded_decoder(job, partial(build_codec, job.source, cls), run_codec, **SIZES)

    def new_stage(settings: Settings) -> Any:
        stage = construct(cls, vllm_config(job.device, settings))
        install(stage, _codec=decoder.module, _codec_decode_takes_lengths=True)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job, blank_code=0), record=decoder.record)


MODEL = Model(pipeline="fish_qwen3_omni", producer=FISH_SPEECH, codec=CODEC, mount=_mount, windowed=True)
