"""`personaplex/seams` on sglang-omni: its code2wav scheduler, decode slots and Mimi, built by its own factory."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from ....fixtures.small import narrowed
from ....oracles.schedule import Domain, Schedule, Settings
from ...core.player import Subject
from ...core.values import values_sweep
from ...errors import Unsupported
from ...loading.source import member
from ...rigs.blame import Given, setting_up
from ...rigs.hollow import replaced
from ...rigs.sweep import Job, Sweep
from ...weights.mimi import CODEC, MAX_FRAMES, SMALL, MimiWeights, mimi_truth, mimi_weights
from ...weights.mimi_conversion import checkpoint_folder
from .vocoder import Messages, Vocoder

_FOLDER = "models.personaplex"
# The shipped config runs one request at a time, and the slots follow the talker's `max_running_requests`.
_MAX_REQUESTS = 4
_CHOICES = (
    ("first_chunk_frames", (2, 5)),
    ("chunk_frames", (1, 3, 10, 25)),
    ("max_batch_size", (1, 2)),
    ("num_decode_slots", (8,)),
)


def _load_codec(weights: MimiWeights, job: Job) -> torch.nn.Module:
    loader, spec = (job.source.module(f"{_FOLDER}.{name}") for name in ("components.mimi_loader", "architecture"))
    with ExitStack() as stack:
        stack.enter_context(setting_up("the target's Mimi does not load"))
        if weights.small:
            small = replace(
                member(spec, "MIMI"),
                dim=SMALL["hidden_size"],
                n_filters=SMALL["num_filters"],
                num_heads=SMALL["num_attention_heads"],
                ffn_dim=SMALL["intermediate_size"],
                codebook_dim=SMALL["codebook_dim"],
            )
            stack.enter_context(narrowed(job.source.module(f"{_FOLDER}.components.mimi"), spec=small))
        folder = stack.enter_context(checkpoint_folder(weights))
        file = member(loader, "resolve_mimi_weights")(folder, member(spec, "MIMI_WEIGHTS_GLOB"))
        codec: torch.nn.Module = member(loader, "load_mimi_codec")(file, device=job.device, mode="decode")
    if (dtype := next(codec.parameters()).dtype) != job.dtype:
        raise Unsupported(f"this target runs its Mimi in {str(dtype).removeprefix('torch.')} only")
    return codec


def seams(job: Job) -> Sweep[Any]:
    source = job.source
    source.require_any("PersonaPlex", _FOLDER)
    weights = mimi_weights(job)
    codec, messages = _load_codec(weights, job), Messages(source)
    stages, slots, config = (source.module(f"{_FOLDER}.{name}") for name in ("stages", "mimi_decode_graph", "config"))
    state = member(source.module(f"{_FOLDER}.payload_types"), "PersonaPlexState")
    with setting_up("the target's pipeline config does not load"):
        pipeline, name = member(config, "EntryClass")(model_path="personaplex"), member(config, "CODE2WAV_STAGE")
        stage = pipeline.stage_named(name)
        shipped = {**stage.factory.model_dump(exclude_none=True), **pipeline.stage_factory_kwargs(name)}
    factory = member(stages, stage.factory_path.rpartition(".")[2])
    member(stages, "load_codec")

    def start(settings: Settings) -> Vocoder:
        chosen, ramp = dict(settings), shipped["chunk_ramp_frames"]
        ramp = [chosen.pop("first_chunk_frames", ramp[0]), *ramp[1:-1], chosen.pop("chunk_frames", ramp[-1])]
        options = {**shipped, "num_decode_slots": _MAX_REQUESTS, "chunk_ramp_frames": ramp, **chosen}
        # The codec has no state of its own, so every instance shares the one that was loaded.
        with (
            replaced(stages, load_codec=lambda *_, **__: (codec, job.device)),
            replaced(slots, current_platform=Given(enable_codec_decode_graph=lambda: False)),
        ):
            scheduler = factory("", **options)
        return Vocoder(
            scheduler,
            messages,
            metadata={"modality": "audio_codes", "num_samples": 0, "stream": True},
            result=lambda codes: state(codes=codes).to_dict(),
            sample_rate=CODEC.sample_rate,
        )

    def is_shipped(schedule: Schedule) -> bool:
        return not schedule.settings and schedule.slots <= shipped["num_decode_slots"]

    subject = Subject(
        start=start,
        truth=mimi_truth(weights, job),
        # Its scheduler drops every message under an id that was aborted, and its front end makes each id unique.
        domain=Domain(
            max_requests=_MAX_REQUESTS, max_frames=MAX_FRAMES, reuses_ids=False, speech=True, choices=_CHOICES
        ),
        record=weights.record,
        costly=True,
        shipped=is_shipped,
    )
    return values_sweep(subject, job)
