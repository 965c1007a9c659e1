"""MiMo-Audio: a decoder that is not causal, decoded in overlapping windows. A frame is a patch of four codec steps."""

from dataclasses import replace
from functools import partial
from typing import Any

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....models.decoders.calling import assemble, vllm_config
from ....models.decoders.mimo_audio import CHANNELS, HOP_SAMPLES, SIZES, STEPS, build_codec, run_codec, stage_around
from ....models.decoders.seeding import seeded_decoder
from ....models.streams.windowed import MIMO_AUDIO
from ....rigs.stream_talker import Moment, Step
from ..pipelines import registered_class
from ..seams import Model, Mounted, Site, one_shot

CODEC = Codec(**SIZES, hop_samples=HOP_SAMPLES)


def _say(moment: Moment) -> Step:
    return Step({"codes.audio": moment.row.reshape(1, 1, STEPS, CHANNELS).transpose(2, 3)})


def _mount(site: Site) -> Mounted:
    """Eagerly: the graph wrapper's padding moves every sample, as `mimo-audio/graph` shows, and hides all else."""
    job = site.job
    decoder = seeded_decoder(job, partial(build_codec, job.source), run_codec, **SIZES, tables=("embed",))
    cls = registered_class(job.source, "MiMoAudioToken2WavModel")

    def new_stage(settings: Settings) -> Any:
        inner = stage_around(cls, decoder.module, None, job.device)
        inner.vllm_config = vllm_config(job.device, settings)
        return assemble(site.pipeline.stage, model_stage=site.pipeline.role, token2wav=inner)

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job, blank_code=0), record=decoder.record)


MODEL = Model(
    pipeline="mimo_audio",
    producer=replace(MIMO_AUDIO, talker=replace(MIMO_AUDIO.talker, say=_say)),
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # The one-shot decode's attention grows with the square of the length, at 16 positions a patch.
    max_frames=300,
)
