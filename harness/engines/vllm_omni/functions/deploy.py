"""The target's deploy files, as its own loader reads them. What neither a file nor that loader states is unknown."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from ....errors import SeamproofError, describe
from ....loading.source import Source, member

Case = TypeVar("Case")


class Unstated(SeamproofError):
    """A deploy file leaves a value to code that seamproof cannot ask."""


@dataclass(frozen=True)
class StageSettings:
    """`max_steps` is the longest request: the lesser of the stage's `max_tokens` and `max_model_len`."""

    max_num_seqs: int | None = None
    enforce_eager: bool = False
    max_steps: int | None = None


@dataclass(frozen=True)
class Deploy:
    """One file, with those that it builds on. `settings` are those of the connector that feeds the last stage."""

    name: str
    async_chunk: bool
    settings: Mapping[str, Any]
    stages: Mapping[int, StageSettings]

    def stage(self, stage_id: int) -> StageSettings:
        return self.stages.get(stage_id, StageSettings())

    @property
    def decoder(self) -> StageSettings:
        return self.stage(max(self.stages, default=0))

    def stated(self, value: object, name: str) -> int:
        if not isinstance(value, int):
            raise Unstated(f"deploy/{self.name} gives no number for {name}; set it there")
        return value

    def number(self, name: str) -> int:
        """A connector setting that the caller cannot do without."""
        return self.stated(self.settings.get(name), name)

    def decodes_together(self, requests: int) -> bool:
        return requests <= 1 or requests <= self.stated(self.decoder.max_num_seqs, "max_num_seqs")


def _stage(stage: Any) -> StageSettings:
    limits = ((stage.default_sampling_params or {}).get("max_tokens"), stage.max_model_len)
    return StageSettings(
        max_num_seqs=int(stage.max_num_seqs) if stage.max_num_seqs else None,
        enforce_eager=bool(stage.enforce_eager),
        max_steps=min((int(limit) for limit in limits if limit), default=None),
    )


def _deploy(name: str, config: Any) -> Deploy:
    last = max(config.stages, key=lambda stage: stage.stage_id, default=None)
    extra = {
        key: value
        for connector in (getattr(last, "input_connectors", None) or {}).values()
        for key, value in (config.connectors[connector].get("extra") or {}).items()
        if value is not None
    }
    return Deploy(
        name=name,
        # Only later releases let a stage turn streaming off for itself.
        async_chunk=bool(config.async_chunk) and getattr(last, "async_chunk", None) is not False,
        settings={key: tuple(value) if isinstance(value, list) else value for key, value in extra.items()},
        stages={stage.stage_id: _stage(stage) for stage in config.stages},
    )


@cache
def read_deploys(source: Source, names: str) -> tuple[Deploy, ...]:
    """The files whose stem the regular expression `names` matches: those that stream first, then the plainest."""
    deploys = []
    for file in sorted((source.folder / "deploy").glob("*.yaml")):
        if re.fullmatch(names, file.stem):
            load = member(source.module("config.stage_config"), "load_deploy_config")
            try:
                deploys.append(_deploy(file.name, load(file)))
            except Exception as error:
                raise SeamproofError(f"deploy/{file.name} does not load: {describe(error)}") from None
    return tuple(sorted(deploys, key=lambda deploy: (not deploy.async_chunk, len(deploy.name))))


def shipped_by(source: Source, names: str, makes: Callable[[Deploy, Case], bool]) -> Callable[[Case], bool | None]:
    """Whether one of these files `makes` a case. None if there is no such file, or the answer is `Unstated`."""

    def shipped(case: Case) -> bool | None:
        deploys = read_deploys(source, names)
        answer = False if deploys else None
        for deploy in deploys:
            try:
                if makes(deploy, case):
                    return True
            except Unstated:
                answer = None
        return answer

    return shipped
