"""Which deploy files a pipeline is run with, and what seamproof lays over them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ....core.blame import setting_up
from ....core.sweep import Job
from ....errors import SeamproofError
from . import internals
from .model import Connector

# They say how long to wait or how much to hold, and no sample depends on them.
_OFF_THE_PATH = re.compile(r"connector_get_.*|shm_.*|.*_cache_max_.*")


@dataclass(frozen=True)
class Deploy:
    """`config` is the engine's own reading of `file`. `pipeline` is the one that it names, if it names one."""

    file: Path
    config: Any

    @classmethod
    def read(cls, file: Path) -> "Deploy":
        with setting_up(f"the engine rejects {file.name}"):
            return cls(file, internals.deploy_config(file))

    @property
    def files(self) -> list[Path]:
        """Itself, and then each that it builds on."""
        files = [self.file]
        while base := yaml.safe_load(files[-1].read_bytes()).get("base_config"):
            files.append(files[-1].parent / base)
        return files

    @property
    def _last(self) -> Any:
        if not self.config.stages:
            raise SeamproofError(f"{self.file.name} has no stages; add them, or a base_config that has")
        return max(self.config.stages, key=lambda stage: stage.stage_id)

    @property
    def _feeding(self) -> list[str]:
        return list((self._last.input_connectors or {}).values())

    @property
    def connector(self) -> Connector:
        known = self.config.connectors or {}
        extras = (known.get(name, {}).get("extra") or {} for name in self._feeding)
        return {key: value for extra in extras for key, value in extra.items() if value is not None}

    @property
    def streams(self) -> bool:
        return self.config.async_chunk is not False and getattr(self._last, "async_chunk", None) is not False

    @property
    def runner(self) -> str:
        """As "v1", or "v1+v2" where stages differ. A release with one runner has no such setting."""
        usual = getattr(self.config, "model_runner", "v1")
        return "+".join(sorted({getattr(stage, "model_runner", None) or usual for stage in self.config.stages}))

    @property
    def graphs(self) -> bool:
        """A stage that vLLM runs eagerly may be told to capture graphs of its own."""
        overrides = self._last.engine_extras.get("hf_overrides") or {}
        return not self._last.enforce_eager or any(on for name, on in overrides.items() if "graph" in name)

    @property
    def most_sessions(self) -> int | None:
        """A duplex deployment refuses more than these at once. Any other makes its requests wait."""
        return int(self.config.duplex_session.max_sessions) if self.config.session_mode == "duplex" else None

    @property
    def variables(self) -> dict[str, str]:
        """Each stage's process would keep its own. Here they share one."""
        return {name: str(value) for stage in self.config.stages for name, value in (stage.env or {}).items()}

    @property
    def most_requests(self) -> int:
        """That every stage runs together. Left unstated, that is many."""
        return min(self.most_sessions or 64, *(int(stage.max_num_seqs or 64) for stage in self.config.stages))

    @property
    def path(self) -> dict[str, str]:
        """What the audio's path reads of it."""
        facts = {key: value for key, value in self.connector.items() if not _OFF_THE_PATH.fullmatch(key)}
        facts |= {"runner": self.runner, "graphs": self.graphs, "batches": self.most_requests > 1}
        facts["sessions"] = bool(self.most_sessions)
        for stage in self.config.stages:
            own = (getattr(stage, name, None) for name in ("async_scheduling", "enable_prefix_caching", "model_runner"))
            facts[f"stage {stage.stage_id}"] = [*map(bool, own), stage.engine_extras.get("hf_overrides")]
        return {key: json.dumps(value, sort_keys=True, default=str) for key, value in facts.items()}

    def overlay(
        self, into: Path, stages: Mapping[int, Mapping[str, Any]], connector: Connector, runner: str | None
    ) -> Path:
        """A file that builds on this one. Its CUDA section has the last word, so it is changed there too."""
        changes = [{"stage_id": each.stage_id, **stages.get(each.stage_id, {})} for each in self.config.stages]
        for change, stage in zip(changes, self.config.stages, strict=True):
            if runner and getattr(stage, "model_runner", None):
                change["model_runner"] = runner
        both: dict[str, Any] = {"stages": changes, **({"model_runner": runner} if runner else {})}
        document: dict[str, Any] = {"base_config": str(self.file), **both, "platforms": {"cuda": both}}
        if getattr(self.config, "cuda_mps", False):
            both["cuda_mps"] = document["cuda_mps"] = False
        # Any other kind of connector would open the network, or want a GPU's memory.
        document["connectors"] = {
            name: {
                "name": "SharedMemoryConnector",
                "extra": {**(own.get("extra") or {}), **(connector if name in self._feeding else {})},
            }
            for name, own in (self.config.connectors or {}).items()
        }
        into.write_text(yaml.safe_dump(json.loads(json.dumps(document))))
        return into


def pipeline_of(deploy: Deploy, defaults: Mapping[str, str]) -> str | None:
    """`defaults` has each pipeline's default file. A file that names none goes with the one whose name it extends."""
    if deploy.config.pipeline:
        return str(deploy.config.pipeline)
    for file in deploy.files:
        fitting = (name for name, own in defaults.items() if own and file.stem.startswith(Path(own).stem))
        if name := max(fitting, key=lambda name: len(defaults[name]), default=None):
            return name
    return None


def users_deploys(job: Job, pipeline: str, defaults: Mapping[str, str]) -> list[Deploy]:
    found = {
        deploy.file.name: (deploy, pipeline_of(deploy, defaults)) for deploy in map(Deploy.read, map(Path, job.deploys))
    }
    if (unknown := [name for name, (_, own) in found.items() if own is None]) and not job.only_model:
        raise SeamproofError(
            f"{unknown[0]} does not say which model it is for; choose one with -c, or set its pipeline"
        )
    return [deploy for deploy, own in found.values() if own in (pipeline, None) and deploy.streams]


def shipped_deploys(folder: Path, pipeline: str, defaults: Mapping[str, str]) -> list[Deploy]:
    """The default file first, and then each other that streams and differs on the audio's path from those before.

    Those that serve sessions come last.
    """
    default = Deploy.read(folder / defaults[pipeline])
    found = [default] * default.streams
    for file in sorted(folder.glob("*.yaml")):
        if file.stem.startswith(default.file.stem) or re.search(rf"pipeline: *\W?{pipeline}\b", file.read_text()):
            deploy = Deploy.read(file)
            is_own = deploy.config.stages and pipeline_of(deploy, defaults) == pipeline and deploy.streams
            if is_own and all(deploy.path != each.path for each in found):
                found.append(deploy)
    return sorted(found, key=lambda deploy: deploy is not default and bool(deploy.most_sessions))
