"""MiMo-Audio: a decoder that is not causal, decoded in overlapping windows. A frame is a patch of four codec steps."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from .....fixtures import stage_regressions
from .....oracles.crop_cases import Call, Graphs
from .....oracles.stage_cases import StageCase
from ....core.blame import Double
from ....core.building import real_decoder
from ....core.crops.driver import Engine, Mount
from ....core.crops.stage import Stage, stage_sweep
from ....core.sweep import Job, Sweep
from ....graphs.capture import capturing_on
from ....loading.layout import MODELS
from ....loading.source import Source, member, require_signature
from ..codecs.mimo import CHANNELS, CODEC, SMALL, STEPS, recipe, steps_of
from .shipped import shipped_windows
from .stages import assemble, engines, install, run_stage, stage_class, vllm_config, window_infos

FOLDER = f"{MODELS}.mimo_audio"
# Text tokens: the one that heads a patch of audio, and the one that ends the stream.
AUDIO_PATCH, END_OF_STREAM = 151_667, 151_671
# The wrapper's own buckets up to a first chunk, in patches.
GRAPHS = Graphs((1, 2, 3, 4, 6, 8, 16, 32))


def _build(source: Source, settings: Mapping[str, Any]) -> Any:
    cls = member(source.module(f"{FOLDER}.modeling_audio_tokenizer"), "MiMoAudioTokenizer")
    return cls(member(cls, "config_class")(**{**settings, "encoder_layers": 0}))


def _patches(steps: torch.Tensor) -> torch.Tensor:
    """`[batch, steps, 8]` → `[batch, 32, patches]`."""
    return steps.reshape(len(steps), -1, STEPS * CHANNELS).transpose(1, 2)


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
    cls = member(source.module(f"{FOLDER}.cuda_graph_decoder_wrapper"), "CUDAGraphMiMoDecoderWrapper")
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
        total_upsample=CODEC.hop_samples,
        _codec_chunk_frames=30,
        _codec_left_context_frames=40,
        _tokenizer_service=Double(audio_tokenizer=tokenizer, device=str(device), cuda_graph_wrapper=wrapper),
    )


def sweep(job: Job, subject: str) -> Sweep[StageCase]:
    source, graphs = job.source, GRAPHS if subject == "graph" else None
    cls = stage_class(source, "mimo_audio", "mimo_audio_code2wav", "MiMoAudioToken2WavForConditionalGenerationVLLM")
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_crop, source, cls),
        decoder=partial(real_decoder, job, recipe(partial(_build, source))),
        shipped=shipped_windows(source, "mimo_audio.*"),
        named=stage_regressions.MIMO_GRAPH if graphs else stage_regressions.MIMO_CROP,
        graphs=graphs,
        # The stage replays a graph only for a request that is alone.
        batched=not graphs,
        tapped=False,
    )
    return stage_sweep(stage, job)
