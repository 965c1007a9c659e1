"""Finding a model's file: one that the target declares, or else one of `models/`."""

import importlib
import runpy
from functools import cache
from pathlib import Path

from ....reports.files import sha256_of
from ....reports.model import Scalar
from ...core.blame import setting_up
from ...errors import SeamproofError, Unsupported
from ...loading.source import Source
from ...targets.declarations import model_of
from .checks import MODELS
from .engine.model import EngineModel
from .pipelines import audio_pipelines


def _declared(source: Source) -> dict[str, Path]:
    return {model_of(file): Path(file) for file in source.target.declarations}


def model_names(source: Source) -> list[str]:
    return sorted({*MODELS, *_declared(source)})


def declaration_record(source: Source, name: str) -> dict[str, Scalar]:
    file = _declared(source).get(name)
    return {"declaration": file.name, "declaration_sha256": sha256_of(file)} if file else {}


@cache
def find_model(source: Source, name: str) -> EngineModel:
    if (file := _declared(source).get(name)) is None:
        if name not in MODELS:
            raise Unsupported(f"this target does not declare {name}")
        built_in: EngineModel = importlib.import_module(f".models.{name.replace('-', '_')}", __package__).MODEL
        return built_in
    with setting_up(f"{file.name} does not load"):
        model = runpy.run_path(str(file), run_name="seamproof_model").get("MODEL")
    if not isinstance(model, EngineModel):
        raise SeamproofError(f"{file.name} must set MODEL to a seamproof.harness.adapter.VllmOmniModel")
    if model.pipeline not in audio_pipelines(source):
        raise SeamproofError(f"{file.name} names the pipeline {model.pipeline!r}, and none such ends in audio")
    return model
