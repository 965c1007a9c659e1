"""Nemotron VoiceChat: a producer that sends the whole prefix each time, or only new frames in a session."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....loading.definitions import definition, home
from ....loading.layout import MODELS
from ....loading.source import member
from ....weights.building import Recipe, real_decoder
from ....weights.nemotron import CODEC, PRETRAINED, SIZES, SMALL
from ..runner import runner_of
from ..seams import Model, Mounted, Site, one_shot
from ..stages import construct, install, vllm_config
from ..streams.common import AUDIO, CHUNK, CHUNKS, silent, whole_prefix
from ..streams.payloads import codes_of, frames_of, left_frames, meta, split
from ..streams.producer import Producer
from ..talker import SEGMENT_STEPS, Ending, Moment, Step, Talker, number_in

_NEMOTRON_BOOKS, _PROMPT_ROWS = CODEC.codebooks, 4


def _say_nemotron(moment: Moment) -> Step:
    """The talker gives all of its rows so far. Those before the prompt's last are not speech."""
    prompt = torch.ones(_PROMPT_ROWS - 1, _NEMOTRON_BOOKS, dtype=torch.long)
    flags = {"meta.nvc_logical_prompt_len": _PROMPT_ROWS, "meta.codec_streaming": moment.session}
    return Step({AUDIO: torch.cat([prompt, moment.rows]), **{name: torch.tensor([v]) for name, v in flags.items()}})


def _read_nemotron(payload: Any, settings: Settings) -> Chunk:
    """In a session the codec keeps its own state, and gets only new frames."""
    left = 0 if meta(payload, "codec_streaming") else left_frames(payload)
    return split(frames_of(codes_of(payload), _NEMOTRON_BOOKS, "by-frame"), left)


PRODUCER = Producer(
    pipelines=("nemotron_voicechat",),
    deploys="nemotron_labs_voicechat.*",
    # The talker raises its stop flag in the step that uses up the text, so the finish comes with a row.
    talker=Talker(
        codebooks=_NEMOTRON_BOOKS,
        codebook_size=1024,
        prefill=silent,
        say=_say_nemotron,
        endings={"with-last-row": Ending(), "session": Ending(reason="session")},
        may_be_silent=False,
    ),
    read=_read_nemotron,
    options=CHUNKS,
    request_options={SEGMENT_STEPS: (2, 5)},
    least_context=whole_prefix,
    stateful_sessions=True,
    max_frames=600,
    held_frames=lambda settings: number_in(settings, CHUNK, 13) - 1,
)


_VENDORED = f"{MODELS}.nemotron_voicechat.nemo_vendored.ear_tts_vae_codec"


def _mount(site: Site) -> Mounted:
    """With the codec's cache, as the deploy file has it. A stage that has none decodes the whole prefix again."""
    job = site.job
    cls = definition(job.source, _VENDORED, "RVQVAEModel", "ae_decode", "dequantize", user=site.pipeline.stage)
    cache = member(home(cls), "CausalConv1dCache", "update", "__getitem__")

    def empty_stage(settings: Settings) -> Any:
        config = vllm_config(job.device, settings, hf_config=Double(use_incremental_codec_cache=True))
        return construct(site.pipeline.stage, config)

    # It needs the requests' ids only to keep a cache for each.
    cached = getattr(empty_stage({}), runner_of(job.source).wants_ids, False)

    def build(settings: Mapping[str, Any]) -> Any:
        codec = cls(Double(**settings))
        codec.encoder = None
        return codec

    def run(codec: Any, codes: torch.Tensor) -> Any:
        """With a cache, even an empty one, the audio comes 8 samples later than without."""
        return codec.decode(codes.transpose(1, 2), cache=cache() if cached else None)[0]

    decoder = real_decoder(job, Recipe(build=build, run=run, small=SMALL, pretrained=PRETRAINED, **SIZES))

    def new_stage(settings: Settings) -> Any:
        stage = empty_stage(settings)
        install(stage, audio_codec=decoder.module)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(
    pipeline="nemotron_voicechat",
    # A duplex session never finishes, and every request here does. `stream` plays sessions.
    producer=replace(
        PRODUCER,
        deploys="nemotron_labs_voicechat_streaming",
        talker=replace(PRODUCER.talker, endings={"with-last-row": Ending()}),
    ),
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # The codec keeps a few frames, and every chunk is owed the decode of the whole prefix.
    max_frames=60,
)
