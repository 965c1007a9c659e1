"""Which checks run each of the target's pipelines that ends in audio."""

from collections.abc import Iterator, Mapping

import yaml

from ....reports.changes import UNCHECKED
from ...core.blame import setting_up
from ...core.sweep import Job
from ...errors import Unsupported
from ...loading.source import Source
from .checks import engine_checks
from .declared import find_model, model_names
from .pipelines import Route, routes


def _why_unchecked(route: Route, checked: Mapping[Route, str]) -> str:
    if route.alone:
        return f"no model file runs {route.architecture}, its one stage, which makes the audio itself"
    if route.producer is None:
        return "it names no producer that streams to its audio stage"
    if route in checked:
        return f"no model file runs its talker; {checked[route]} has the same producer and decoder stage"
    return f"no model file runs {'.'.join(route.producer.split('.')[-2:])} into {route.architecture}"


def _streaming_otherwise(source: Source) -> Iterator[str]:
    """The pipelines whose deploy files stream a stage's own output. Video may have a soundtrack."""
    for file in sorted(source.folder.glob("deploy/*.yaml")):
        if b"streaming_output" in (text := file.read_bytes()):
            with setting_up(f"deploy/{file.name} does not load"):
                deploy = yaml.safe_load(text)
                if any(stage.get("streaming_output") for stage in deploy.get("stages", ())):
                    yield deploy.get("pipeline", file.stem)


def unchecked(job: Job) -> None:
    """Always a skip, since nothing is run. The result's set-up has a line for each pipeline."""
    known = routes(job.source)
    pipelines = {name: find_model(job.source, name).pipeline for name in model_names(job.source)} if known else {}
    checked = {known[pipeline]: name for name, pipeline in pipelines.items() if pipeline in known}
    lines = {pipeline: UNCHECKED + _why_unchecked(route, checked) for pipeline, route in sorted(known.items())}
    for pipeline in _streaming_otherwise(job.source):
        lines.setdefault(pipeline, f"{UNCHECKED}what it streams is not audio, and no check reads a video's soundtrack")
    for pipeline in lines.keys() & pipelines.values():
        own = (name for name in pipelines if pipelines[name] == pipeline)
        lines[pipeline] = ", ".join(check.id for name in own for check in engine_checks(name))
    names = [pipeline for pipeline in lines if pipeline not in pipelines.values()]
    raise Unsupported(UNCHECKED + ", ".join(names) if names else "this target has no other audio pipeline", lines)
