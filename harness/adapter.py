"""The public interface for checking your own code. An adapter file lists its checks in `CHECKS`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import torch

from ..fixtures import named
from ..fixtures.codes import utterance
from ..fixtures.tracer import Tracer, voices
from ..oracles.crop_cases import Call, CropCase, CropDomain, Graphs, Request
from ..oracles.frames import Chunk
from ..oracles.geometry import Geometry
from ..oracles.pushes import Chunking
from ..oracles.schedule import MAX_FRAMES, MAX_SLOTS
from ..reports.model import MAX_SNR_DB
from .checks import Check, Method
from .core.building import Recipe, in_float64, real_decoder
from .core.crops.bitwise import bitwise_sweep
from .core.crops.driver import CropSubject, Mount
from .core.crops.grid import BareCrop, Crop, grid_sweep
from .core.crops.tap import Decode
from .core.crops.trace import trace_sweep
from .core.decoders import build_module
from .core.frames import Codec, Latents
from .core.modules import Engine, engine_sweep
from .core.pushes import Push, producer_sweep, streaming_sweep
from .core.stream import Piece
from .core.sweep import Job, Sweep
from .core.tracing import MovesOnly
from .errors import SeamproofError
from .proof.crops import crop_proof
from .weights.decoder import Decoder
from .weights.pretrained import Pretrained

if TYPE_CHECKING:
    from .engines.vllm_omni.engine.checkpoints import TALKER, write_model, write_tokenizer
    from .engines.vllm_omni.engine.model import Checkpoint, Duplex, Prompt
    from .engines.vllm_omni.engine.model import EngineModel as VllmOmniModel

__all__ = [
    "TALKER",
    "AdapterCheck",
    "Checkpoint",
    "Chunk",
    "Chunking",
    "Codec",
    "Decode",
    "Duplex",
    "Latents",
    "Piece",
    "Pretrained",
    "Prompt",
    "Push",
    "Recipe",
    "VllmOmniModel",
    "crop_check",
    "decoder_check",
    "producer_check",
    "real_decoder",
    "seam_check",
    "streaming_check",
    "write_model",
    "write_tokenizer",
]


def __getattr__(name: str) -> Any:
    """What only the declaration of a vllm-omni model needs is imported when it is first asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .engines.vllm_omni.engine import checkpoints, model

    return {**vars(checkpoints), **vars(model), "VllmOmniModel": model.EngineModel}[name]


_TRACE = Method("trace", (150, 1000, 4000))
_BITWISE = Method("bitwise", (8, 50, 500), part_examples=100)
_VALUES = Method("values", (20, 120, 1000), part_examples=60)


@dataclass(frozen=True)
class AdapterCheck:
    """What the functions below return. Its fields are seamproof's own."""

    _declaration: Check
    _build: Callable[[Job], Sweep[Any]]


def _declare(name: str, about: str, methods: Sequence[Method], build: Callable[[Job], Sweep[Any]]) -> AdapterCheck:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*/[a-z0-9][a-z0-9-]*", name):
        raise ValueError(f"a check's name is MODEL/SUBJECT in lower case, such as 'my-codec/crop', not {name!r}")
    return AdapterCheck(Check(name, about, "", tuple(methods), engines=("adapter",)), build)


def _require_mono_codes(codec: object) -> None:
    if not isinstance(codec, Codec) or codec.channels != 1:
        raise TypeError(f"this check needs a Codec of one channel, not {codec!r}; seam_check takes the others")


def _real_decoder(build: Callable[[], torch.nn.Module], codec: Codec, seeded: bool, job: Job) -> Decoder:
    codes = cache(partial(utterance, codebooks=codec.codebooks, codebook_size=codec.codebook_size))
    model, record = build_module(build, job, (lambda model: model(codes(0)[None, :, :16])) if seeded else None)
    # Only a decoder that is not causal needs it, and not every module can be copied.
    precise = cache(partial(in_float64, model, torch.nn.Module.__call__, job))
    decoder = Decoder(
        decode=model,
        codes=codes,
        sample_rate=codec.sample_rate,
        device=job.device,
        record=record,
        in_float64=lambda windows: precise()(windows),
    )
    if (own := decoder.geometry) != codec._geometry:
        raise SeamproofError(f"the decoder has hop {own.hop_samples} and trim {own.trim_samples}; correct the Codec")
    return decoder


def _named_cases(geometry: Geometry, graphs: Graphs | None) -> Mapping[str, CropCase]:
    return {**named.mixed_batches(geometry), **named.crop_schedules(geometry)}


def _crop_sweep(
    crop: Callable[..., Any], codec: Codec, decoder: Callable[[Job], Decoder] | None, job: Job
) -> Sweep[CropCase]:
    def bind(mount: Mount) -> Crop:
        def call(codes: torch.Tensor, contexts: list[int], frames: list[int]) -> Any:
            outputs = crop(mount.decode, codes, contexts, frames)
            return [audio[None] if audio.ndim == 1 else audio for audio in outputs]

        return call

    bare = BareCrop(bind, has_graphs=False)
    subject = CropSubject(
        codec=codec,
        mount=bare.mount,
        named=_named_cases,
        domain=CropDomain(missing_metadata=False),
        other_geometries=False,
    )
    known = voices(codec.codebooks, codec.codebook_size)

    def outputs(decode: Decode, case: CropCase) -> list[torch.Tensor]:
        engine = bare.mount(Mount(decode, case.geometry, None, torch.device("cpu")))()
        batches = ((call, [known.codes[n, :, : r.frames] for n, r in enumerate(call.requests)]) for call in case.calls)
        return [audio.clone() for call, windows in batches for audio in engine(windows, call)]

    moves = MovesOnly(Tracer(known, codec._geometry), outputs)
    plain = CropCase(codec._geometry, (Call((Request(20, 14), Request(30, 0))),))
    moves.require_moved(plain)
    if decoder and job.method == "bitwise":
        return bitwise_sweep(subject, decoder(job), job)
    moves.require_called(plain)
    if job.method == "grid":
        return moves.guarding(grid_sweep(subject, bare))
    return moves.guarding(crop_proof(subject, bare, job) if job.method == "proof" else trace_sweep(subject, job))


def crop_check(
    name: str,
    crop: Callable[[Decode, torch.Tensor, list[int], list[int]], Sequence[torch.Tensor]],
    codec: Codec,
    *,
    decoder: Callable[[], torch.nn.Module] | None = None,
    seeded: bool = False,
) -> AdapterCheck:
    """Check `crop(decode, codes, context_frames, frames)`, which returns each request's new samples.

    `codes` is a batch of windows, padded on the right; the two lists give each window's context and length. With
    `decoder`, which builds the real one, `bitwise` runs too. `seeded` replaces its weights with calibrated ones.
    """
    _require_mono_codes(codec)
    methods = [_TRACE, Method("grid", parts=4), *([_BITWISE] if decoder else []), Method("proof")]
    real = partial(_real_decoder, decoder, codec, seeded) if decoder else None
    return _declare(name, "a batched decode and its crop", methods, partial(_crop_sweep, crop, codec, real))


def decoder_check(
    name: str, decoder: Callable[[], torch.nn.Module], codec: Codec, *, seeded: bool = False
) -> AdapterCheck:
    """Check that a decoder can be batched: that neither padding nor a companion reaches a request's samples."""
    _require_mono_codes(codec)

    def crop(decode: Decode, codes: torch.Tensor, contexts: list[int], frames: list[int]) -> list[torch.Tensor]:
        owed = map(codec._geometry.owed, frames, contexts)
        return [row[:, start:stop] for row, (start, stop) in zip(decode(codes), owed, strict=True)]

    build = partial(_crop_sweep, crop, codec, partial(_real_decoder, decoder, codec, seeded))
    return _declare(name, "a decoder under batching and padding", [_BITWISE], build)


def producer_check(name: str, start: Callable[[Chunking], Push[Chunk]], codec: Codec) -> AdapterCheck:
    """Check code that gathers frames into chunks. `start(chunking)` makes a fresh instance and returns its `push`."""
    _require_mono_codes(codec)

    def build(job: Job) -> Sweep[Any]:
        return producer_sweep(start, voices(codec.codebooks, codec.codebook_size), codec.hop_samples, codec.sample_rate)

    return _declare(name, "frames gathered into chunks", [_TRACE], build)


def streaming_check(name: str, start: Callable[[Decode, Chunking], Push[torch.Tensor]], codec: Codec) -> AdapterCheck:
    """Check code that takes frames and gives audio. `start(decode, chunking)` returns a fresh instance's `push`."""
    _require_mono_codes(codec)

    def build(job: Job) -> Sweep[Any]:
        return streaming_sweep(start, voices(codec.codebooks, codec.codebook_size), codec._geometry, codec.sample_rate)

    return _declare(name, "frames streamed into audio", [_TRACE], build)


def _require_whole_number(name: str, value: object, lowest: int, highest: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")


def _context(frames: object) -> tuple[int, int]:
    if not isinstance(frames, Sequence) or len(frames) != 2:
        raise ValueError(f"context_frames must be (left, right), not {frames!r}")
    for side in frames:
        _require_whole_number("each of context_frames", side, 0, MAX_FRAMES)
    return int(frames[0]), int(frames[1])


def seam_check(
    name: str,
    start: Callable[..., Any],
    codec: Codec | Latents,
    *,
    decoder: Callable[[], Any],
    whole: Callable[[Any, torch.Tensor, torch.Tensor | None], Any] | None = None,
    seeded: bool = False,
    max_requests: int = 8,
    max_frames: int = 1024,
    references: bool = False,
    end_code: int | None = None,
    context_frames: tuple[int, int] | None = None,
    rows: Sequence[Callable[[torch.Tensor], Any]] = (),
    min_snr_db: float | None = None,
    whole_utterances: bool = False,
) -> AdapterCheck:
    """Check that each request's streamed audio equals the one-shot decode of its own frames.

    `decoder()` builds the module, or any other object. `start(module, chunks)` is a generator, plain or async, that
    serves one request: it takes chunks of `[codebooks, frames]` and yields audio. Or `start(module)` is a fresh engine,
    whose `step(pieces)` takes a list of `Piece` and returns `{request_id: audio}` for the requests that have new audio;
    `abort(request_id)` and `close()` are optional. Audio is a tensor or an array, float or 16-bit, or PCM bytes.

    `whole(module, codes, reference)` is the truth, lengths included. By default it is the module's decode of reference
    and codes, without the reference's samples. At most `max_requests` are live at once, of up to `max_frames` each.
    With `references`, some requests carry a voice reference. With `end_code`, some end with a frame of that code, which
    is not audio. Each of `rows` maps a request's frames to a talker's rows, which the engine gets in their place.

    With `context_frames`, the engine decodes windows, and is owed each with at least that left and right context.
    With `min_snr_db`, it approximates on purpose, and a seam may be that far from `whole`.
    With `whole_utterances`, it sends no audio before a request's end, by design.
    """
    if not (callable(start) and callable(decoder) and (whole is None or callable(whole))):
        raise TypeError("start, decoder and whole must be functions or classes")
    if isinstance(decoder, torch.nn.Module):
        raise TypeError("decoder must build the module, not be it; pass its class, or a function that returns it")
    if not isinstance(codec, Codec | Latents):
        raise TypeError(f"codec must be a Codec or Latents, not {type(codec).__name__}")
    if not (isinstance(rows, Sequence) and all(map(callable, rows))):
        raise TypeError(f"rows must be a list of functions, not {type(rows).__name__}")
    if end_code is not None and (rows or isinstance(codec, Latents)):
        raise ValueError("end_code is for plain codes; let a function of `rows` add the ending")
    _require_whole_number("max_requests", max_requests, 1, MAX_SLOTS)
    _require_whole_number("max_frames", max_frames, 1, MAX_FRAMES)
    if end_code is not None:
        _require_whole_number("end_code", end_code, -(1 << 31), 1 << 31)
    if min_snr_db is not None and not (isinstance(min_snr_db, Real) and 0 < min_snr_db <= MAX_SNR_DB):
        raise ValueError(f"min_snr_db must be above 0 and at most {MAX_SNR_DB}, not {min_snr_db!r}")
    engine = Engine(
        start=start,
        codec=codec,
        decoder=decoder,
        whole=whole,
        seeded=seeded,
        max_requests=int(max_requests),
        max_frames=int(max_frames),
        references=bool(references),
        end_code=None if end_code is None else int(end_code),
        context_frames=None if context_frames is None else _context(context_frames),
        rows=tuple(rows),
        whole_utterances=bool(whole_utterances),
        approximate_db=None if min_snr_db is None else float(min_snr_db),
    )
    about = "streamed audio against the one-shot decode"
    return _declare(name, about, [_VALUES], partial(engine_sweep, engine))
