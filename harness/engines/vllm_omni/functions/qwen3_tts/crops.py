"""Qwen3-TTS: a causal decoder. The path `windows` is its stateless decode, and `chunks` whole streamed requests."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ......fixtures import stage_regressions
from ......oracles.cadence import Cadence, last_chunk
from ......oracles.crop_cases import Graphs
from ......oracles.schedule import Request, Schedule
from ......oracles.stage_cases import StageCase
from .....core.crops.driver import Engine, Mount
from .....core.crops.stage import Stage, stage_sweep
from .....core.instances import fresh_copy
from .....core.stateful import StatefulStage, stateful_sweep
from .....core.sweep import Job, Sweep
from .....weights.decoder import Decoder
from ...codecs.qwen import CODEC, WINDOW_FRAMES
from ..deploy import Deploy
from ..shipped import shipped_chunks, shipped_windows
from ..stages import engines, install
from .calls import Qwen3TTS, StageStream, chunk_settings

DEPLOYS = "qwen3_tts(?!_forced).*"
# The shipped chunk sizes, and the ramp that the deploy files document.
CADENCES = (Cadence((1,), 25), Cadence((4, 4, 8, 16), 25))
# The producer keeps at most the last window of a voice reference. The server refuses one of under a second.
REFERENCES, SHORTEST_SERVED_REFERENCE = range(1, WINDOW_FRAMES + 1), 13
GRAPHS, CHUNK_GRAPHS = Graphs((4, 8, 25), (1, 2)), Graphs((25, 97, 169), (1, 3))

VARIANTS: dict[str, dict[str, int]] = {"default": {}, "bounded-batches": {"decode_batch_max_size": 2}}
# Long windows are decoded in pieces with some overlap. That is exact for the tracer, and not for a real decoder.
IN_PIECES = {"decode_chunk_frames": 16, "decode_left_context_frames": 4}


def _capture_settings(graphs: Graphs | None) -> dict[str, object]:
    if graphs is None:
        return {}
    return {"decode_cudagraph_capture_sizes": graphs.bucket_frames, "decode_cudagraph_batch_sizes": graphs.batch_sizes}


def _mount_windows(qwen: Qwen3TTS, mount: Mount, variant: str) -> Callable[[], Engine]:
    decoder = fresh_copy(mount.module or qwen.build_decoder())
    install(decoder, **{"_forward_exact" if qwen.keeps_state else "forward": mount.decode})
    extra = {**VARIANTS.get(variant, IN_PIECES), **_capture_settings(mount.graphs)}
    if mount.graphs and variant != "in-pieces":
        # A graph is also captured for the longest piece, which no case here needs.
        extra["decode_chunk_frames"] = 125
    return engines(qwen.stage(decoder, mount.device, extra, graphs=bool(mount.graphs), streaming=not qwen.keeps_state))


def _windows(job: Job, qwen: Qwen3TTS, decoder: Callable[[], Decoder], graphs: bool) -> Sweep[StageCase]:
    def applies(deploy: Deploy, case: StageCase) -> bool:
        runs = deploy.async_chunk != qwen.keeps_state and not (graphs and deploy.decoder.enforce_eager)
        return runs and case.variant != "in-pieces"

    variants = ["default"] if graphs else list(VARIANTS)
    stage = Stage(
        codec=CODEC,
        mount=partial(_mount_windows, qwen),
        decoder=decoder,
        shipped=shipped_windows(job.source, DEPLOYS, applies=applies),
        variants=variants if job.method == "bitwise" else [*variants, "in-pieces"],
        graphs=GRAPHS if graphs else None,
        anchored=False,
    )
    return stage_sweep(stage, job)


def _chunks(job: Job, qwen: Qwen3TTS, decoder: Decoder, graphs: bool) -> Sweep[Schedule]:
    def mount(cadence: Cadence) -> Callable[[], StageStream]:
        extra = {**chunk_settings(cadence), **_capture_settings(CHUNK_GRAPHS if graphs else None)}
        stage = qwen.stage(fresh_copy(decoder.module), job.device, extra, graphs=graphs, streaming=True)
        return partial(StageStream, stage, keeps_state=qwen.keeps_state)

    def last_window_only(request: Request, codes: torch.Tensor) -> torch.Tensor:
        """By design, a chunk is decoded behind the reference and one attention window of what came before it."""
        kept = max(request.reference_frames, last_chunk(request).start - WINDOW_FRAMES)
        window = torch.cat([codes[:, : request.reference_frames], codes[:, kept:]], dim=1)
        assert decoder.in_float64
        return decoder.in_float64(window[None])[..., -request.pieces[-1] * CODEC.hop_samples :]

    stage = StatefulStage(
        decoder=decoder,
        mount=mount,
        cadences=CADENCES,
        memory_frames=WINDOW_FRAMES,
        forgetful=last_window_only,
        shipped=shipped_chunks(job.source, DEPLOYS, graphs=graphs, shortest_reference=SHORTEST_SERVED_REFERENCE),
        references=REFERENCES,
        graph_batches=CHUNK_GRAPHS.batch_sizes if graphs else (),
        named=stage_regressions.QWEN3_TTS,
    )
    return stateful_sweep(stage, job)


def sweep(job: Job, subject: str) -> Sweep[Any]:
    qwen = Qwen3TTS(job.source)
    decoder = partial(qwen.decoder, job)
    if job.path == "chunks":
        return _chunks(job, qwen, decoder(), subject == "graph")
    return _windows(job, qwen, decoder, subject == "graph")
