"""A model that the target itself declares, in a file of its own."""

import re
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ....oracles.schedule import Schedule
from ....oracles.stream_cases import Settings, Value
from ....reports.files import sha256_of
from ...core.blame import setting_up
from ...core.sweep import Job, Sweep
from ...core.truth import Codec
from ...errors import SeamproofError, Unsupported
from ...targets.declarations import model_of
from ...weights.building import Recipe, real_decoder, takes_checkpoint
from ...weights.pretrained import Pretrained
from .pipelines import audio_pipelines
from .seams import Context, Model, Mounted, Site, one_shot, seams_sweep
from .stages import vllm_config
from .talker import LIMIT, Ending, Step, Talker

Output = Mapping[str, torch.Tensor] | int


@dataclass(frozen=True, kw_only=True)
class VllmOmniModel:
    """What `MODEL` is in a file that a vllm-omni tree names under `models`, in its `[tool.seamproof]`.

    `pipeline` is the model type in the tree's registry of pipelines. `decoder()` builds the real decoder, small;
    seamproof seeds it. `decode(decoder, codes)` is its one-shot decode of `[batch, codebooks, frames]`, and
    `stage(cls, vllm_config, decoder)` makes the pipeline's stage class around it.

    `say(frame)` is the talker's output at the step that makes a frame: a dict of tensors, or the token that it samples.
    `prompt` is its output at a step before the first frame, and `stop` at a step after the last, if it has such steps.
    A model that decodes windows gives `context(settings)`, the frames of left and of right context that the
    connector's settings promise. A frame of nothing but `blank_code` is never said.

    With `pretrained`, `--weights` can give it a checkpoint, and `decoder(settings)` then builds it from that one's.
    """

    pipeline: str
    codec: Codec
    decoder: Callable[..., torch.nn.Module]
    decode: Callable[[Any, torch.Tensor], torch.Tensor]
    stage: Callable[[Any, Any, Any], Any]
    say: Callable[[torch.Tensor], Output]
    prompt: Output | None = None
    stop: Output | None = None
    context: Callable[[Mapping[str, Any]], tuple[int, int]] | None = None
    blank_code: int | None = None
    pretrained: Pretrained | None = None


@dataclass(frozen=True)
class _Habits:
    talker: Talker
    deploys: str
    least_context: Context
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)


def _step(output: Output) -> Step:
    return Step(output) if isinstance(output, Mapping) else Step(token=int(output))


def _talker(declared: VllmOmniModel) -> Talker:
    prompt, stop = declared.prompt, declared.stop

    def say(frame: torch.Tensor) -> Step:
        with setting_up("the declaration's `say` failed"):
            return _step(declared.say(frame))

    return Talker(
        codebooks=declared.codec.codebooks,
        codebook_size=declared.codec.codebook_size,
        say=lambda moment: say(moment.row[0]),
        prefill=None if prompt is None else lambda reference: _step(prompt),
        endings={"stop": Ending(() if stop is None else (_step(stop),)), "limit": LIMIT},
    )


def _model(declared: VllmOmniModel, file: Path, job: Job) -> Model:
    codec, context = declared.codec, declared.context
    if declared.pipeline not in audio_pipelines(job.source):
        raise SeamproofError(f"{file.name} names the pipeline {declared.pipeline!r}, and none such ends in audio")
    deploy = audio_pipelines(job.source)[declared.pipeline][0].default_deploy_config_name or ""

    def build(settings: Mapping[str, Any]) -> torch.nn.Module:
        return declared.decoder(settings) if takes_checkpoint(job.weights, declared.pretrained) else declared.decoder()

    def mount(site: Site) -> Mounted:
        sizes: dict[str, Any] = {name: getattr(codec, name) for name in ("codebooks", "codebook_size", "sample_rate")}
        recipe = Recipe(build=build, run=declared.decode, small={}, pretrained=declared.pretrained, **sizes)
        decoder = real_decoder(job, recipe)

        def new_stage(settings: Settings) -> Any:
            config = vllm_config(job.device, settings, model_stage=site.pipeline.role)
            return declared.stage(site.pipeline.stage, config, decoder.module)

        record = {**decoder.record, "declaration": file.name, "declaration_sha256": sha256_of(file)}
        truth = one_shot(decoder, codec, job, blank_code=declared.blank_code)
        return Mounted(new_stage=new_stage, truth=truth, record=record)

    def least_context(settings: Settings, delivered: int) -> tuple[int, int]:
        with setting_up("the declaration's `context` failed"):
            left, right = context(settings) if context else (0, 0)
            return min(delivered, left), right

    habits = _Habits(_talker(declared), re.escape(Path(deploy).stem), least_context)
    return Model(pipeline=declared.pipeline, producer=habits, codec=codec, mount=mount, windowed=bool(context))


def read_declaration(file: Path) -> VllmOmniModel:
    with setting_up(f"{file.name} does not load"):
        declared = runpy.run_path(str(file), run_name="seamproof_model").get("MODEL")
    if not isinstance(declared, VllmOmniModel):
        raise SeamproofError(f"{file.name} must set MODEL to a seamproof.harness.adapter.VllmOmniModel")
    return declared


def seams(job: Job, model: str) -> Sweep[Schedule]:
    file = next((Path(file) for file in job.source.target.declarations if model_of(file) == model), None)
    if file is None:
        raise Unsupported(f"this target does not declare {model}")
    return seams_sweep(_model(read_declaration(file), file, job), job)
