"""MiMo-Audio: a decoder that is not causal, decoded in overlapping windows. A frame is a patch of four codec steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from .....fixtures import stage_regressions
from .....oracles.crop_cases import Call, Graphs
from .....oracles.frames import Chunk
from .....oracles.stage_cases import StageCase
from .....oracles.stream_cases import Settings
from ....core.blame import Double
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....graphs.capture import capturing_on
from ....loading.definitions import definition
from ....loading.layout import MODELS
from ....loading.source import Source, member, require_signature
from ....weights.building import real_decoder
from ....weights.decoder import Decoder
from ..codecs.mimo import CHANNELS, CODEC, HOP_SAMPLES, SIZES, SMALL, STEPS, recipe, steps_of
from ..pipelines import registered_class
from ..seams import Model, Mounted, Site, one_shot
from ..shipped import shipped_windows
from ..stages import assemble, engines, install, run_stage, stage_class, vllm_config, window_infos
from ..streams.common import AUDIO, CHUNK, LEFT, configured_left, if_flat
from ..streams.payloads import FLAT_CODES, Unreadable, codes_of, frames_of, left_frames, split
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Moment, Step, Talker

_CHANNELS, _GROUP, _SPEECH_MARK = 8, 4, 151667

# The language model's `forward` makes patches only if some request sampled the speech token. The others in that
# batch get zeros; alone, a text step has no codes. The stop token is such a text step.
_MIMO_TEXT = Step(beside_audio={AUDIO: torch.zeros(1, 1, _CHANNELS, _GROUP, dtype=torch.long)})


def _read_mimo(payload: Any, settings: Settings) -> Chunk:
    """A frame here is a patch: four columns, each the speech mark and then a code for each channel."""
    patches = torch.tensor(frames_of(codes_of(payload), _GROUP * (_CHANNELS + 1), "by-frame"))
    columns = patches.reshape(-1, _GROUP, _CHANNELS + 1)
    if (columns[:, :, 0] != _SPEECH_MARK).any():
        raise Unreadable("wrong-value", "a patch lacks the mark that makes the decoder play it")
    frames = frames_of(columns[:, :, 1:].transpose(1, 2).flatten(), _CHANNELS * _GROUP, "by-frame")
    return split(frames, left_frames(payload))


PRODUCER = Producer(
    pipelines=("mimo_audio", "mimo_audio_async_chunk"),
    deploys="mimo_audio.*",
    talker=Talker(
        codebooks=_CHANNELS * _GROUP,
        codebook_size=128,
        say=lambda moment: Step({AUDIO: moment.row.reshape(1, 1, _CHANNELS, _GROUP)}),
        pause=_MIMO_TEXT,
        endings={"after-last-row": Ending((_MIMO_TEXT,)), "limit": LIMIT},
    ),
    read=_read_mimo,
    # Both the producer and the decoder replace a chunk under 3 or a context under 40.
    options={CHUNK: (3, 7, 10, 25), LEFT: (45, 40, 72)},
    least_context=configured_left(40),
    adapt=if_flat({AUDIO: FLAT_CODES}),
)


FOLDER = f"{MODELS}.mimo_audio"
# Text tokens: the one that heads a patch of audio, and the one that ends the stream.
AUDIO_PATCH, END_OF_STREAM = 151_667, 151_671
# The wrapper's own buckets up to a first chunk, in patches.
GRAPHS = Graphs((1, 2, 3, 4, 6, 8, 16, 32))


def _build(source: Source, settings: Mapping[str, Any]) -> Any:
    traits = "config_class", "decode", "streaming_decode"
    cls = definition(source, f"{FOLDER}.modeling_audio_tokenizer", "MiMoAudioTokenizer", *traits)
    return cls(member(cls, "config_class")(**{**settings, "encoder_layers": 0}))


def _patches(steps: torch.Tensor) -> torch.Tensor:
    """`[batch, steps, 8]` → `[batch, 32, patches]`."""
    return steps.reshape(len(steps), -1, STEPS * CHANNELS).transpose(1, 2)


def _decoder(job: Job) -> Decoder:
    return real_decoder(job, recipe(partial(_build, job.source)))


def _traced(source: Source, mount: Mount) -> Any:
    """The real tokenizer, whose quantiser passes codes through and whose decoder is the tracer."""

    def decode_packed(steps: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return mount.decode(_patches(pad_sequence(list(steps.split(lengths.tolist())), batch_first=True)))

    tokenizer = _build(source, SMALL)
    install(tokenizer.encoder, decode_vq=lambda codes: codes.T)
    install(tokenizer.decoder, forward=decode_packed)
    if mount.graphs:
        install(tokenizer.decoder, forward_fixed=lambda steps, **masks: mount.decode(_patches(steps)))
    return tokenizer


def _wrapper(source: Source, tokenizer: Any, graphs: Graphs, device: torch.device) -> Any:
    cls = definition(
        source, f"{FOLDER}.cuda_graph_decoder_wrapper", "CUDAGraphMiMoDecoderWrapper", "code_rows", "warmup"
    )
    options = {"capture_sizes": [STEPS * bucket for bucket in graphs.bucket_frames], "code_rows": [CHANNELS]}
    require_signature(cls, "tokenizer", **options)
    wrapper = cls(tokenizer, **options)
    with capturing_on(device) as seen_device:
        wrapper.warmup(seen_device)
    return wrapper


def _send(stage: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
    ids = [torch.nn.functional.pad(steps_of(window), (1, 0), value=AUDIO_PATCH) for window in windows]
    # A call with no metadata is one of whole utterances.
    stage.vllm_config = vllm_config(stage.device, {}, async_chunk=call.described)
    return run_stage(stage, ids, window_infos(call))


def _mount_crop(source: Source, cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    tokenizer = mount.module or _traced(source, mount)
    wrapper = mount.graphs and _wrapper(source, tokenizer, mount.graphs, mount.device)
    return engines(_stage_around(cls, tokenizer, wrapper, mount.device), _send)


def _stage_around(cls: Any, tokenizer: Any, wrapper: Any, device: torch.device) -> Any:
    layout = Double(group_size=STEPS, audio_channels=CHANNELS)
    return assemble(
        cls,
        device=device,
        config=layout,
        streamer_config=layout,
        codes=Double(empty=AUDIO_PATCH, eostm=END_OF_STREAM),
        total_upsample=HOP_SAMPLES,
        _codec_chunk_frames=30,
        _codec_left_context_frames=40,
        _tokenizer_service=Double(audio_tokenizer=tokenizer, device=str(device), cuda_graph_wrapper=wrapper),
    )


def sweep(job: Job, subject: str) -> Sweep[StageCase]:
    source, graphs = job.source, GRAPHS if subject == "graph" else None
    cls = stage_class(source, "mimo_audio", "mimo_audio_code2wav", "MiMoAudioToken2WavForConditionalGenerationVLLM")
    stage = Stage(
        **SIZES,
        hop_samples=HOP_SAMPLES,
        mount=partial(_mount_crop, source, cls),
        decoder=partial(_decoder, job),
        shipped=shipped_windows(source, "mimo_audio.*"),
        named=stage_regressions.MIMO_GRAPH if graphs else stage_regressions.MIMO_CROP,
        graphs=graphs,
        # The stage replays a graph only for a request that is alone.
        batched=not graphs,
        tapped=False,
    )
    return stage_sweep(stage, job)


def _say(moment: Moment) -> Step:
    return Step({"codes.audio": moment.row.reshape(1, 1, STEPS, CHANNELS).transpose(2, 3)})


def _mount(site: Site) -> Mounted:
    """Eagerly: the graph wrapper's padding moves every sample, as `mimo-audio/graph` shows, and hides all else."""
    job = site.job
    decoder = _decoder(job)
    cls = registered_class(job.source, "MiMoAudioToken2WavModel")

    def new_stage(settings: Settings) -> Any:
        inner = _stage_around(cls, decoder.module, None, job.device)
        inner.vllm_config = vllm_config(job.device, settings)
        return assemble(site.pipeline.stage, model_stage=site.pipeline.role, token2wav=inner)

    return Mounted(new_stage=new_stage, truth=one_shot(decoder, CODEC, job, blank_code=0), record=decoder.record)


MODEL = Model(
    pipeline="mimo_audio",
    producer=replace(PRODUCER, talker=replace(PRODUCER.talker, say=_say)),
    codec=CODEC,
    mount=_mount,
    windowed=True,
    # The one-shot decode's attention grows with the square of the length, at 16 positions a patch.
    max_frames=300,
)
