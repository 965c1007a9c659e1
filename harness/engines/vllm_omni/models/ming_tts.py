"""Ming TTS: a talker of latent patches, which its producer sends once each."""

from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ..streams.common import CHUNK, CHUNKS, INITIAL, INITIALS
from ..streams.payloads import frames_of, meta, split
from ..streams.producer import Producer
from ..talker import Ending, Moment, Step, Talker

_PATCH = (4, 2)


def _say_ming(moment: Moment) -> Step:
    return Step({"ming_latent_patch": moment.row.reshape(1, *_PATCH).float(), "ming_has_patch": torch.tensor([True])})


def _read_ming(payload: Any, settings: Settings) -> Chunk:
    """A frame here is a latent patch. The codes are only a placeholder."""
    latent = meta(payload, "latent")
    return Chunk() if latent is None else split(frames_of(latent.flatten(), 8, "by-frame"))


PRODUCER = Producer(
    pipelines=("ming_tts",),
    deploys="ming_tts.*",
    # The language model's `forward` samples a patch at every step, and decides to stop from that same step.
    talker=Talker(codebooks=8, codebook_size=1024, say=_say_ming, endings={"with-last-row": Ending()}),
    read=_read_ming,
    options={"latent_chunk_size": CHUNKS[CHUNK], "initial_latent_chunk_size": INITIALS[INITIAL]},
)
