"""Qwen3-Omni: overlapping windows, for a decoder that holds the last 555 samples of each back."""

import sys
from dataclasses import replace
from typing import Any

from .....oracles.crop_cases import Graphs
from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....errors import Unsupported
from ....models.decoders.calling import construct, vllm_config
from ....models.qwen3_omni_calls import CODEBOOK_SIZE, CODEBOOKS, GEOMETRY, load, transformers_config
from ....models.qwen3_omni_decoders import decoder_for
from ....models.streams.common import INITIAL, LEFT
from ....models.streams.qwen import QWEN3_OMNI
from ....rigs.blame import Given
from ....rigs.hollow import fresh_copy, replaced
from ....rigs.stream_talker import number_in
from ....rigs.sweep import Job
from ....weights.decoder import Decoder
from ....weights.piper import is_piper
from ..qwen_codec import NARROW, gentle_decoder
from ..seams import Model, Mounted, Site, one_shot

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
    if job.weights.kind != "seeded":
        return decoder_for(job)
    config = vllm_config(job.device, {}, hf_config=transformers_config(**NARROW))
    return gentle_decoder(job, lambda: construct(load(job.source).decoder_class, config))


def _mount(site: Site) -> Mounted:
    job, qwen, cls = site.job, load(site.job.source), site.pipeline.stage
    decoder = _decoder(job)
    assert decoder.module
    module, graphs = fresh_copy(decoder.module), qwen.has_graphs and not site.deploy.decoder.enforce_eager
    if graphs:
        qwen.enable_graphs(module, GRAPHS, job.device)

    def new_stage(settings: Settings) -> Any:
        parts = Given(thinker_config=Given(), talker_config=Given(), code2wav_config=module.config)
        model = {"hf_config": parts, "multimodal_config": Given(), "model_stage": site.pipeline.role}
        config = vllm_config(job.device, settings, **model)
        config.with_hf_config = lambda *config, **options: None
        loader = {"init_vllm_registered_model": lambda **_: fresh_copy(module), "maybe_prefix": lambda _, name: name}
        with replaced(sys.modules[cls.__module__], **loader):
            return construct(cls, config)

    truth = one_shot(decoder, CODEC, job, blank_code=0)
    return Mounted(new_stage=new_stage, truth=truth, record=decoder.record, graphs=graphs)


MODEL = Model(
    pipeline="qwen3_omni_moe",
    producer=replace(QWEN3_OMNI, least_context=_context),
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # Many attention windows. The talker allows 4,095 frames, and each is decoded three times over.
    max_frames=1000,
)
