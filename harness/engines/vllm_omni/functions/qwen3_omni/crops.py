"""The Qwen3-Omni checks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from ......fixtures import named
from ......oracles.crop_cases import CropCase, CropDomain, Graphs
from ......oracles.geometry import Geometry
from .....core.crops.driver import CropSubject, Engine, Mount
from .....core.crops.grid import BareCrop, grid_sweep
from .....core.crops.trace import trace_sweep
from .....core.sweep import Job, Sweep
from .....loading.source import member
from .....proof.crops import crop_proof, wrapper_proof
from ...codecs.qwen import OMNI_CODEC
from ..deploy import Deploy, shipped_by
from .calls import GEOMETRY, Qwen3Omni, transformers_mount

qwen_subject = partial(CropSubject, codec=OMNI_CODEC)
DEPLOYS = "qwen3_omni_(moe|duplex)(?!_thinking).*"


def _runs(deploy: Deploy, case: CropCase) -> bool:
    return (
        case.geometry == GEOMETRY
        and not (case.graphs and deploy.decoder.enforce_eager)
        # Serving captures graphs for a batch of one only.
        and not any(case.graphs and len(call.requests) > 1 and case.graphs.holds(call) for call in case.calls)
        and all(deploy.decodes_together(len(call.requests)) for call in case.calls)
    )


def _streams(deploy: Deploy, case: CropCase) -> bool:
    """Serving sends whole metadata and at least one new frame, in windows that the deploy file bounds."""
    return (
        deploy.async_chunk
        and all(
            call.described
            and (request.context_frames or 0) <= deploy.number("codec_left_context_frames")
            and 1 <= request.frames - (request.context_frames or 0) <= deploy.number("codec_chunk_frames")
            for call in case.calls
            for request in call.requests
        )
        and _runs(deploy, case)
    )


def _decodes_whole(deploy: Deploy, case: CropCase) -> bool:
    return not deploy.async_chunk and _runs(deploy, case)


def _crop_cases(job: Job, geometry: Geometry, graphs: Graphs | None) -> Mapping[str, CropCase]:
    mixed = named.mixed_batches(geometry, graphs)
    if job.method == "bitwise" and job.profile == "quick":
        return {**dict(islice(mixed.items(), 1)), **named.crop_schedules(geometry, graphs)}
    cases = {**mixed, **named.crop_schedules(geometry, graphs), **named.missing_metadata(geometry, graphs)}
    return cases if job.method == "bitwise" or graphs else {**cases, **named.large_batches(geometry)}


def _graph_cases(job: Job, geometry: Geometry, graphs: Graphs | None) -> Mapping[str, CropCase]:
    assert graphs is not None
    cases = {**named.bucket_edges(geometry, graphs), **named.graph_lifetimes(geometry, graphs)}
    if job.method == "bitwise" and job.profile == "quick":
        return {name: case for name, case in cases.items() if case.position[1] < 32}
    return {**cases, **named.graph_corners(geometry)} if job.method == "trace" else cases


def _sweep(qwen: Qwen3Omni, subject: CropSubject, job: Job) -> Sweep[CropCase]:
    if job.path == "graph":
        subject = replace(subject, batched_graphs=qwen.batched_graphs)
    if job.method == "trace":
        return trace_sweep(subject, job)
    if job.method == "proof":
        return wrapper_proof(subject, qwen.capture, job)
    from .....core.crops.bitwise import bitwise_sweep
    from .decoders import decoder_for

    return bitwise_sweep(subject, decoder_for(job), job)


def crop(job: Job) -> Sweep[CropCase]:
    qwen = Qwen3Omni(job.source)
    shipped = shipped_by(job.source, DEPLOYS, _streams)
    subject = qwen_subject(mount=qwen.mount_packer, named=partial(_crop_cases, job), shipped=shipped)
    qwen.crop_method(called_directly=job.method in ("grid", "proof"))
    bare = BareCrop(qwen.bind_crop, qwen.has_graphs)
    if job.method == "grid":
        return grid_sweep(subject, bare)
    if job.method == "proof":
        return crop_proof(subject, bare, job)
    qwen.packer_class()
    return _sweep(qwen, subject, job)


def offline(job: Job) -> Sweep[CropCase]:
    if job.source.target.engine == "transformers":
        subject = _offline_subject(job, transformers_mount(job.source), batches_mix_widths=False)
        # transformers has no deploy files, and no other way to decode.
        return trace_sweep(replace(subject, shipped=lambda case: case.geometry == GEOMETRY), job)
    qwen = Qwen3Omni(job.source)
    member(qwen.decoder_class, "chunked_decode")
    qwen.packer_class()
    subject = _offline_subject(job, partial(qwen.mount_packer, streaming=False), batches_mix_widths=True)
    return _sweep(qwen, subject, job)


def _offline_subject(
    job: Job, mount: Callable[[Mount], Callable[[], Engine]], *, batches_mix_widths: bool
) -> CropSubject:
    # Past one window, what a real decoder gives depends on where the windows are cut, so only the tracer goes there.
    cases = partial(named.whole_utterances, long=job.method == "trace", mixed=batches_mix_widths)
    return qwen_subject(
        mount=mount,
        named=cases,
        shipped=shipped_by(job.source, DEPLOYS, _decodes_whole),
        domain=CropDomain(contexts=False, mixed_widths=batches_mix_widths, missing_metadata=False),
        anchored=False,
    )


def graph(job: Job) -> Sweep[CropCase]:
    qwen = Qwen3Omni(job.source)
    subject = qwen_subject(
        mount=qwen.mount_wrapper,
        named=partial(_graph_cases, job),
        shipped=shipped_by(job.source, DEPLOYS, _runs),
        domain=CropDomain(contexts=False, mixed_widths=False, missing_metadata=False),
    )
    return _sweep(qwen, subject, job)
