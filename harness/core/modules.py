"""An engine that is built around one torch module, as `seam_check` describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ...fixtures.seeded import seed_weights
from ...fixtures.words import spoken
from ...oracles.schedule import Domain, Words
from ...reports.model import Scalar
from ..errors import SeamproofError
from ..loading.source import require_signature
from ..weights.decoder import cast_parameters, state_hash
from .blame import setting_up
from .player import Subject
from .sweep import Job
from .truth import TRIAL_FRAMES, Codec, Truth, holds_speech


@dataclass(frozen=True, kw_only=True)
class Engine:
    start: Callable[[Any], Any]
    codec: Codec
    decoder: Callable[[], torch.nn.Module]
    whole: Callable[[Any, torch.Tensor, torch.Tensor | None], Any] | None
    seeded: bool
    max_requests: int
    max_frames: int
    references: bool
    end_code: int | None
    approximate_db: float | None


def build_module(
    build: Callable[[], torch.nn.Module], job: Job, calibrate: Callable[[Any], Any] | None = None
) -> tuple[torch.nn.Module, dict[str, Scalar]]:
    """The module on the job's device and in its dtype. With `calibrate`, which runs it once, its weights are seeded."""
    if job.weights.named:
        raise SeamproofError("an adapter's decoder loads its own weights; leave --weights out for it")
    torch.manual_seed(0)
    with setting_up("the decoder does not build"):
        if not isinstance(module := build(), torch.nn.Module):
            raise SeamproofError(f"decoder() must return a torch module, not {type(module).__name__}")
        module.eval()
        if calibrate:
            seed_weights(module, partial(calibrate, module))
    digest = state_hash(module.state_dict())
    cast_parameters(module.to(job.device), job.dtype)
    job.alive("")
    return module, {"weights": "seeded" if calibrate else "the adapter's own", "weights_sha256": digest}


def _decode_behind(codec: Codec, module: Any, codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
    frames = codes if reference is None else torch.cat([reference, codes], dim=1)
    if not isinstance(audio := module(frames[None]), torch.Tensor):
        raise SeamproofError(f"the decoder returns {type(audio).__name__}, not a tensor; give seam_check a `whole`")
    owed = codec._geometry.owed(frames.shape[1], frames.shape[1] - codes.shape[1])
    if audio.numel() != owed.stop:
        raise SeamproofError(
            f"the decoder gives {audio.numel():,} samples for {frames.shape[1]:,} frames, and the Codec's hop and trim "
            f"make {owed.stop:,}; correct the Codec, or give seam_check a `whole`"
        )
    return audio.reshape(-1)[owed.start :]


def _can_abort(engine: Engine, module: torch.nn.Module) -> bool:
    with setting_up("the engine does not start"), torch.inference_mode():
        stream = engine.start(module)
    if not callable(getattr(stream, "step", None)):
        raise SeamproofError(f"start must return an engine with a step(pieces) method, not {type(stream).__name__}")
    require_signature(stream.step, "pieces")
    if aborts := callable(getattr(stream, "abort", None)):
        require_signature(stream.abort, "request_id")
    return aborts


def module_subject(engine: Engine, job: Job) -> Subject:
    codec, whole = engine.codec, engine.whole or partial(_decode_behind, engine.codec)
    codes = spoken(Words(TRIAL_FRAMES), codec.codebooks, codec.codebook_size)
    module, record = build_module(engine.decoder, job, (lambda m: whole(m, codes, None)) if engine.seeded else None)
    # The truth has a module of its own, so that no state which the engine leaves in the first one can reach it.
    twin, _ = build_module(engine.decoder, job)
    twin.load_state_dict(module.state_dict())
    truth = Truth(partial(whole, twin), codec, engine.end_code, job, list(twin.parameters()))
    costly = truth.is_costly(twin)
    return Subject(
        start=lambda settings: engine.start(module),
        truth=truth,
        domain=Domain(
            max_requests=engine.max_requests,
            max_frames=engine.max_frames,
            references=engine.references,
            end_markers=engine.end_code is not None,
            aborts=_can_abort(engine, module),
            speech=holds_speech(codec),
        ),
        record=record,
        costly=costly,
        approximate_db=engine.approximate_db,
    )
