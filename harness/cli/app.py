"""The commands and their options. The work is in the modules beside this one."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import listening, signals
from . import options as o

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"seamproof {version('seamproof')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Run a streaming speech decoder's real code against independent oracles, bit for bit.

    Exit status: 0 nothing wrong, 1 a finding, 2 could not check.
    """


@app.command()
def demo(out: o.Out = None, jobs: o.Jobs = None) -> int:
    """Show red and green on real releases."""
    from .demo import run_demo

    return run_demo(out, jobs)


@app.command("list")
def list_checks(target: Annotated[str | None, Argument(help=o.TARGET_HELP)] = None, timeout: o.Timeout = None) -> int:
    """List the checks, and which of them a target supports."""
    from .listing import run_list

    return run_list(target, timeout)


@app.command()
def check(
    context: typer.Context,
    target: Annotated[str, Argument(help=o.TARGET_HELP)],
    check: o.Checks = None,
    method: o.Methods = None,
    profile: o.ProfileName = None,
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: o.Dtypes = None,
    arithmetic: o.Arithmetics = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    min_snr: o.MinSnr = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    shard: o.Shard = None,
    baseline: o.Baseline = None,
    reuse: o.Reuse = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Check one target. This is the gate."""
    from .checking import run_checks

    return run_checks([target], context.params, shard=shard, out=out, as_json=json, reuse=reuse or ())


@app.command()
def compare(
    context: typer.Context,
    targets: Annotated[list[str], Argument(metavar="TARGET TARGET...", help=f"Oldest first. {o.TARGET_HELP}")],
    check: o.Checks = None,
    method: o.Methods = None,
    profile: o.ProfileName = None,
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: o.Dtypes = None,
    arithmetic: o.Arithmetics = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    min_snr: o.MinSnr = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    shard: o.Shard = None,
    baseline: o.Baseline = None,
    expect_fix: Annotated[bool, Option("--expect-fix", help="Fail unless something went from red to green.")] = False,
    expect_fixed: o.ExpectFixed = None,
    allow_removed: o.AllowRemoved = None,
    reuse: o.Reuse = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Sort findings into fixed, new, worse and still open."""
    from .checking import run_checks

    if len(targets) < 2:
        raise typer.BadParameter("compare needs at least two targets; for one, use `seamproof check`")
    return run_checks(
        targets,
        context.params,
        shard=shard,
        out=out,
        as_json=json,
        reuse=reuse or (),
        expect_fix=expect_fix,
        expect_fixed=expect_fixed or (),
        allow_removed=allow_removed or (),
    )


@app.command("context")
def measure_context(
    target: Annotated[str, Argument(help=o.TARGET_HELP)],
    check: Annotated[str, Option("--check", "-c", metavar="ID", help="The check whose decoder to measure.")],
    weights: o.Weights = None,
    device: o.Device = None,
    dtype: Annotated[str, Option("--dtype", metavar="NAME", help="float32 or bfloat16.")] = "float32",
    imports: o.Imports = None,
    timeout: o.Timeout = None,
    json: Annotated[bool, Option("--json", help="Print the figures alone, as JSON.")] = False,
) -> int:
    """Measure how far a decoder reads, and the worst seam for each amount of context."""
    from ...reports.model import Options
    from .measuring import run_context

    options = Options(
        checks=(check,),
        weights=tuple(weights or ()),
        device=device,
        dtypes=(dtype,),
        imports=(imports or o.ImportMode.auto).value,
    )
    return run_context(target, options, timeout=timeout, as_json=json)


@app.command()
def replay(
    case_file: Annotated[Path, Argument(help="A run's findings/ID/case.json.")],
    target: Annotated[str | None, Argument(help="Where to run it.  [default: the target that it came from]")] = None,
    weights: o.Weights = None,
    device: o.Device = None,
    deploy: o.Deploys = None,
    imports: o.Imports = None,
    timeout: o.Timeout = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Run one saved finding again."""
    from .replaying import run_replay

    return run_replay(
        case_file,
        target,
        weights=weights,
        device=device,
        deploys=deploy,
        imports=imports,
        timeout=timeout,
        out=out,
        as_json=json,
    )


@app.command()
def report(
    run_dirs: Annotated[list[Path], Argument(metavar="RUN_DIR...", help="One run, or every shard of one.")],
    baseline: o.Baseline = None,
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="Write the reports to this folder.")] = None,
    json: o.Json = False,
    annotations: Annotated[bool, Option("--annotations", help="Print GitHub workflow annotations.")] = False,
) -> int:
    """Verify and render saved runs again; merge shards."""
    from .reporting import run_report

    return run_report(run_dirs, baseline=baseline, out=out, as_json=json, annotations=annotations)


@app.command()
def mutate(
    target: Annotated[str, Argument(help=o.TARGET_HELP)],
    check: o.Checks = None,
    method: o.Methods = None,
    seed: o.Seed = None,
    examples: o.Examples = None,
    sample: Annotated[
        int | None, Option("--sample", metavar="N", min=1, help="Try only this many mutants, drawn by the seed.")
    ] = None,
    locate: Annotated[bool, Option("--locate", help="Also count how often a finding names the changed line.")] = False,
    reasons: Annotated[
        Path | None, Option("--reasons", metavar="FILE", help='Survivors that change nothing: ID = "reason".')
    ] = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    out: o.Out = None,
    json: o.Json = False,
) -> int:
    """Plant faults in the target's code, and count those that the function checks catch."""
    from ...reports.model import Options
    from .mutating import run_mutate

    options = Options(
        checks=tuple(check or ()), methods=tuple(method or ()), seed=seed or 0, examples=examples, device="cpu"
    )
    return run_mutate(
        target,
        options,
        reasons=reasons,
        sample=sample,
        locate=locate,
        jobs=jobs,
        timeout=timeout,
        out=out,
        as_json=json,
    )


@app.command()
def baseline(
    run_dir: Annotated[Path, Argument(help="The run whose findings to accept.")],
    reason: Annotated[str | None, Option("--reason", metavar="TEXT", help="Why new findings are accepted.")] = None,
    file: Annotated[Path, Option("--file", metavar="FILE", help="The baseline.")] = Path("seamproof-baseline.toml"),
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this finding. Repeatable.")] = None,
) -> int:
    """Accept a run's findings, so that only new ones fail the gate."""
    from .reporting import run_baseline

    return run_baseline(run_dir, file, reason=reason, only=ids or [])


app.command()(listening.probe)
app.command()(listening.audio)


def main() -> None:
    """Exit status 1 means a finding and nothing else, so every other way of ending badly becomes 2."""
    signals.install()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        with command.make_context("seamproof", sys.argv[1:]) as context:
            status = command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        status = stop.exit_code
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("SEAMPROOF_DEBUG"):
            raise
        from .output import print_error

        print_error(error)
        status = 2
    sys.exit(status)
