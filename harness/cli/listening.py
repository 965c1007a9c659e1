"""`probe` and `audio`. Only their options are loaded until one of them runs."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..registry import DIALECTS
from . import options as o

if TYPE_CHECKING:
    from ...reports.model import Run


class StreamMode(StrEnum):
    chat = "chat"
    speech = "speech"
    raw = "raw"


if TYPE_CHECKING:
    EngineName = StrEnum
else:
    EngineName = StrEnum("EngineName", {name: name for name in DIALECTS})


class Container(StrEnum):
    wav = "wav"
    pcm = "pcm"


class RawEncoding(StrEnum):
    s16 = "s16"
    s24 = "s24"
    s32 = "s32"
    f32 = "f32"


_SUBTYPES = {"s16": "PCM_16", "s24": "PCM_24", "s32": "PCM_32", "f32": "FLOAT"}


def _number(name: str, help: str, *, least: int = 0, most: int = 1_000_000) -> Any:
    return Option(name, metavar="N", min=least, max=most, help=help)


def _seconds(name: str, help: str) -> Any:
    return Option(name, metavar="SECONDS", min=0.1, max=86_400, help=help)


Rate = Annotated[int | None, _number("--rate", "The sample rate of bare PCM, in Hz.", least=1)]


def _given(**values: int | None) -> dict[str, int]:
    return {name: value for name, value in values.items() if value is not None}


def _empty_run(label: str, kind: str) -> "Run":
    import shlex

    from ...reports.model import Run, Target
    from ..running.environment import describe_environment, timestamp
    from .output import storable_argument

    def stored(argument: str) -> str:
        option = argument.partition("=")[0] + "=" if argument.startswith("--") else ""
        return f"{option}URL" if "://" in argument else storable_argument(argument)

    return Run(
        target=Target(label=label, spec=label, kind=kind),
        environment=describe_environment(),
        results=[],
        left_out={},
        command=shlex.join(["seamproof", *map(stored, sys.argv[1:])]),
        started=timestamp(),
    )


def probe(
    url: Annotated[str, Argument(help="The server, as http://HOST:PORT. A key goes in SEAMPROOF_API_KEY.")],
    concurrency: Annotated[
        str, Option("--concurrency", metavar="N,N", help="Requests in flight, level by level.")
    ] = "1,4",
    requests: Annotated[
        int | None, _number("--requests", "Requests at each level above 1.", least=1, most=10_000)
    ] = None,
    prompts: Annotated[
        Path | None, Option("--prompts", metavar="FILE", help="One a line.  [default: built in]")
    ] = None,
    against: Annotated[
        str | None, Option("--against", metavar="RUN_DIR|URL", help="Compare singletons with a run or a server.")
    ] = None,
    mode: Annotated[StreamMode | None, Option("--mode", help="The kind of stream.  [default: the model's]")] = None,
    model: Annotated[str | None, Option("--model", metavar="NAME", help="[default: the one that is served]")] = None,
    engine: Annotated[EngineName | None, Option("--engine", help="[default: as the server lists it]")] = None,
    family: Annotated[
        str | None, Option("--family", metavar="NAME", help="qwen3-omni or higgs-audio-v3, if the name hides it.")
    ] = None,
    seed: Annotated[int, _number("--seed", "Sent with every request.", most=2**31 - 1)] = 0,
    voice: Annotated[str | None, Option("--voice", metavar="NAME", help="[default: the server's]")] = None,
    extra: Annotated[Path | None, Option("--extra", metavar="FILE", help="More request fields, in JSON.")] = None,
    container: Annotated[Container, Option("--format", help="What to ask for.")] = Container.wav,
    rate: Rate = None,
    hop: Annotated[int | None, _number("--hop", "Samples a frame.", least=1)] = None,
    trim: Annotated[int | None, _number("--trim", "Samples that the decoder leaves off the end.")] = None,
    chunk_frames: Annotated[int | None, _number("--chunk-frames", "Frames a chunk; 0 allows any number.")] = None,
    initial_frames: Annotated[int | None, _number("--initial-frames", "Frames in the first chunk.")] = None,
    holdback_frames: Annotated[int | None, _number("--holdback-frames", "Frames kept for the last chunk.")] = None,
    transcribe: Annotated[
        str | None, Option("--transcribe", metavar="MODEL", help="A Whisper model, such as openai/whisper-small.")
    ] = None,
    timeout: Annotated[float, _seconds("--timeout", "How long a request may go without new audio.")] = 120,
    limit: Annotated[float, _seconds("--limit", "The most that one request may take, or play for.")] = 600,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Check a running server's streamed audio."""
    from ...reports.model import Options
    from ..errors import SeamproofError
    from ..probe.client import Limits
    from ..probe.plan import ProbeOptions, make_plan
    from ..probe.run import Probe
    from ..probe.takes import write_index
    from ..probe.transcripts import Whisper
    from .output import run_folder, save, say, show, storable_argument

    wishes = ProbeOptions(
        url=url,
        limits=Limits(stall_seconds=timeout, take_seconds=limit),
        concurrency=concurrency,
        requests=requests,
        mode=mode.value if mode else None,
        model=model,
        engine=engine.value if engine else None,
        family=family,
        prompts=prompts,
        seed=seed,
        voice=voice,
        extra=extra,
        bare=container is Container.pcm,
        rate=rate,
        geometry=_given(hop_samples=hop, trim_samples=trim),
        frames=_given(chunk_frames=chunk_frames, initial_frames=initial_frames, holdback_frames=holdback_frames),
        against=against,
    )
    plan = make_plan(wishes)
    if out and plan.earlier and out.resolve() == plan.earlier.folder.parent.resolve():
        raise SeamproofError("--out would replace the run that --against names; choose another --out")
    run = _empty_run(f"server of {plan.server.storable(storable_argument(plan.asking.model))}", "server")
    run.options = Options(seed=seed)
    with run_folder(out, run.target.label) as folder:
        whisper = Whisper(transcribe) if transcribe else None
        (takes := folder.scratch / "takes").mkdir()
        probing = Probe(plan, takes, say)
        run.results = probing.run(whisper)
        run.files = write_index(probing.takes, takes)
        return show(save(run, folder), folder.path, as_json=json)


def audio(
    expected: Annotated[Path, Argument(help="The take to trust: WAV, FLAC, or raw in .pcm or .raw.")],
    actual: Annotated[Path, Argument(help="The take to check.")],
    rate: Rate = None,
    channels: Annotated[int | None, _number("--channels", "The channels of bare PCM.", least=1, most=8)] = None,
    encoding: Annotated[RawEncoding, Option("--encoding", help="The samples of bare PCM.")] = RawEncoding.s16,
    min_snr: Annotated[
        float | None, Option("--min-snr", metavar="DB", help="Takes of one length pass if they are this close.")
    ] = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Compare two saved takes, bit for bit unless --min-snr is given."""
    from ...reports.model import Options, Result
    from ..audio.compare import CHECK, METHOD, compare_files
    from ..errors import INTERRUPTED
    from ..running.plan import validate
    from ..targets.resolve import storable
    from .output import run_folder, save, show

    # A name need not be valid text, and a result must be.
    first, second = (storable(str(path)).encode(errors="backslashreplace").decode() for path in (expected, actual))
    run = _empty_run(f"{second} against {first}", "takes")
    run.options = Options(min_snr_db=min_snr)
    validate(run.options)
    with run_folder(out, actual.name) as folder:
        raw: dict[str, Any] = {"rate": rate, "channels": channels, "subtype": _SUBTYPES[encoding]}
        try:
            run.results = [
                compare_files((expected, actual), (first, second), folder.scratch, min_snr_db=min_snr, **raw)
            ]
        except KeyboardInterrupt:
            run.results = [Result(check=CHECK, method=METHOD, verdict="error", reason=INTERRUPTED)]
        return show(save(run, folder), folder.path, as_json=json)
