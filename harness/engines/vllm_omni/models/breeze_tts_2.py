"""Breeze TTS 2: small chunks, for Qwen3-TTS's stage that keeps state. The voice goes to the talker alone."""

from dataclasses import replace
from functools import partial

from ....models.streams.common import CHUNK
from ....models.streams.incremental import BREEZE_TTS_2
from ..qwen_codec import CODEC, mount_tokenizer, remembered
from ..seams import Model

MODEL = Model(
    pipeline="breeze",
    # The deploy files' ramp overrides the first chunk's size, and the stage takes no chunk above the steady size.
    producer=replace(BREEZE_TTS_2, least_context=remembered, options={CHUNK: (7, 10, 16, 25)}),
    codec=CODEC,
    mount=partial(mount_tokenizer, subfolder="audio_tokenizer"),
    windowed=True,
    # Past two attention windows. Every chunk of 5 frames is owed the decode of 77.
    max_frames=160,
)
