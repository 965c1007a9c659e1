"""MOSS-TTS Realtime: new frames only, for a codec of transformers that keeps each request's keys in a ring."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....errors import Unsupported
from ....loading.source import member
from ....models.decoders.calling import construct, install, vllm_config
from ....models.decoders.moss_tts_codecs import WIDTH, patches, transformer
from ....models.decoders.seeding import seeded_decoder
from ....models.streams.incremental import MOSS_TTS_RAW
from ....rigs.blame import Given, quietly
from ....rigs.hollow import twin
from ..seams import Model, Mounted, Site, one_shot

SIZES: dict[str, Any] = {"codebooks": 16, "codebook_size": 1024, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=1920)

# The strides mirror those of the codec's default encoder, and attention has its default window of 10 s.
_CONFIG = {
    "sampling_rate": CODEC.sample_rate,
    "downsample_rate": CODEC.hop_samples,
    "number_channels": 1,
    "causal_transformer_context_duration": 10.0,
    "encoder_kwargs": [patches(CODEC.hop_samples)],
    "decoder_kwargs": [*[transformer(2 * WIDTH), patches(2)] * 3, transformer(240), patches(240)],
    "quantizer_kwargs": {
        **dict.fromkeys(["input_dim", "rvq_dim", "output_dim"], WIDTH),
        "num_quantizers": CODEC.codebooks,
        "codebook_size": CODEC.codebook_size,
        "codebook_dim": 8,
    },
}


def _run(codec: Any, codes: torch.Tensor) -> Any:
    return codec.batch_decode(codes_list=list(codes), num_quantizers=CODEC.codebooks).audio


def _mount(site: Site) -> Mounted:
    job, slots = site.job, site.deploy.stated(site.deploy.decoder.max_num_seqs, "max_num_seqs")
    if job.dtype != torch.float32:
        raise Unsupported("the stage keeps this codec in float32, so it runs only with --dtype float32")

    def empty_stage(settings: Settings) -> Any:
        config = vllm_config(job.device, settings, hf_config=Given(n_vq=CODEC.codebooks), enforce_eager=True)
        config.scheduler_config = Given(max_num_seqs=slots)
        return construct(site.pipeline.stage, config)

    def build() -> Any:
        """The stage chooses between its two codec classes by the checkpoint's config."""
        with tempfile.TemporaryDirectory() as folder, quietly():
            Path(folder, "config.json").write_text(json.dumps(_CONFIG))
            return member(empty_stage({}), "_build_codec")(folder)[1]

    decoder = seeded_decoder(job, build, _run, **SIZES)

    def new_stage(settings: Settings) -> Any:
        stage = empty_stage(settings)
        assert decoder.module
        install(stage, _codec=twin(decoder.module))
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record, max_requests=slots)


MODEL = Model(
    pipeline="moss_tts_realtime",
    producer=replace(MOSS_TTS_RAW, deploys="moss_tts_realtime.*"),
    codec=CODEC,
    mount=_mount,
    # Four attention windows. The one-shot decode has 8 positions a frame, and a mask that grows with their square.
    max_frames=500,
)
