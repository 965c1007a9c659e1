"""Finding a model's stages, and the options that they ship with, through the target's own registry."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ...core.blame import quietly, setting_up
from ...errors import SeamproofError
from ...loading.source import Source, member


@dataclass(frozen=True)
class Stage:
    """`factory`, which is in `module`, makes the stage's scheduler. `shipped` is all that it is given by default."""

    module: ModuleType
    factory: Callable[..., Any]
    shipped: dict[str, Any]


def find_pipeline(source: Source, architecture: str, folder: str) -> Any:
    """The default config of the pipeline that serves checkpoints of this architecture, once in `folder`."""
    with quietly():
        configs = member(source.module("models.registry"), "PIPELINE_CONFIG_REGISTRY").configs
    if architecture not in configs:
        source.require_any(f"pipeline for {architecture}", f"models.{folder}")
        # The registry leaves out a config that it cannot import, and this says why.
        source.module(f"models.{folder}.config")
        raise SeamproofError(f"the target's registry has no {architecture}; update seamproof if it was renamed")
    with setting_up("the target's pipeline config does not load"):
        return configs[architecture](model_path="seeded")


def find_stage(source: Source, pipeline: Any, name: str) -> Stage:
    with setting_up(f"the target's {name} stage does not load"):
        config = pipeline.stage_named(name)
        path, _, function = config.factory_path.rpartition(".")
        module = importlib.import_module(path)
        factory = member(module, function)
        given = member(source.module("config.runtime"), "resolve_stage_factory_args")(config, pipeline)
    parameters = inspect.signature(factory).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return Stage(module, factory, defaults | given)
