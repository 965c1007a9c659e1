"""Voxtral TTS: a causal transformer, decoded in overlapping windows. The context travels in a header among the ids."""

import sys
from functools import partial
from typing import Any

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....models.decoders.calling import assemble, install
from ....models.decoders.seeding import seeded_decoder
from ....models.decoders.voxtral_tts import SIZES, build_codec, run_codec
from ....models.streams.windowed import VOXTRAL_TTS
from ....rigs.blame import Given
from ....rigs.hollow import fresh_copy, replaced
from ..pipelines import registered_class
from ..seams import Model, Mounted, Site, one_shot

CODEC = Codec(**SIZES, hop_samples=1920)


def _mount(site: Site) -> Mounted:
    job = site.job
    module = sys.modules[registered_class(job.source, "VoxtralTTSAudioTokenizer").__module__]
    decoder = seeded_decoder(job, partial(build_codec, module), run_codec, **SIZES, tables=("embedding_sum",))
    assert decoder.module is not None
    # The stage always asks for BF16, whatever the weights are in.
    tokenizer, platform = fresh_copy(decoder.module), Given(device_type=job.device.type)
    install(tokenizer, decode=lambda codes, dtype=None: decoder.decode(codes))

    def new_stage(settings: Settings) -> Any:
        stage = assemble(site.pipeline.stage, model_stage=site.pipeline.role, audio_tokenizer=tokenizer)
        stage.forward = replaced(module, current_omni_platform=platform)(stage.forward)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(pipeline="voxtral_tts", producer=VOXTRAL_TTS, codec=CODEC, mount=_mount, windowed=True)
