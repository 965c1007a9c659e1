"""What the commands print, and where they save."""

import os
import re
import secrets
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ...reports.files import to_json
from ...reports.model import Options, ReportError, Result, Run, Target
from ...reports.store import RunFolder
from ...reports.terminal import make_console, print_run
from ...reports.verdicts import outcome
from ...reports.words import plain
from ..errors import SeamproofError, describe, full_disk
from ..running import pool
from ..running.environment import describe_environment, timestamp
from ..running.messages import Task
from ..settings import storable_argument, storable_options
from . import signals

_RUNS = Path("seamproof-runs")
_NOT_COLLECTED = """\
# The tests that come with findings run only when they are named.
import os

collect_ignore = os.listdir(os.path.dirname(__file__))
"""


def print_error(error: BaseException) -> None:
    error = full_disk(error) or error
    if hasattr(error, "format_message"):
        # A usage error from the option parser. With no arguments at all, its message is the help.
        message = error.format_message()
        print(message if "\n" in message else f"error: {plain(message)} See `seamproof --help`.", file=sys.stderr)
    elif isinstance(error, SeamproofError | ReportError):
        print(f"error: {plain(error)}", file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print("error: interrupted", file=sys.stderr)
    elif not isinstance(error, BrokenPipeError):
        print(f"error: {plain(describe(error))}; SEAMPROOF_DEBUG=1 shows the traceback", file=sys.stderr)


def say(text: str) -> None:
    """Progress goes to stderr, so that stdout can be the result alone."""
    print(plain(text), file=sys.stderr, flush=True)


class ProgressBar(pool.Progress):
    """A bar on a terminal. Elsewhere, a line for each finished part, which is what a CI log wants."""

    def __init__(self, bar: Progress, *, every_part: bool) -> None:
        self._bar, self._every_part = bar, every_part
        self._live = bar.console.is_terminal
        self._task = bar.add_task("starting", total=None)
        self._done = self._total = 0
        self._last_note = datetime.min

    def start(self, label: str, tasks: int) -> None:
        self._label, self._done, self._total = plain(label), 0, tasks
        self._bar.reset(self._task, description=self._label, total=tasks)
        if not self._live:
            say(f"checking {label}")

    def note(self, text: str) -> None:
        self._bar.update(self._task, description=plain(text))
        if not self._live and (datetime.now() - self._last_note).total_seconds() > 5:
            self._last_note = datetime.now()
            say(text)

    def advance(self, task: Task, result: Result) -> None:
        self._done += 1
        self._bar.update(self._task, advance=1, description=f"{self._label}  {plain(task.title)}")
        if self._every_part and not self._live:
            say(f"[{self._done}/{self._total}] {task.title}: {result.verdict}")


@contextmanager
def showing_progress(*, every_part: bool = True) -> Iterator[ProgressBar]:
    console = make_console(stderr=True)
    columns = (TimeElapsedColumn(), BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    # Before 14.3, rich prints an empty line when a disabled bar stops.
    with bar if console.is_terminal else nullcontext():
        yield ProgressBar(bar, every_part=every_part)


def run_folder(out: Path | None, name: str) -> RunFolder:
    slug = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-")[:40]
    if out is None:
        # The folder ignores itself, so that checking a work tree leaves it clean.
        with suppress(OSError):
            _RUNS.mkdir(exist_ok=True)
            (_RUNS / ".gitignore").write_text("*\n")
            (_RUNS / "conftest.py").write_text(_NOT_COLLECTED)
    # Any file that the command line names may be an input, whichever command or option takes it.
    inputs = [Path(text) for word in sys.argv[1:] for text in (word, word.partition("=")[2]) if os.path.isfile(text)]
    return RunFolder(out or _RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{slug}-{secrets.token_hex(2)}", inputs)


def empty_run(label: str, kind: str, options: Options) -> Run:
    """For a command that starts no worker."""
    target = Target(label=label, spec=label, kind=kind)
    return Run(
        target=target, environment=describe_environment(), results=[], left_out={}, options=options, started=timestamp()
    )


def save(run: Run, folder: RunFolder) -> Run:
    """Add the command, take this machine's paths out, and write the folder. An interrupted run replaces no other."""
    command = shlex.join(["seamproof", *map(storable_argument, sys.argv[1:])])
    *earlier, last = (replace(each, command=command, options=storable_options(each.options)) for each in run.targets)
    return folder.save(replace(last, earlier=earlier), partial=signals.received.is_set())


def show(run: Run, folder: Path, *, as_json: bool) -> int:
    """Print the run and return its exit status."""
    if as_json:
        sys.stdout.buffer.write(to_json(run).encode())
        say(f"saved in {folder}")
    else:
        print_run(make_console(), run, folder)
    return outcome(run).status
