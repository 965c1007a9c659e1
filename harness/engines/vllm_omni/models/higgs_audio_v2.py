"""Higgs Audio v2."""

from dataclasses import replace
from functools import partial

from .....oracles.tail_cases import CODEBOOKS
from ..codecs.higgs import CODEC, mount
from ..seams import Model
from ..streams.common import CHUNKS, LEFTS, configured_left
from ..streams.payloads import window
from ..streams.producer import Producer
from .higgs_audio_v3 import CUT_OFF, RAMP_DOWN
from .higgs_audio_v3 import PRODUCER as HIGGS_AUDIO_V3

PRODUCER = Producer(
    pipelines=("higgs_audio_v2",),
    deploys="higgs_audio_v2.*",
    # `sample` lays the codes out in the same delay pattern, and the codec's stage does not undo it.
    talker=replace(HIGGS_AUDIO_V3.talker, endings={"with-last-row": RAMP_DOWN, "limit": CUT_OFF}),
    read=window(CODEBOOKS),
    options={**CHUNKS, **LEFTS},
    least_context=configured_left(25),
)


MODEL = Model(pipeline="higgs_audio_v2", producer=PRODUCER, codec=CODEC, mount=partial(mount, "v2"), windowed=True)
