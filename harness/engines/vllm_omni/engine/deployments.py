"""One model's engines: one for each deploy file and each change to its settings, started when it is first needed."""

import json
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .....oracles.schedule import Settings
from .....reports.verdicts import UNDEPLOYED
from .....sweeps.deliveries import DEPLOY, KEEPS_UP, PREFILL_TOKENS, SEGMENTS, SENDER_LAG, TOKEN_LIMIT
from ....core.blame import setting_up
from ....core.sampled import vocoder_of
from ....core.stream import Misbehaviour
from ....core.sweep import Job, Observer
from ....errors import SeamproofError, Unsupported
from ..pipelines import audio_pipelines
from . import internals
from .deploys import Deploy, shipped_deploys, users_deploys
from .host import Host, Pace
from .model import Connector, EngineModel
from .process import EngineProcess, EngineStream, Start

# The settings of a schedule that are seamproof's own. Any other is the connector's.
RUNNER = "runner"
_NO_RESTART = (SENDER_LAG, KEEPS_UP, TOKEN_LIMIT, SEGMENTS)
_OWN = (DEPLOY, RUNNER, PREFILL_TOKENS, *_NO_RESTART)

# Each engine holds its own decoder and graphs.
_MOST_ENGINES = 2
MOST_REQUESTS = 4


def _at_start(settings: Settings) -> Settings:
    return tuple(each for each in settings if each[0] not in _NO_RESTART)


def _close(engines: dict[Settings, EngineProcess], folder: tempfile.TemporaryDirectory[str]) -> None:
    while engines:
        engines.popitem()[1].close()
    folder.cleanup()


class Deployments:
    """`deploys` are by name, and the first is the one that a schedule gets unless it names another.

    Where streaming had to be `asked` for, no case is a shipped one. One that `lacks_sessions` has a file that serves
    them, and a front end that cannot open one.
    """

    def __init__(self, model: EngineModel, job: Job) -> None:
        self._model, self._job, self.counters = model, job, Counter[str]()
        pipelines = {name: each for name, (each, _) in audio_pipelines(job.source).items()}
        if model.pipeline not in pipelines:
            raise Unsupported(f"this target has no {model.pipeline} pipeline that ends in audio")
        self._pipeline, self._last = audio_pipelines(job.source)[model.pipeline]
        self._talker = max(self._last.input_sources, default=self._last.stage_id)
        defaults = {name: each.default_deploy_config_name or f"{name}.yaml" for name, each in pipelines.items()}
        self._engines: dict[Settings, EngineProcess] = {}
        self._observer: Observer | None = None
        self._is_bounded: dict[str, bool] = {}
        self.producer = next(
            str(each.async_chunk_process_next_stage_input_func or each.custom_process_next_stage_input_func)
            for each in self._pipeline.stages
            if each.stage_id == self._talker
        ).rpartition(".")[2]
        folder = tempfile.TemporaryDirectory(prefix="seamproof-")
        self._folder, self.close = Path(folder.name), weakref.finalize(self, _close, self._engines, folder)
        if job.deploys:
            found = users_deploys(job, model.pipeline, defaults)
        else:
            found = shipped_deploys(job.source.folder / "deploy", model.pipeline, defaults)
        self.asked = model.streams_if_asked and not (found or job.deploys)
        if self.asked:
            base = job.source.folder / "deploy" / defaults[model.pipeline]
            file = self._folder / f"{base.stem}+async_chunk.yaml"
            file.write_text(json.dumps({"base_config": str(base), "async_chunk": True}))
            found = [Deploy.read(file)]
        if not found:
            raise Unsupported(f"{UNDEPLOYED}the {model.pipeline} pipeline")
        self.lacks_sessions = False
        if model.duplex and not internals.opens_sessions(self._pipeline):
            self.lacks_sessions = any(each.most_sessions for each in found)
            closed = [each for each in found if each.most_sessions and not model.duplex.plain_requests]
            if closed and job.deploys:
                raise SeamproofError(f"{closed[0].file.name} serves sessions, which only this target's server can open")
            if not (found := [each for each in found if each not in closed]):
                raise Unsupported("this target serves the model in sessions, which only its server can open")
        self.deploys = {each.file.name: each for each in found}
        with setting_up("the model's checkpoint cannot be written"):
            self.checkpoint = model.write(self._folder / "checkpoint", job)
        self._vocoder = vocoder_of(self.checkpoint.truth) if model.sampled else None
        with setting_up("the engine does not load"):
            for name in (*internals.PRELOADED, f"{__package__.rpartition('.')[0]}.platform.workers"):
                # A release may have one runner only. What stepping needs and does not find, it names.
                with suppress(SeamproofError):
                    internals.named(f"{name}:__name__")
                job.alive("")

    def deploy(self, settings: Settings) -> Deploy:
        if (name := dict(settings).get(DEPLOY, next(iter(self.deploys)))) not in self.deploys:
            own = ", ".join(self.deploys)
            raise SeamproofError(f"the case is for {name}, and this check runs {own}; name another with --deploy")
        return self.deploys[str(name)]

    def connector(self, settings: Settings) -> Connector:
        return {**self.deploy(settings).connector, **{name: value for name, value in settings if name not in _OWN}}

    def _sizes(self, settings: Settings) -> dict[int, dict[str, Any]]:
        """All stages share one device. The talker's weights are not in the checkpoint, and the decoder's are."""
        stages: dict[int, dict[str, Any]] = {}
        for number in (stage.stage_id for stage in self._pipeline.stages):
            own = stages[number] = {"devices": "0", "tensor_parallel_size": 1, "num_replicas": 1}
            if number <= self._talker:
                own["model_loader_extra_config"] = {"enable_weights_track": False}
            else:
                own["dtype"] = str(self._job.dtype).removeprefix("torch.")
            own |= self._model.stage_settings.get(number, {})
        if tokens := dict(settings).get(PREFILL_TOKENS):
            chunked = {"max_num_batched_tokens": tokens, "max_num_seqs": MOST_REQUESTS, "enable_chunked_prefill": True}
            stages[self._talker] |= chunked
        return stages

    def _host(self, settings: Settings) -> Start:
        runner = dict(settings).get(RUNNER)
        file = self.deploy(settings).overlay(
            self._folder / "deploy.yaml",
            self._sizes(settings),
            {name: value for name, value in settings if name not in _OWN},
            None if runner is None else str(runner),
        )

        def start(alive: Callable[[], None]) -> Host:
            os.environ.update(self.deploy(settings).variables)
            job = replace(self._job, alive=lambda note: alive())
            return Host(self._model, job, self._folder / "checkpoint", file, self._talker, self._vocoder).watched_by(
                self._observer
            )

        return start

    def _engine(self, settings: Settings) -> EngineProcess:
        if (engine := self._engines.pop(settings, None)) and engine.usable:
            with suppress(Misbehaviour):
                engine.call("clear")
                self._engines[settings] = engine
                return engine
        while engine or len(self._engines) >= _MOST_ENGINES:
            (engine or self._engines.pop(next(iter(self._engines)))).close()
            engine = None
        changes = "".join(f", {name} {value}" for name, value in settings if name != DEPLOY)
        self._job.alive(f"starting the engine with {(title := self.deploy(settings).file.name + changes)}")
        self.counters["engine_starts"] += 1
        self._engines[settings] = EngineProcess(self._host(settings), title, self._job)
        return self._engines[settings]

    def cases_served(self, settings: Settings) -> int:
        """By the engine that a case with these settings would get."""
        engine = self._engines.get(_at_start(settings))
        return engine.cases if engine and engine.usable else 0

    def forget_requests(self) -> None:
        for engine in self._engines.values():
            engine.names.clear()

    def holders(
        self, settings: Settings, serve_another: Callable[[], object], again: Callable[[], object]
    ) -> list[str]:
        """Where the engine holds a request that is not forgotten for good. `again` serves such requests once more.

        An engine may let its state expire, put its cleaning off until its next step, or bound a cache by its size.
        """
        if not ((engine := self._engines.get(_at_start(settings))) and engine.usable):
            return []
        with suppress(Misbehaviour):
            engine.call("clear")
            if not (found := engine.call("holders", left := engine.names[:])):
                return []
            if set(found) - self._is_bounded.keys():
                engine.call("idle")
                serve_another()
                found = engine.call("holders", left) if engine.usable else []
            if untried := set(found) - self._is_bounded.keys():
                engine.call("overfill_holders", left)
                again()
                grown = engine.call("outgrown") if engine.usable else untried
                self._is_bounded |= {name: name not in grown for name in untried}
                self.restart(settings)
            return [name for name in found if not self._is_bounded.get(name, True)]
        return []

    def restart(self, settings: Settings) -> None:
        if engine := self._engines.pop(_at_start(settings), None):
            engine.close()

    @contextmanager
    def observed(self, settings: Settings, observer: Observer) -> Iterator[Callable[..., Any]]:
        """Meanwhile the engine for `settings` holds a copy of `observer`, whose methods can be called."""

        def tell(method: str, *arguments: object) -> Any:
            key = _at_start(settings)
            # An engine that has raised still has what it saw.
            engine = self._engine(key) if method == "begin" else self._engines[key]
            usable, told = engine.usable, engine.call("tell", method, *arguments)
            engine.usable = usable
            return told

        self.restart(settings)
        self._observer = observer
        try:
            yield tell
        finally:
            self._observer = None
            self.restart(settings)

    def start(self, settings: Settings) -> EngineStream:
        given, engine = dict(settings), self._engine(_at_start(settings))
        engine.cases += 1
        pace = Pace(int(given.get(SENDER_LAG, 0)), KEEPS_UP in given, given.get(SEGMENTS))
        return EngineStream(engine, pace, self.counters, by_limit=TOKEN_LIMIT in given)
