"""The commands. Each is a function in a module beside this one, whose parameters are its options."""

import pkgutil
import sys
from typing import Annotated

import typer
from typer import Option

from ..errors import debugging
from . import signals

_COMMANDS = {
    "demo": ("demo:demo", "Show red and green on real releases."),
    "list": ("listing:list_checks", "List the checks, and which of them a target supports."),
    "check": ("checking:check", "Check one target. This is the gate."),
    "compare": ("checking:compare", "Sort findings into fixed, new, worse and still open."),
    "context": ("measuring:measure", "Measure how far a decoder reads, and the worst seam for each amount of context."),
    "replay": ("replaying:replay", "Run one saved finding again."),
    "report": ("reporting:report", "Verify and render saved runs again; merge shards."),
    "mutate": ("mutating:mutate", "Plant faults in the target's code, and count those that the gate catches."),
    "baseline": ("reporting:baseline", "Accept a run's findings, so that only new ones fail the gate."),
    "probe": ("probing:probe", "Check a running server's streamed audio."),
    "audio": ("listening:audio", "Compare two saved takes, bit for bit unless --min-snr is given."),
}


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"seamproof {version('seamproof')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Run a streaming speech decoder's real code against independent oracles, bit for bit.

    Exit status: 0 nothing wrong, 1 a finding, 2 could not check.
    """


def _app(arguments: list[str]) -> typer.Typer:
    """A command that the arguments do not name is only listed, and never imported, so that `--help` is instant."""
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, (place, summary) in _COMMANDS.items():
        function = pkgutil.resolve_name(f"{__package__}.{place}") if name in arguments else lambda: None
        app.command(name, help=summary)(function)
    return app


def main() -> None:
    """Exit status 1 means a finding and nothing else, so every other way of ending badly becomes 2."""
    signals.install()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        command = typer.main.get_command(_app(sys.argv[1:]))
        with command.make_context("seamproof", sys.argv[1:]) as context:
            status = command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        status = stop.exit_code
    except (Exception, KeyboardInterrupt) as error:
        if debugging():
            raise
        from .output import print_error

        print_error(error)
        status = 2
    sys.exit(status)
