"""The public interface for checking your own code. An adapter file lists its checks in `CHECKS`."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from ..fixtures import named
from ..fixtures.codes import utterance
from ..fixtures.seeded import seed_weights
from ..fixtures.tracer import voices
from ..oracles.crop_cases import CropCase, Domain, Graphs
from ..oracles.frames import Chunk
from ..oracles.geometry import Geometry
from ..oracles.sessions import Chunking
from .checks import Check, Method
from .errors import SeamproofError
from .rigs.crop import Mount, Subject
from .rigs.crop_bitwise import bitwise_sweep
from .rigs.crop_grid import BareCrop, Crop, grid_sweep
from .rigs.crop_proof import crop_proof
from .rigs.crop_trace import trace_sweep
from .rigs.sessions import Push, producer_sweep, streaming_sweep
from .rigs.sweep import Job, Sweep
from .rigs.tap import Decode
from .weights.decoder import Decoder, cast_parameters, state_hash

__all__ = [
    "AdapterCheck",
    "Chunk",
    "Chunking",
    "Codec",
    "Decode",
    "Push",
    "crop_check",
    "decoder_check",
    "producer_check",
    "streaming_check",
]

_TRACE = Method("trace", (150, 1000, 4000))
_BITWISE = Method("bitwise", (8, 50, 500), part_examples=100)


@dataclass(frozen=True, kw_only=True)
class Codec:
    """A decoder that turns `[batch, codebooks, frames]` into `[batch, 1, frames * hop_samples - trim_samples]`."""

    codebooks: int
    codebook_size: int
    hop_samples: int
    trim_samples: int = 0
    sample_rate: int = 24_000

    def __post_init__(self) -> None:
        if not (1 <= self.codebooks <= 64 and 2 <= self.codebook_size <= 1 << 20 and self.sample_rate > 0):
            raise ValueError("a codec has 1 to 64 codebooks of 2 to 2**20 codes, and a positive sample rate")
        if self._geometry.hop_samples > 4096 or self.trim_samples > 12 * self.hop_samples:
            raise ValueError("the hop can be at most 4,096 samples, and the trim at most 12 hops")

    @property
    def _geometry(self) -> Geometry:
        return Geometry(self.hop_samples, self.trim_samples)


@dataclass(frozen=True)
class AdapterCheck:
    """What the functions below return. Its fields are seamproof's own."""

    _declaration: Check
    _build: Callable[[Job], Sweep[Any]]


def _declare(name: str, about: str, methods: Sequence[Method], build: Callable[[Job], Sweep[Any]]) -> AdapterCheck:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*/[a-z0-9][a-z0-9-]*", name):
        raise ValueError(f"a check's name is MODEL/SUBJECT in lower case, such as 'my-codec/crop', not {name!r}")
    return AdapterCheck(Check(name, about, "", tuple(methods), engines=("adapter",)), build)


def _real_decoder(build: Callable[[], torch.nn.Module], codec: Codec, seeded: bool, job: Job) -> Decoder:
    if job.weights.named:
        raise SeamproofError("an adapter's decoder loads its own weights; leave --weights out for it")
    codes = cache(partial(utterance, codebooks=codec.codebooks, codebook_size=codec.codebook_size))
    torch.manual_seed(0)
    model = build().eval()
    if seeded:
        seed_weights(model, lambda: model(codes(0)[None, :, :16]))
    digest = state_hash(model.state_dict())
    cast_parameters(model.to(job.device), job.dtype)
    decoder = Decoder(
        decode=model,
        codes=codes,
        sample_rate=codec.sample_rate,
        device=job.device,
        record={"weights": "seeded" if seeded else "the adapter's own", "weights_sha256": digest},
        in_float64=lambda: copy.deepcopy(model).double(),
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
    subject = Subject(
        codebooks=codec.codebooks,
        codebook_size=codec.codebook_size,
        geometry=codec._geometry,
        sample_rate=codec.sample_rate,
        mount=bare.mount,
        named=_named_cases,
        domain=Domain(missing_metadata=False),
        other_geometries=False,
    )
    if job.method == "grid":
        return grid_sweep(subject, bare)
    if job.method == "proof":
        return crop_proof(subject, bare, job)
    return (
        bitwise_sweep(subject, decoder(job), job) if decoder and job.method == "bitwise" else trace_sweep(subject, job)
    )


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
    methods = [_TRACE, Method("grid", parts=4), *([_BITWISE] if decoder else []), Method("proof")]
    real = partial(_real_decoder, decoder, codec, seeded) if decoder else None
    return _declare(name, "a batched decode and its crop", methods, partial(_crop_sweep, crop, codec, real))


def decoder_check(
    name: str, decoder: Callable[[], torch.nn.Module], codec: Codec, *, seeded: bool = False
) -> AdapterCheck:
    """Check that a decoder can be batched: that neither padding nor a companion reaches a request's samples."""

    def crop(decode: Decode, codes: torch.Tensor, contexts: list[int], frames: list[int]) -> list[torch.Tensor]:
        owed = map(codec._geometry.owed, frames, contexts)
        return [row[:, start:stop] for row, (start, stop) in zip(decode(codes), owed, strict=True)]

    build = partial(_crop_sweep, crop, codec, partial(_real_decoder, decoder, codec, seeded))
    return _declare(name, "a decoder under batching and padding", [_BITWISE], build)


def producer_check(name: str, start: Callable[[Chunking], Push[Chunk]], codec: Codec) -> AdapterCheck:
    """Check code that gathers frames into chunks. `start(chunking)` makes a fresh instance and returns its `push`."""

    def build(job: Job) -> Sweep[Any]:
        return producer_sweep(start, voices(codec.codebooks, codec.codebook_size))

    return _declare(name, "frames gathered into chunks", [_TRACE], build)


def streaming_check(name: str, start: Callable[[Decode, Chunking], Push[torch.Tensor]], codec: Codec) -> AdapterCheck:
    """Check code that takes frames and gives audio. `start(decode, chunking)` returns a fresh instance's `push`."""

    def build(job: Job) -> Sweep[Any]:
        return streaming_sweep(start, voices(codec.codebooks, codec.codebook_size), codec._geometry, codec.sample_rate)

    return _declare(name, "frames streamed into audio", [_TRACE], build)
