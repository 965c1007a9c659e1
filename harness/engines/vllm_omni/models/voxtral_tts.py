"""Voxtral TTS: a causal transformer, decoded in overlapping windows. The context travels in a header among the ids."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from types import ModuleType
from typing import Any

import torch

from .....oracles.crop_cases import Call
from .....oracles.frames import Chunk
from .....oracles.stage_cases import StageCase
from .....oracles.stream_cases import Settings
from ....core.blame import Double, setting_up
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.instances import Sparse, fresh_copy, replaced
from ....core.sweep import Job, Sweep
from ....core.truth import Codec
from ....loading.layout import MODELS
from ....loading.source import Source, member
from ....weights.building import Recipe, real_decoder
from ....weights.decoder import Decoder
from ....weights.pretrained import VOXTRAL_TTS
from ..pipelines import registered_class
from ..seams import Model, Mounted, Site, one_shot
from ..shipped import shipped_windows
from ..stages import assemble, construct, engines, install, run_stage, stage_class, vllm_config
from ..streams.common import AUDIO, CHUNKS, LEFTS, configured_left, with_keys
from ..streams.payloads import Unreadable, codes_of, frames_of, split
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Step, Talker

_VOXTRAL_BOOKS, _END_OF_AUDIO = 37, 1


# `compute_mm_logits` gives a frame at every step, the prompt's included, and stops on a frame that starts with the
# end-of-audio code. Codes 0 and 1 are special.
_VOXTRAL_TALKER = Talker(
    codebooks=_VOXTRAL_BOOKS,
    codebook_size=23,
    lowest_code=2,
    say=lambda moment: Step({AUDIO: moment.row[None]}),
    endings={
        "end-of-audio": Ending((Step({AUDIO: torch.full((1, 1, _VOXTRAL_BOOKS), _END_OF_AUDIO)}),)),
        "limit": LIMIT,
    },
)


def _read_voxtral(payload: Any, settings: Settings) -> Chunk:
    """Two counts lead the codes. The tokenizer stops at the end-of-audio frame."""
    codes = codes_of(payload)
    if not len(codes):
        return Chunk()
    frames = frames_of(codes[2:], _VOXTRAL_BOOKS, "by-frame")
    if int(codes[:2].sum()) != len(frames):
        raise Unreadable("wrong-value", f"the header counts {codes[:2].tolist()} frames in a window of {len(frames)}")
    return split(list(takewhile(lambda frame: frame[0] != _END_OF_AUDIO, frames)), int(codes[0]))


def _adapt_voxtral(producer: Producer, source: Source) -> Producer:
    """One step of the target's talker, with no network behind it, shows whether its rows go in a section."""
    talker = registered_class(source, "VoxtralTTSAudioGeneration")
    row = torch.ones(1, _VOXTRAL_BOOKS, dtype=torch.long)
    weightless = Sparse(acoustic_transformer=lambda **inputs: row, _fake_eos_consts={})
    with setting_up("seamproof cannot tell how Voxtral's talker names its codes"):
        step = member(talker, "compute_mm_logits")
        _, output = step(weightless, *[torch.zeros(1, 1)] * (len(inspect.signature(step).parameters) - 1))
    return producer if "codes" in output else with_keys(producer, {AUDIO: "audio"})


PRODUCER = Producer(
    pipelines=("voxtral_tts",),
    deploys="voxtral_tts.*",
    talker=_VOXTRAL_TALKER,
    read=_read_voxtral,
    options={**CHUNKS, **LEFTS, "codec_chunk_frames_at_begin": (1, 2, 5, 10)},
    least_context=configured_left(25),
    adapt=_adapt_voxtral,
)


CODEBOOKS, CODEBOOK_SIZE = 37, 21
SIZES: dict[str, Any] = {"codebooks": CODEBOOKS, "codebook_size": CODEBOOK_SIZE, "sample_rate": 24_000}
# Among the ids, real codes come after two specials.
END_OF_AUDIO, FIRST_CODE = 1, 2

_CODEBOOKS = {"semantic_codebook_size": CODEBOOK_SIZE, "acoustic_codebook_size": CODEBOOK_SIZE}
_SMALL: dict[str, Any] = {"semantic_dim": 8, "dim": 32, "hidden_dim": 64, "head_dim": 16, "n_heads": 2, "n_kv_heads": 2}
_SMALL |= {**_CODEBOOKS, "encoder_transformer_lengths_str": "0,0,0,0"}


def build_tokenizer(module: ModuleType, settings: Mapping[str, Any]) -> Any:
    audio = {
        "codec_args": dict(settings),
        "audio_model_args": {**_CODEBOOKS, "n_acoustic_codebook": CODEBOOKS - 1},
    }
    config = Double(audio_config=audio, text_config=Double(hidden_size=1))
    return construct(
        member(module, "VoxtralTTSAudioTokenizer", "vllm_config", "decode"), vllm_config("cpu", {}, hf_config=config)
    )


def _run(tokenizer: Any, codes: torch.Tensor) -> Any:
    # The codebook's table is derived once and kept, which would outlive seeding and casts.
    tokenizer.quantizer.semantic_codebook._embedding = None
    return tokenizer.decode(codes, dtype=next(tokenizer.parameters()).dtype)


def tokenizer_decoder(job: Job, module: ModuleType) -> Decoder:
    build, tables = partial(build_tokenizer, module), ("embedding_sum",)
    return real_decoder(
        job, Recipe(build=build, run=_run, small=_SMALL, pretrained=VOXTRAL_TTS, tables=tables, **SIZES)
    )


def _ids(window: torch.Tensor, context_frames: int, ended: bool) -> torch.Tensor:
    frames = window.T + FIRST_CODE
    if ended:
        frames = torch.cat([frames, torch.zeros_like(frames[:1])])
        frames[-1, 0] = END_OF_AUDIO
    return torch.cat([window.new_tensor([context_frames, len(frames) - context_frames]), frames.reshape(-1)])


def _mount_crop(cls: Any, module: ModuleType, mount: Mount, variant: str) -> Callable[[], Engine]:
    def send(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
        ids = [_ids(window, call.context_frames(row), variant == "ended") for row, window in enumerate(windows)]
        with replaced(module, current_omni_platform=Double(device_type=mount.device.type)):
            return run_stage(stage, ids, None, key="audio")

    tokenizer = fresh_copy(mount.module or build_tokenizer(module, _SMALL))
    install(tokenizer, decode=lambda codes, dtype=None: mount.decode(codes))
    return engines(assemble(cls, model_stage="audio_tokenizer", audio_tokenizer=tokenizer, model=tokenizer), send)


def crop(job: Job) -> Sweep[StageCase]:
    cls = stage_class(job.source, "voxtral_tts", "voxtral_tts", "VoxtralTTSForConditionalGeneration")
    module = job.source.module(f"{MODELS}.voxtral_tts.voxtral_tts_audio_tokenizer")
    stage = Stage(
        **SIZES,
        hop_samples=1920,
        mount=partial(_mount_crop, cls, module),
        decoder=partial(tokenizer_decoder, job, module),
        shipped=shipped_windows(job.source, "voxtral_tts.*", first_repeats=True),
        variants=("default", "ended"),
        # A window of over 375 frames is decoded in pieces.
        anchored=False,
    )
    return stage_sweep(stage, job)


CODEC = Codec(**SIZES, hop_samples=1920)


def _mount(site: Site) -> Mounted:
    job = site.job
    module = sys.modules[registered_class(job.source, "VoxtralTTSAudioTokenizer").__module__]
    decoder = tokenizer_decoder(job, module)
    assert decoder.module is not None
    # The stage always asks for BF16, whatever the weights are in.
    tokenizer, platform = fresh_copy(decoder.module), Double(device_type=job.device.type)
    install(tokenizer, decode=lambda codes, dtype=None: decoder.decode(codes))

    def new_stage(settings: Settings) -> Any:
        stage = assemble(site.pipeline.stage, model_stage=site.pipeline.role, audio_tokenizer=tokenizer)
        stage.forward = replaced(module, current_omni_platform=platform)(stage.forward)
        return stage

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job), record=decoder.record)


MODEL = Model(
    pipeline="voxtral_tts",
    producer=PRODUCER,
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # The one-shot decode's attention grows with the square of the length, and takes 7 GB at the 2,047 that are allowed.
    max_frames=500,
    try_talker=lambda source: _adapt_voxtral(PRODUCER, source).talker,
)
