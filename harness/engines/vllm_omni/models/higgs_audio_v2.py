"""Higgs Audio v2."""

from functools import partial

from ....models.streams.higgs import HIGGS_AUDIO_V2
from ..higgs import CODEC, mount
from ..seams import Model

MODEL = Model(
    pipeline="higgs_audio_v2", producer=HIGGS_AUDIO_V2, codec=CODEC, mount=partial(mount, "v2"), windowed=True
)
