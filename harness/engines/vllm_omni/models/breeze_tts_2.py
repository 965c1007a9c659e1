"""Breeze TTS 2: small chunks, for Qwen3-TTS's stage that keeps state. The voice goes to the talker alone."""

from dataclasses import replace
from functools import partial

from ..codecs.qwen import CODEC, mount_tokenizer, remembered
from ..codecs.qwen_tokenizer import PRETRAINED
from ..seams import Model
from ..streams.common import AUDIO, CHUNK, CHUNKS, INITIAL, nothing, row_under
from ..streams.payloads import increment
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Talker

PRODUCER = Producer(
    pipelines=("breeze",),
    deploys="breeze_tts.*",
    # `make_omni_output` gives a frame at every step, the prompt's included, and none for the end token.
    talker=Talker(
        codebooks=16,
        codebook_size=2048,
        say=row_under(AUDIO),
        endings={"after-last-row": Ending((nothing(16),)), "limit": LIMIT},
    ),
    read=increment(16),
    options={**CHUNKS, INITIAL: (3, 1, 30), "codec_chunk_ramp": ((), (2, 4, 8), (7,))},
)


MODEL = Model(
    pipeline="breeze",
    # The deploy files' ramp overrides the first chunk's size, and the stage takes no chunk above the steady size.
    producer=replace(PRODUCER, least_context=remembered, options={CHUNK: (7, 10, 16, 25)}),
    codec=CODEC,
    mount=partial(mount_tokenizer, pretrained=replace(PRETRAINED, repository=None, subfolder="audio_tokenizer")),
    windowed=True,
    # Past two attention windows. Every chunk of 5 frames is owed the decode of 77.
    max_frames=160,
)
