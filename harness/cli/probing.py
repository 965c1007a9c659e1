"""`probe`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ...reports.model import Options
from ..errors import SeamproofError
from ..probe.client import Limits
from ..probe.families import Mode
from ..probe.plan import ProbeOptions, make_plan
from ..probe.run import Probe
from ..probe.takes import write_index
from ..probe.transcripts import Whisper
from ..registry import DIALECTS
from ..settings import storable_argument
from . import options as o
from .output import empty_run, run_folder, save, say, show

EngineName = Literal[*DIALECTS]  # type: ignore[valid-type]


def _given(**values: int | None) -> dict[str, int]:
    return {name: value for name, value in values.items() if value is not None}


def probe(
    url: Annotated[str, Argument(help="The server, as http://HOST:PORT. A key goes in SEAMPROOF_API_KEY.")],
    concurrency: Annotated[
        str, Option("--concurrency", metavar="N,N", help="Requests in flight, level by level.")
    ] = "1,4",
    requests: Annotated[
        int | None, o.number("--requests", "Requests at each level above 1.", least=1, most=10_000)
    ] = None,
    prompts: Annotated[
        Path | None, Option("--prompts", metavar="FILE", help="One a line.  [default: built in]")
    ] = None,
    against: Annotated[
        str | None, Option("--against", metavar="RUN_DIR|URL", help="Compare singletons with a run or a server.")
    ] = None,
    mode: Annotated[Mode | None, Option("--mode", help="The kind of stream.  [default: the model's]")] = None,
    model: Annotated[str | None, Option("--model", metavar="NAME", help="[default: the one that is served]")] = None,
    engine: Annotated[EngineName | None, Option("--engine", help="[default: as the server lists it]")] = None,
    family: Annotated[
        str | None, Option("--family", metavar="NAME", help="qwen3-omni or higgs-audio-v3, if the name hides it.")
    ] = None,
    seed: Annotated[int, o.number("--seed", "Sent with every request.", most=2**31 - 1)] = 0,
    voice: Annotated[str | None, Option("--voice", metavar="NAME", help="[default: the server's]")] = None,
    extra: Annotated[Path | None, Option("--extra", metavar="FILE", help="More request fields, in JSON.")] = None,
    container: Annotated[Literal["wav", "pcm"], Option("--format", help="What to ask for.")] = "wav",
    rate: o.Rate = None,
    hop: Annotated[int | None, o.number("--hop", "Samples a frame.", least=1)] = None,
    trim: Annotated[int | None, o.number("--trim", "Samples that the decoder leaves off the end.")] = None,
    chunk_frames: Annotated[int | None, o.number("--chunk-frames", "Frames a chunk; 0 allows any number.")] = None,
    initial_frames: Annotated[int | None, o.number("--initial-frames", "Frames in the first chunk.")] = None,
    holdback_frames: Annotated[int | None, o.number("--holdback-frames", "Frames kept for the last chunk.")] = None,
    transcribe: Annotated[
        str | None, Option("--transcribe", metavar="MODEL", help="A Whisper model, such as openai/whisper-small.")
    ] = None,
    timeout: Annotated[float, o.seconds("--timeout", "How long a request may go without new audio.")] = 120,
    limit: Annotated[float, o.seconds("--limit", "The most that one request may take, or play for.")] = 600,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    wishes = ProbeOptions(
        url=url,
        limits=Limits(stall_seconds=timeout, take_seconds=limit),
        concurrency=concurrency,
        requests=requests,
        mode=mode,
        model=model,
        engine=engine,
        family=family,
        prompts=prompts,
        seed=seed,
        voice=voice,
        extra=extra,
        bare=container == "pcm",
        rate=rate,
        geometry=_given(hop_samples=hop, trim_samples=trim),
        frames=_given(chunk_frames=chunk_frames, initial_frames=initial_frames, holdback_frames=holdback_frames),
        against=against,
    )
    plan = make_plan(wishes)
    if out and plan.earlier and out.resolve() == plan.earlier.folder.parent.resolve():
        raise SeamproofError("--out would replace the run that --against names; choose another --out")
    label = f"server of {plan.server.storable(storable_argument(plan.asking.model))}"
    run = empty_run(label, "server", Options(seed=seed))
    with run_folder(out, run.target.label) as folder:
        whisper = Whisper(transcribe) if transcribe else None
        (takes := folder.scratch / "takes").mkdir()
        probing = Probe(plan, takes, say)
        run.results = probing.run(whisper)
        run.files = write_index(probing.takes, takes)
        return show(save(run, folder), folder.path, as_json=json)
