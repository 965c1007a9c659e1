"""MOSS-TTS: two graph wrappers. The path `windows` is the stateless one, and `chunks-*` the streaming one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from ......fixtures import stage_regressions
from ......oracles.cadence import Cadence, last_chunk
from ......oracles.crop_cases import Graphs
from ......oracles.schedule import Request, Schedule
from ......oracles.stage_cases import StageCase
from .....core.blame import Double
from .....core.crops.driver import Engine, Mount
from .....core.crops.stage import Stage, stage_sweep
from .....core.frames import Codec
from .....core.instances import fresh_copy
from .....core.stateful import StatefulStage, stateful_sweep
from .....core.sweep import Job, Sweep
from .....errors import SeamproofError, Unsupported
from .....graphs.capture import capturing_on
from .....loading.source import Source, member
from .....weights.decoder import Decoder
from ..deploy import Deploy
from ..names import ON_FINISH, require_fields, require_keywords
from ..shipped import shipped_chunks, shipped_windows
from ..stages import construct, engines, install, stage_class, vllm_config
from . import streaming
from .codecs import CODEBOOKS, FOLDER, V1, V2, WINDOW_FRAMES, Version

# The first of the wrapper's own buckets. It captures at batch one, and decodes a request at a time.
GRAPHS = Graphs((4, 8, 16, 25, 32))
CADENCES = (Cadence((1,), 15),)


def _mount(source: Source, cls: Any, mount: Mount, variant: str) -> Callable[[], Engine]:
    def decode(codes: torch.Tensor, frames: torch.Tensor) -> Double:
        return Double(audio=mount.decode(codes.transpose(0, 1)), audio_lengths=frames * V1.hop_samples)

    assert mount.graphs
    extra = {"decode_cudagraph_capture_sizes": mount.graphs.bucket_frames}
    model = {"hf_config": Double(n_vq=CODEBOOKS), "async_chunk": False, "enforce_eager": False}
    stage, codec = (
        construct(cls, vllm_config(mount.device, extra, **model)),
        fresh_copy(mount.module or V1.build(source)),
    )
    install(codec, _decode=decode)
    install(stage, _codec=codec)
    older = hasattr(stage, "_maybe_enable_decoder_cudagraph")
    with capturing_on(mount.device) as seen_device:
        member(stage, "_maybe_enable_decoder_cudagraph" if older else "_configure_decoder_cudagraph")(seen_device)
    return engines(stage)


def _windows(job: Job, cls: Any) -> Sweep[StageCase]:
    def applies(deploy: Deploy, case: StageCase) -> bool:
        return not deploy.decoder.enforce_eager and not (deploy.async_chunk and job.source.has(streaming.WRAPPER))

    stage = Stage(
        codec=Codec(**V1.sizes, hop_samples=V1.hop_samples),
        mount=partial(_mount, job.source, cls),
        decoder=partial(V1.decoder, job),
        shipped=shipped_windows(job.source, "moss_tts", applies=applies),
        graphs=GRAPHS,
    )
    return stage_sweep(stage, job)


class _ChunkEvictsFirst(TorchFunctionMode):
    """Attention as if each chunk were written into a cache of one window before any of its frames attended."""

    def __init__(self, chunk_frames: Sequence[int]) -> None:
        super().__init__()
        sizes = torch.tensor(chunk_frames)
        self._oldest_frames = sizes.cumsum(0).repeat_interleave(sizes) - WINDOW_FRAMES

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._attend if func is scaled_dot_product_attention else func)(*args, **(kwargs or {}))

    def _attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: Any = None, **options: Any
    ) -> torch.Tensor:
        positions = key.shape[-2]
        per_frame = positions // len(self._oldest_frames)
        kept = torch.arange(positions) >= (self._oldest_frames * per_frame).repeat_interleave(per_frame)[:, None]
        if attn_mask is None or attn_mask.dtype != torch.bool:
            raise SeamproofError("seamproof does not know how this codec masks its attention; update seamproof")
        return scaled_dot_product_attention(query, key, value, attn_mask & kept.to(key.device), **options)


def _evicting(decoder: Decoder, request: Request, codes: torch.Tensor) -> torch.Tensor:
    """The last chunk of a one-shot decode under that attention. None of the codec's streaming code runs."""
    assert decoder.in_float64
    with _ChunkEvictsFirst(request.pieces):
        audio = decoder.in_float64(codes[None])
    return audio[..., last_chunk(request).start * decoder.geometry.hop_samples :]


def _chunks(job: Job, cls: Any, codec: Version) -> Sweep[Schedule]:
    job.source.require_any("streaming graph wrapper for MOSS-TTS", streaming.WRAPPER)
    require_keywords(job.source, cls, ON_FINISH)
    require_fields(job.source, "req_id", "stream_finished")
    model_class = member(job.source.module(f"{FOLDER}.{codec.file}"), "MossAudioTokenizerModel")
    if codec is V1 and not hasattr(model_class, "initialize_decoder_state_pool"):
        raise Unsupported("this target's v1 codec does not stream")
    decoder = codec.decoder(job)
    stage = StatefulStage(
        decoder=decoder,
        mount=partial(streaming.mount, job.source, cls, decoder.module, job.device),
        cadences=CADENCES,
        memory_frames=WINDOW_FRAMES,
        forgetful=partial(_evicting, decoder) if codec is V2 else None,
        forgetting_fault="it is decoded without the oldest frames of its attention window, which its own chunk evicted",
        shipped=shipped_chunks(job.source, "moss_tts_local.*" if codec is V2 else "moss_tts", graphs=True),
        graph_batches=streaming.GRAPH_BATCHES,
        named=stage_regressions.MOSS_TTS,
    )
    return stateful_sweep(stage, job)


def graph(job: Job) -> Sweep[Any]:
    job.source.require_any("graph wrapper for MOSS-TTS", f"{FOLDER}.moss_codec_cudagraph", streaming.WRAPPER)
    cls = stage_class(job.source, "moss_tts", "modeling_moss_tts_codec", "MossTTSCodecDecoder")
    if job.path == "windows":
        return _windows(job, cls)
    return _chunks(job, cls, V2 if job.path == "chunks-v2" else V1)
