"""`audio`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ...reports.model import Options, Result
from ..audio.compare import CHECK, METHOD, compare_files
from ..errors import INTERRUPTED
from ..running.plan import validate
from ..targets.resolve import storable
from . import options as o
from .output import empty_run, run_folder, save, show

_SUBTYPES = {"s16": "PCM_16", "s24": "PCM_24", "s32": "PCM_32", "f32": "FLOAT"}
RawEncoding = Literal["s16", "s24", "s32", "f32"]


def audio(
    expected: Annotated[Path, Argument(help="The take to trust: WAV, FLAC, or raw in .pcm or .raw.")],
    actual: Annotated[Path, Argument(help="The take to check.")],
    rate: o.Rate = None,
    channels: Annotated[int | None, o.number("--channels", "The channels of bare PCM.", least=1, most=8)] = None,
    encoding: Annotated[RawEncoding, Option("--encoding", help="The samples of bare PCM.")] = "s16",
    min_snr: Annotated[
        float | None, Option("--min-snr", metavar="DB", help="Takes of one length pass if they are this close.")
    ] = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    # A name need not be valid text, and a result must be.
    first, second = (storable(str(path)).encode(errors="backslashreplace").decode() for path in (expected, actual))
    run = empty_run(f"{second} against {first}", "takes", Options(min_snr_db=min_snr))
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
