"""A user's engine, as `seam_check` describes it, made into a subject for the method `values`."""

import inspect
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ...oracles.schedule import Domain, Request, Schedule, Settings, Words
from ..errors import SeamproofError
from ..loading.source import require_signature
from .blame import setting_up
from .decoders import build_twins, decode_behind
from .frames import Codec, Latents, holds_speech
from .generators import Generators
from .holdings import Snapshot, reachable
from .noise import draws, level_noise
from .player import Player, Subject
from .precision import narrow_products
from .reading import Interleaving
from .stream import Stream
from .sweep import Job, Sweep
from .truth import TRIAL_FRAMES, Truth
from .values import values_sweep
from .weighing import OwnScale

_ROWS = "rows"
# Two requests together and one alone, in pieces of several sizes.
_TRIAL = Schedule((Request((1, 7, 2)), Request((3, 2), voice=1)), 2)
_TRIAL_PATIENCE_SECONDS = 2
# The frames in which chunks are looked for, for a cheap decoder and a costly one.
_CHUNKS_FRAMES = (200, 64)
# More than a pool of 32 slots holds.
_COSTLY_IN_A_ROW = 40


@dataclass(frozen=True, kw_only=True)
class Engine:
    start: Callable[..., Any]
    codec: Codec | Latents
    decoder: Callable[[], Any]
    whole: Callable[[Any, torch.Tensor, torch.Tensor | None], Any] | None
    seeded: bool
    max_requests: int
    max_frames: int
    references: bool
    end_code: int | None
    context_frames: tuple[int, int] | None
    rows: tuple[Callable[[torch.Tensor], Any], ...]
    approximate_db: float | None
    whole_utterances: bool


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True


def _serves_one_request(start: Callable[..., Any]) -> bool:
    if inspect.isgeneratorfunction(start) or inspect.isasyncgenfunction(start):
        return True
    return not _takes(start, 1) and (_takes(start, 2) or _takes(start, 3))


class _NoChunks(Iterator[torch.Tensor]):
    def __next__(self) -> torch.Tensor:
        raise StopIteration

    def __aiter__(self) -> "_NoChunks":
        return self


def _as_generators(engine: Engine, module: Any, subject: Subject, job: Job) -> Subject:
    def start(reference: torch.Tensor | None, chunks: Any) -> Any:
        return engine.start(module, chunks, *[reference] * engine.references)

    if not _takes(engine.start, 2 + engine.references):
        needed = "module, chunks, reference" if engine.references else "module, chunks"
        raise SeamproofError(f"a generator must take ({needed}), not {inspect.signature(engine.start)}")
    with setting_up("the engine does not start"), subject.running():
        made = start(None, _NoChunks())
    if not isinstance(made, Iterator | AsyncIterable):
        getattr(made, "close", str)()
        raise SeamproofError(f"start(module, chunks) must yield audio, and it returns {type(made).__name__}")
    frame_samples = subject.truth.hop_samples * 2
    new = partial(Generators, start, frame_samples, is_async=isinstance(made, AsyncIterable))
    frames, most = subject.truth.codes(Words(2)), engine.max_requests
    chunk = (subject.rows((), frames) if subject.rows else frames).to(job.device)
    # A lock that is held across a yield, or for a whole request, is no fault, but it limits the turns.
    for at_yields in (True, False):
        with subject.running():
            trial = new(at_yields=at_yields, patience_seconds=_TRIAL_PATIENCE_SECONDS)
            admitted = trial.admits(chunk, most)
            trial.close()
        job.alive("")
        if admitted == most:
            break
    return replace(
        subject,
        start=lambda settings: new(at_yields=at_yields),
        domain=replace(subject.domain, max_requests=max(1, admitted)),
        record=subject.record | ({"requests_admitted_at_once": max(1, admitted)} if admitted < most else {}),
    )


def _as_steps(engine: Engine, module: Any, subject: Subject, job: Job) -> Subject:
    with Player(subject, job).started(()) as stream:
        if not callable(getattr(stream, "step", None)):
            raise SeamproofError(
                "start must be a generator of (module, chunks), or return an engine with a step(pieces) method, "
                f"not {type(stream).__name__}"
            )
        require_signature(stream.step, "pieces")
        if aborts := callable(getattr(stream, "abort", None)):
            require_signature(stream.abort, "request_id")
    return replace(subject, domain=replace(subject.domain, aborts=aborts))


def _stop(stream: Stream) -> None:
    if callable(close := getattr(stream, "close", None)) and _takes(close, 0):
        with suppress(Exception):
            close()


def _rows(functions: Sequence[Callable[[torch.Tensor], Any]], settings: Settings, frames: torch.Tensor) -> torch.Tensor:
    with setting_up("a function of `rows` failed"):
        rows = torch.as_tensor(functions[dict(settings).get(_ROWS, 0)](frames.clone()))
    if not rows.ndim or not rows.numel():
        raise SeamproofError(f"a function of `rows` must give [codebooks, rows], not shape {list(rows.shape)}")
    return rows


def _fixing_noise(decode: Callable[[], object]) -> Callable[[], AbstractContextManager[object]] | None:
    """For a decoder that draws. An engine that draws by itself does not have its draws fixed."""
    if not draws(decode):
        return None
    with level_noise(by_any_route=False):
        return partial(level_noise, by_any_route=draws(decode))


def _trains(module: nn.Module) -> bool:
    return any(layer.training for layer in module.modules())


def _require_one_scale(layers: Iterable[nn.Module]) -> None:
    if any(".quantized.dynamic." in type(layer).__module__ for layer in layers):
        raise SeamproofError(
            "the decoder is quantised dynamically, so each chunk is scaled by itself and no stream equals the one-shot "
            "decode; say how near it must be with min_snr_db"
        )


def _endings(subject: Subject, job: Job) -> Iterator[Schedule]:
    """The size of the engine's own chunks is found by trying."""
    from ...sweeps.schedules import in_a_row, remainders, short_endings

    domain, hop = subject.domain, subject.truth.hop_samples
    yield from short_endings(domain)
    trial = Player(subject, job).play(domain.fit(Schedule((Request((1,) * _CHUNKS_FRAMES[subject.costly]),))))
    if ends := [-(-end // hop) for end in trial.chunk_ends(0)[:-1]]:
        chunk = max(stop - start for start, stop in pairwise([0, *ends[:4]]))
        yield from remainders(domain, ends[0] + (0 if subject.costly else chunk), chunk)
    if subject.costly:
        yield in_a_row(domain, _COSTLY_IN_A_ROW, voices=2)


def engine_sweep(engine: Engine, job: Job) -> Sweep[Schedule]:
    codec, whole = engine.codec, engine.whole or partial(decode_behind, engine.codec)
    calibrate = (lambda module: whole(module, codec._frames(Words(TRIAL_FRAMES)), None)) if engine.seeded else None
    module, twin, record = build_twins(engine.decoder, job, calibrate, whole=engine.whole is not None)
    if not isinstance(twin, nn.Module):
        job = replace(job, device=torch.device("cpu"))
    inside = list(twin.modules() if isinstance(twin, nn.Module) else reachable([twin]))
    layers = [each for each in inside if isinstance(each, nn.Module)]
    if engine.approximate_db is None:
        _require_one_scale(layers)
    noise: Callable[[], AbstractContextManager[object]] = nullcontext
    narrow: set[torch.dtype] = set()

    def decode(codes: torch.Tensor, reference: torch.Tensor | None) -> Any:
        with noise():
            return whole(twin, codes, reference)

    weights = list(dict.fromkeys(weight for layer in layers for weight in layer.parameters(recurse=False)))
    reader = partial(Interleaving, codec.channels, codec.hop_samples)
    truth = Truth(decode, codec, engine.end_code, job, weights, read=reader(), foreign=True, narrow=narrow)
    if fixing := _fixing_noise(lambda: truth.decode(truth.codes(Words(TRIAL_FRAMES)))):
        noise, record["noise"] = fixing, "fixed"
    package = str(getattr(getattr(engine.start, "func", engine.start), "__module__", "")).partition(".")[0]
    held = partial(reachable, [module, engine.start], package)
    snapshot = Snapshot(held())

    @contextmanager
    def running() -> Iterator[None]:
        # Not inference mode, whose tensors a thread of the engine's own could not write to.
        with torch.no_grad(), noise():
            snapshot.restore()
            yield

    def lasting() -> int:
        return sum(issubclass(type(each), threading.Thread | nn.Parameter) for each in held(machinery=True))

    context, before = engine.context_frames, lasting()
    subject = Subject(
        start=lambda settings: engine.start(module),
        truth=truth,
        domain=Domain(
            max_requests=engine.max_requests,
            max_frames=engine.max_frames,
            references=engine.references,
            end_markers=engine.end_code is not None,
            speech=holds_speech(codec),
            choices=((_ROWS, tuple(range(1, len(engine.rows)))),) if engine.rows[1:] else (),
        ),
        record=record,
        costly=truth.is_costly(layers),
        approximate_db=engine.approximate_db,
        promise=(lambda settings, delivered: context) if context else None,
        chooses_windows=True,
        running=running,
        stop=_stop,
        read=reader(),
        rows=partial(_rows, engine.rows) if engine.rows else None,
        in_eval_mode=module.eval if isinstance(module, nn.Module) and _trains(module) else None,
        whole_utterances=engine.whole_utterances,
        scale=lambda stream: OwnScale(stream, module, engine.start, own_package=package),
    )
    subject = (_as_generators if _serves_one_request(engine.start) else _as_steps)(engine, module, subject, job)
    with narrow_products() as seen:
        Player(subject, job).play(subject.domain.fit(_TRIAL))
    narrow |= seen - {truth.dtype}
    if lasting() > before:
        # The engine starts a thread or loads weights when it is first used, and must not do so for every case.
        snapshot = Snapshot(held())
    truth.envelope(Request((TRIAL_FRAMES,)))
    if truth.rounding_is_assumed:
        subject.record["rounding"] = "assumed"
    if seen:
        subject.record["computes_in"] = ", ".join(sorted(str(dtype).removeprefix("torch.") for dtype in seen))
    return values_sweep(replace(subject, also=partial(_endings, subject, job)), job)
