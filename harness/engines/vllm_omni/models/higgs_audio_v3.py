"""Higgs Audio v3."""

from functools import partial

from ....models.streams.higgs import HIGGS_AUDIO_V3
from ..higgs import CODEC, mount
from ..seams import Model

MODEL = Model(
    pipeline="higgs_multimodal_qwen3", producer=HIGGS_AUDIO_V3, codec=CODEC, mount=partial(mount, "v3"), windowed=True
)
