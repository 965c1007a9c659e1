"""Requests that ran alone, compared by value with the same requests from an earlier run or a second server.

Concurrent takes never come here. A batch changes the talker's arithmetic, so they are not replays of the same codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...oracles.takes import first_difference
from ...reports.model import Finding, Result
from ...reports.store import load_run
from ..audio.files import open_recording
from ..audio.findings import audible_finding, plain_finding
from ..errors import SeamproofError
from .checks import Level
from .takes import INDEX, Take, read_index

SINGLETON = "server/singleton"
ALONE, AGAIN, SECOND = "c1", "again", "against"


@dataclass(frozen=True)
class Reference:
    """Takes that ran alone, and the folder that holds their audio. `source` says whose they are."""

    source: str
    takes: Sequence[Take]
    folder: Path

    def take_for(self, request: str) -> Take | None:
        return next((take for take in self.takes if take.request == request and not take.problem), None)


def earlier_run(path: Path) -> Reference:
    run, folder = load_run(path), (path if path.is_dir() else path.parent) / "takes"
    if f"takes/{INDEX}" not in run.files:
        raise SeamproofError(f"{path} holds no takes; --against needs a run of `seamproof probe`, or a URL")
    takes = [t for t in read_index(folder) if t.name.startswith(f"{ALONE}-") and f"takes/{t.file}" in run.files]
    return Reference("the earlier run", takes, folder)


def _difference(expected: Path, actual: Path, names: tuple[str, str], scratch: Path) -> Finding | None:
    with open_recording(expected) as wanted, open_recording(actual) as got:
        if wanted.encoding != got.encoding:
            forms = [f"{each.encoding.sample_rate:,} Hz in {each.encoding.channels} channels" for each in (got, wanted)]
            return plain_finding(SINGLETON, ["wrong-value"], f"the audio is {forms[0]}, expected {forms[1]}", [])
        rate = wanted.encoding.sample_rate
        if not (difference := first_difference(wanted, got, rate)):
            return None
        takes = {"expected": (names[0], wanted), "actual": (names[1], got)}
        return audible_finding(SINGLETON, difference, takes, rate, scratch)


def singletons(level: Level, reference: Reference, folder: Path, again: Callable[[Take], Take | None]) -> Result:
    """A difference counts only if the server gives the same take when it is asked `again`."""
    failures, compared, undecided = [], 0, level.stopped
    for take in level.takes:
        other = reference.take_for(take.request)
        if take.problem or other is None:
            why = "it did not complete" if take.problem else f"{reference.source} has no complete take of its request"
            undecided = undecided or f"{take.name} could not be compared: {why}"
            continue
        names = f"{other.name} of {reference.source}", take.name
        if finding := _difference(reference.folder / other.file, folder / take.file, names, folder.parent):
            repeat = again(take)
            if repeat is None or repeat.problem:
                undecided = undecided or f"{take.name} differs, but could not be asked for again; run once more"
                continue
            if _difference(folder / take.file, folder / repeat.file, names, folder.parent):
                undecided = undecided or (
                    f"{take.name} differs from {reference.source}, but also from {repeat.name}, so the server does not "
                    "repeat itself; check that it is otherwise idle and that the seed reaches its sampler"
                )
                continue
            finding.detail.insert(0, take.heading)
            if take.text != other.text:
                finding.detail.append("the text differs too, so the cause lies before the decoder")
            failures.append([finding])
        compared += 1
    return level.result(SINGLETON, cases=compared, failures=failures, error=undecided)
