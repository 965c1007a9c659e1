"""Qwen3-Omni: overlapping windows, for a decoder that holds the last 555 samples of each back."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ......fixtures.tracer import Tracer, voices
from ......oracles.crop_cases import Call, Graphs, Request
from ......oracles.frames import Chunk
from ......oracles.stream_cases import Settings
from .....core.blame import Double
from .....core.crops.driver import Mount
from .....core.instances import fresh_copy, replaced
from .....core.sweep import Job
from .....core.truth import Codec
from .....errors import Unsupported
from .....loading.source import Source
from .....weights.building import real_decoder
from .....weights.decoder import Decoder
from .....weights.piper import is_piper
from ...codecs.qwen import NARROW, make_gentle
from ...seams import Model, Mounted, Site, one_shot
from ...stages import construct, vllm_config
from ...streams.audio import TracedStage
from ...streams.common import AUDIO, CHUNKS, INITIAL, INITIALS, LEFT, LEFTS, if_flat, row_under, zeros_under
from ...streams.payloads import FLAT_CODES, window
from ...streams.producer import Producer
from ...talker import Ending, Talker, number_in
from .calls import CODEBOOK_SIZE, CODEBOOKS, GEOMETRY, SAMPLE_RATE, load
from .decoders import recipe

_ZEROS = zeros_under(AUDIO, CODEBOOKS)


def _omni_player(source: Source) -> TracedStage:
    tracer = Tracer(voices(CODEBOOKS, CODEBOOK_SIZE), GEOMETRY, anchored=False)
    new_engine = load(source).mount_packer(Mount(tracer, GEOMETRY, None, torch.device("cpu")))

    def play(chunks: Sequence[Chunk], windows: Sequence[torch.Tensor]) -> Any:
        return new_engine()(windows, Call(tuple(Request(len(chunk.window), len(chunk.left)) for chunk in chunks)))

    return TracedStage(GEOMETRY, SAMPLE_RATE, play)


def _omni_context(settings: Settings, delivered: int) -> tuple[int, int]:
    """The initial chunk does not count as context for the third chunk on. The audio shows whether any is missed."""
    return min(max(0, delivered - number_in(settings, INITIAL, 0)), number_in(settings, LEFT, 25)), 0


PRODUCER = Producer(
    pipelines=("qwen3_omni_moe", "qwen3_omni_moe_async_chunk"),
    deploys="qwen3_omni_(moe|duplex).*",
    # `talker_preprocess` gives zeros for any span of prompt, and the talker may stop on such a step. The realtime
    # endpoint makes the request resumable, with a segment for each piece of input.
    talker=Talker(
        codebooks=CODEBOOKS,
        codebook_size=CODEBOOK_SIZE,
        prefill=lambda reference: _ZEROS,
        say=row_under(AUDIO),
        endings={"with-last-row": Ending(), "after-last-row": Ending((_ZEROS,))},
    ),
    read=window(CODEBOOKS),
    # The decoder holds the end of each window back for the next, which needs a frame of context to deliver it.
    options={**CHUNKS, **INITIALS, LEFT: tuple(left for left in LEFTS[LEFT] if left)},
    least_context=_omni_context,
    resumable=True,
    adapt=if_flat({AUDIO: FLAT_CODES}),
    player=_omni_player,
)


CODEC = Codec(
    codebooks=CODEBOOKS,
    codebook_size=CODEBOOK_SIZE,
    hop_samples=GEOMETRY.hop_samples,
    trim_samples=GEOMETRY.trim_samples,
)
# Those of the wrapper's own buckets that the shipped windows of 4, 29 and 50 frames meet. It captures a batch of one.
GRAPHS = Graphs((4, 32, 50))


def _context(settings: Settings, delivered: int) -> tuple[int, int]:
    """The first chunk is context for the second, and does not count for the others."""
    first = number_in(settings, INITIAL, 0)
    return min(delivered if delivered <= first else delivered - first, number_in(settings, LEFT, 25)), 0


def _decoder(job: Job) -> Decoder:
    if is_piper(job.weights):
        raise Unsupported("Piper holds back more than a first chunk, so it cannot stand in for a streamed decoder")
    return real_decoder(job, replace(recipe(job), small=NARROW, adjust=make_gentle))


def _mount(site: Site) -> Mounted:
    job, qwen, cls = site.job, load(site.job.source), site.pipeline.stage
    decoder = _decoder(job)
    assert decoder.module
    module, graphs = fresh_copy(decoder.module), qwen.has_graphs and not site.deploy.decoder.enforce_eager
    if graphs:
        qwen.enable_graphs(module, GRAPHS, job.device)

    def new_stage(settings: Settings) -> Any:
        parts = Double(thinker_config=Double(), talker_config=Double(), code2wav_config=module.config)
        model = {"hf_config": parts, "multimodal_config": Double(), "model_stage": site.pipeline.role}
        config = vllm_config(job.device, settings, **model)
        config.with_hf_config = lambda *config, **options: None
        loader = {"init_vllm_registered_model": lambda **_: fresh_copy(module), "maybe_prefix": lambda _, name: name}
        with replaced(sys.modules[cls.__module__], **loader):
            return construct(cls, config)

    truth = one_shot(decoder, CODEC, job, blank_code=0)
    return Mounted(new_stage=new_stage, truth=truth, record=decoder.record, graphs=graphs)


MODEL = Model(
    pipeline="qwen3_omni_moe",
    producer=replace(PRODUCER, least_context=_context),
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # Many attention windows. The talker allows 4,095 frames, and each is decoded three times over.
    max_frames=1000,
)
