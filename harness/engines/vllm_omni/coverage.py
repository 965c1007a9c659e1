"""Which checks run each of the target's pipelines that ends in audio."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ....reports.changes import UNCHECKED
from ...core.sweep import Job
from ...errors import Unsupported
from ...loading.source import Source
from ...targets.declarations import model_of
from .checks import MODELS
from .declared import read_declaration
from .pipelines import Route, audio_pipelines, find_route, routes
from .streams.models import model_in, producers_in


def _declared(source: Source) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each check, and the pipelines that it looks for."""
    for file in MODELS:
        yield from ((f"{model_of(file)}/stream", producer.pipelines) for producer in producers_in(file).values())
    seams = {model_of(file): model_in(file).MODEL for file in MODELS if hasattr(model_in(file), "MODEL")}
    seams |= {model_of(file): read_declaration(Path(file)) for file in source.target.declarations}
    for model, declared in seams.items():
        if declared.pipeline in audio_pipelines(source):
            yield f"{model}/seams", (declared.pipeline,)


def checks_by_pipeline(source: Source) -> dict[str, list[str]]:
    """A check runs one pipeline, and so covers any other that has the same producer in front of the same stage."""
    run: list[tuple[str, Route]] = []
    for check, names in _declared(source):
        with suppress(Unsupported):
            run.append((check, find_route(source, *names)))
    return {
        name: sorted({c for c, own in run if (own.producer, own.architecture) == (route.producer, route.architecture)})
        for name, route in sorted(routes(source).items())
    }


def _why_unchecked(route: Route) -> str:
    if route.producer is None:
        return f"{UNCHECKED}no producer streams to its audio stage"
    return f"{UNCHECKED}no check runs {'.'.join(route.producer.split('.')[-2:])} into {route.architecture}"


def unchecked(job: Job) -> None:
    """Always a skip, since nothing is run. The result's set-up has a line for each pipeline."""
    covered = checks_by_pipeline(job.source)
    lines = {name: ", ".join(checks) or _why_unchecked(routes(job.source)[name]) for name, checks in covered.items()}
    names = [name for name, checks in covered.items() if not checks]
    raise Unsupported(UNCHECKED + ", ".join(names) if names else "this target has no other audio pipeline", lines)
