"""MOSS-TTS Realtime: new frames only, for a codec of transformers that keeps each request's keys in a ring."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ......oracles.stream_cases import Settings
from .....core.blame import Double, quietly
from .....core.instances import twin
from .....core.truth import Codec
from .....errors import Unsupported
from .....loading.source import Source, member
from .....weights.building import Recipe, real_decoder
from .....weights.pretrained import MOSS_TTS
from ...pipelines import find_route
from ...seams import Model, Mounted, Site, one_shot
from ...stages import construct, install_codec, vllm_config
from ...streams.common import AUDIO, CHUNKS, INITIALS, nothing, row_under, silent
from ...streams.payloads import increment
from ...streams.producer import Producer
from ...talker import LIMIT, Ending, Step, Talker, delayed
from .codecs import WIDTH, patches, transformer

_MOSS_BOOKS, _MOSS_PAD = 16, 1024
_MOSS_BLANK = torch.full((1, _MOSS_BOOKS), _MOSS_PAD)


def _moss_rows(frames: torch.Tensor, future: torch.Tensor, *, stops: bool) -> torch.Tensor:
    """`_sample_audio_codes` pads every codebook outside its turn, and the whole row at a text step."""
    after = torch.full_like(future, _MOSS_PAD) if stops else future
    rows = delayed(frames, range(_MOSS_BOOKS), before=_MOSS_PAD, after=after)
    return torch.cat([_MOSS_BLANK, rows, _MOSS_BLANK[: int(stops)]])


_DELAY = Producer(
    pipelines=("moss_tts",),
    deploys="moss_(tts|tts_80gb|ttsd|sound_effect|voice_generator)",
    # The delay talker's `make_omni_output` gives all of its rows so far, at every step.
    talker=Talker(
        codebooks=_MOSS_BOOKS,
        codebook_size=_MOSS_PAD,
        say=lambda moment: Step({AUDIO: moment.rows}),
        endings={
            "with-last-row": Ending(rows=partial(_moss_rows, stops=True)),
            "limit": Ending(reason="limit", rows=partial(_moss_rows, stops=False)),
        },
    ),
    read=increment(_MOSS_BOOKS),
    options=CHUNKS,
)


def _adapt_moss_raw(producer: Producer, source: Source) -> Producer:
    if find_route(source, *producer.pipelines).producer == find_route(source, *_DELAY.pipelines).producer:
        raise Unsupported(
            "this target has one producer for all MOSS-TTS talkers, which moss-tts/stream checks on its delay path"
        )
    return producer


_RAW = Producer(
    pipelines=("moss_tts_realtime", "moss_tts_local"),
    deploys="moss_tts_(local|realtime).*",
    # The realtime talker gives no row when it samples a special code. The local one stops on a row of padding.
    talker=Talker(
        codebooks=_MOSS_BOOKS,
        codebook_size=_MOSS_PAD,
        prefill=silent,
        say=row_under(AUDIO),
        pause=nothing(_MOSS_BOOKS),
        endings={"after-last-row": Ending((Step(),)), "padding": Ending((Step({AUDIO: _MOSS_BLANK}),)), "limit": LIMIT},
    ),
    read=increment(_MOSS_BOOKS),
    options={**CHUNKS, **INITIALS},
    adapt=_adapt_moss_raw,
)


SIZES: dict[str, Any] = {"codebooks": 16, "codebook_size": 1024, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=1920)

# The strides mirror those of the codec's default encoder, and attention has its default window of 10 s.
_CONFIG = {
    "sampling_rate": CODEC.sample_rate,
    "downsample_rate": CODEC.hop_samples,
    # The newer class, which some stages build for every checkpoint, is stereo unless it is told.
    "number_channels": 1,
    "causal_transformer_context_duration": 10.0,
    "decoder_kwargs": [*[transformer(2 * WIDTH), patches(2)] * 3, transformer(240), patches(240)],
    "quantizer_kwargs": {
        **dict.fromkeys(["input_dim", "rvq_dim", "output_dim"], WIDTH),
        "num_quantizers": CODEC.codebooks,
        "codebook_size": CODEC.codebook_size,
        "codebook_dim": 8,
    },
}
PRETRAINED = replace(
    MOSS_TTS,
    renames=(
        (".self_attn.in_projs.0.", ".attn.in_proj."),
        (".self_attn.out_projs.0.", ".attn.out_proj."),
        *((f".linear{number}.", f".ff{number}.") for number in (1, 2)),
        *((f".layer_scale_{number}.", f".ls{number}.") for number in (1, 2)),
        (".input_proj.", ".in_proj."),
        (".output_proj.", ".out_proj."),
    ),
)


def _run(codec: Any, codes: torch.Tensor) -> Any:
    return codec.batch_decode(codes_list=list(codes), num_quantizers=CODEC.codebooks).audio


def _mount(site: Site) -> Mounted:
    job, slots = site.job, site.deploy.stated(site.deploy.decoder.max_num_seqs, "max_num_seqs")
    _adapt_moss_raw(_RAW, job.source)
    if job.dtype != torch.float32:
        raise Unsupported("the stage keeps this codec in float32, so it runs only with --dtype float32")

    def empty_stage(settings: Settings) -> Any:
        config = vllm_config(job.device, settings, hf_config=Double(n_vq=CODEC.codebooks), enforce_eager=True)
        config.scheduler_config = Double(max_num_seqs=slots)
        return construct(site.pipeline.stage, config)

    def build(settings: Mapping[str, Any]) -> Any:
        """The stage chooses between its two codec classes by the checkpoint's config. No encoder is needed."""
        config = {**settings, "encoder_kwargs": [patches(CODEC.hop_samples)]}
        with tempfile.TemporaryDirectory() as folder, quietly():
            Path(folder, "config.json").write_text(json.dumps(config))
            return member(empty_stage({}), "_build_codec", "codec_path")(folder)[1]

    decoder = real_decoder(job, Recipe(build=build, run=_run, small=_CONFIG, pretrained=PRETRAINED, **SIZES))

    def new_stage(settings: Settings) -> Any:
        stage = empty_stage(settings)
        assert decoder.module
        install_codec(stage, twin(decoder.module), CODEC.codebooks)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record, max_requests=slots)


MODEL = Model(
    pipeline="moss_tts_realtime",
    producer=replace(_RAW, deploys="moss_tts_realtime.*"),
    codec=CODEC,
    mount=_mount,
    # Four attention windows. The one-shot decode has 8 positions a frame, and a mask that grows with their square.
    max_frames=500,
)
PRODUCER = {"delay": _DELAY, "raw": _RAW}
