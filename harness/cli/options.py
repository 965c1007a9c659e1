"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def number(name: str, help: str, *, least: int = 0, most: int = 1_000_000) -> Any:
    return Option(name, metavar="N", min=least, max=most, help=help)


def seconds(name: str, help: str) -> Any:
    return Option(name, metavar="SECONDS", min=0.1, max=86_400, help=help)


TARGET_HELP = "vllm-omni==VERSION, a wheel, a source tree, PATH@REV, installed, reference, or an adapter FILE.py[@REV]."

Target = Annotated[str, Argument(metavar="target", help=TARGET_HELP)]
Checks = Annotated[
    list[str] | None, Option("--check", "-c", metavar="ID", help="A check, a model or a glob. Repeatable.")
]
Methods = Annotated[
    list[str] | None,
    Option("--method", "-m", metavar="NAME", help="trace, grid, bitwise, values or proof. Repeatable."),
]
ProfileName = Annotated[
    Literal["quick", "ci", "release"] | None, Option("--profile", help="How much to run.  [default: quick]")
]
Weights = Annotated[
    list[str] | None,
    Option("--weights", metavar="[MODEL=]SOURCE", help="seeded, pretrained, piper, REPO[@REV] or DIR. Repeatable."),
]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="auto, cpu or cuda[:N], for real decoders.")]
Dtypes = Annotated[
    list[str] | None, Option("--dtype", metavar="NAME", help="float32 or bfloat16, for real decoders. Repeatable.")
]
Arithmetics = Annotated[
    list[str] | None,
    Option("--arithmetic", metavar="NAME", help="native or shape-free, for real decoders. Repeatable."),
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="Decides the generated cases.  [default: 0]")]
Examples = Annotated[
    int | None, Option("--examples", metavar="N", help="Generated cases for each method, path and dtype.")
]
MinSnr = Annotated[float | None, Option("--min-snr", metavar="DB", help="A measured seam below this is a finding.")]
Deploys = Annotated[
    list[str] | None,
    Option("--deploy", metavar="FILE", help="Your own deploy file, in place of the shipped ones. Repeatable."),
]
Imports = Annotated[
    Literal["auto", "native", "isolated"] | None, Option("--imports", help="Load with the real vLLM, or without it.")
]
Jobs = Annotated[int | None, number("--jobs", "Worker processes.", least=1, most=256)]
Timeout = Annotated[float | None, seconds("--timeout", "How long the target may make no progress.")]
Rate = Annotated[int | None, number("--rate", "The sample rate of bare PCM, in Hz.", least=1)]
Shard = Annotated[str | None, Option("--shard", metavar="I/N", help="Run share I of N; `report` merges them.")]
Baseline = Annotated[Path | None, Option("--baseline", metavar="FILE", help="Accepted findings, in TOML.")]
ExpectFixed = Annotated[
    list[str] | None,
    Option(
        "--expect-fixed", metavar="ID|CHECK", help="Fail unless this was red, and is gone on every path. Repeatable."
    ),
]
AllowRemoved = Annotated[
    list[str] | None,
    Option("--allow-removed", metavar="CHECK|MODEL", help="This may have run before and not run now. Repeatable."),
]
Reuse = Annotated[
    list[Path] | None,
    Option("--reuse", metavar="RUN_DIR", help="Take its results where nothing they depended on changed. Repeatable."),
]
Out = Annotated[Path | None, Option("--out", metavar="DIR", help="The run folder.  [default: new, in seamproof-runs]")]
Json = Annotated[bool, Option("--json", help="Print the result document alone.")]
