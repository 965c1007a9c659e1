"""Run folders. Everything is written beside its destination first, so a failed write damages no earlier run."""

import fcntl
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from .files import read_json, sha256_of, to_json
from .filing import CASE, file_findings, listed_files
from .model import ReportError, Run, SavedCase, Sighting

RESULT = "result.json"
# result.json comes last: a folder is a run once that file is there.
_PAGES = ("junit.xml", "summary.md", "report.html", RESULT)
# It waits for its input to end, as that does however the command dies. `old` holds a run that was being replaced.
_SWEEP_UP = 'read _; [ -e "$0/old" ] || rm -rf "$0" || { sleep 1; rm -rf "$0"; }'


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise ReportError(f"cannot write to {folder}: {cause}; free some space or choose another --out") from None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder. Two runs that end at the same instant then race.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _verify(folder: Path, files: Mapping[str, str]) -> None:
    for name, digest in files.items():
        try:
            intact = sha256_of(folder / name) == digest
        except OSError as error:
            raise ReportError(f"cannot read {folder / name}: {error.strerror}; copy the whole run folder") from None
        if not intact:
            raise ReportError(f"{folder / name} does not match its recorded hash; it was changed after the run")


class RunFolder:
    """A destination that is known to be writable before any checking starts.

    Use it as a context manager. `scratch` is for evidence on its way in, and goes when the block or the process ends.
    `inputs` are files that the command reads; they stay even if the run that is replaced lists them.
    """

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        self.path, self._inputs = path, {file.resolve() for file in inputs}
        with _writing(path):
            self._is_new = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            with _alone_in(path):
                if (taken := [name for name in _PAGES if os.path.lexists(path / name)]) and not self._held_run():
                    raise ReportError(
                        f"{path} has a {taken[-1]} that is not part of a readable run; choose another --out"
                    )
            self.scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=path)).resolve()
        quiet = subprocess.DEVNULL
        self._sweeper = subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP_UP, self.scratch],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        )

    def _held_run(self) -> Run | None:
        try:
            return read_json(self.path / RESULT, Run, "a result")
        except ReportError:
            return None

    def _replaceable(self) -> list[str]:
        """The held run's pages, and the evidence that it lists and that is still as it was written."""
        if (held := self._held_run()) is None:
            return []
        root = self.path.resolve()
        evidence = [
            name
            for name, digest in listed_files(held).items()
            if (file := root / name).resolve() == file
            and file not in self._inputs
            and file.is_file()
            and sha256_of(file) == digest
        ]
        return evidence + [name for name in _PAGES if (root / name).is_file()]

    def _is_free(self, ours: Collection[str], name: str) -> bool:
        """Whether a file can go there without replacing someone else's, or being written through a link."""
        folders = [self.path / parent for parent in Path(name).parents[:-1]]
        if any(folder.is_symlink() or (folder.exists() and not folder.is_dir()) for folder in folders):
            return False
        return name in ours or not os.path.lexists(self.path / name)

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._sweeper.communicate(b"\n")
        if self._is_new:
            with suppress(OSError):
                self.path.rmdir()

    def bring(self, folder: Path, files: Iterable[str]) -> None:
        """Copy a saved run's own files to where `save` looks for them."""
        with _writing(self.path):
            for name in files:
                (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, self.scratch / name)

    def save(self, run: Run, *, partial: bool = False) -> Run:
        """Write the run and its reports. In `run`, a finding's folder is wherever its evidence lies now.

        The run's own `files` are taken from `scratch`. A `partial` run replaces no other: it goes in a new folder
        inside this one, which `path` then names.
        """
        from .html import render_html
        from .junit import render_junit
        from .markdown import render_markdown

        draft = self.scratch / "new"
        with _writing(self.path), _alone_in(self.path):
            ours = self._replaceable()
            if partial and ours:
                self.path, ours = self._apart("interrupted"), []
            draft.mkdir()
            run = file_findings(run, draft, lambda name: self._is_free(ours, name))
            for top in {Path(name).parts[0] for name in run.files}:
                (self.scratch / top).rename(draft / top)
            pages = {
                RESULT: to_json(run),
                "junit.xml": render_junit(run),
                "summary.md": render_markdown(run),
                "report.html": render_html(run, draft),
            }
            for name, text in pages.items():
                (draft / name).write_bytes(text.encode())
            names = [*listed_files(run), *_PAGES]
            if taken := [self.path / name for name in names if not self._is_free(ours, name)]:
                kept = draft.rename(self._apart("unplaced"))
                raise ReportError(f"{taken[0]} is not part of the run there, so it stays; this run is saved in {kept}")
            self._swap(ours, draft, names)
        return run

    def _apart(self, why: str) -> Path:
        return self.path / f"{why}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"

    def _swap(self, old: Sequence[str], draft: Path, new: Sequence[str]) -> None:
        """Only renames are left. Whatever stops them, Ctrl-C included, they are undone."""
        moves = [(self.path / name, self.scratch / "old" / name) for name in reversed(old)]
        moves += [(draft / name, self.path / name) for name in new]
        with ExitStack() as undo:
            for source, destination in moves:
                destination.parent.mkdir(parents=True, exist_ok=True)
                undo.callback(_put_back, destination, source)
                source.rename(destination)
            undo.pop_all()
        for folder in (parent for name in old for parent in Path(name).parents[:-1]):
            with suppress(OSError):
                (self.path / folder).rmdir()


def _put_back(moved: Path, origin: Path) -> None:
    if not os.path.lexists(origin):
        moved.rename(origin)


def load_run(path: Path) -> Run:
    """Read a run folder, or its result.json, and verify its evidence. Findings' folders come back as full paths."""
    folder, file = (path, path / RESULT) if path.is_dir() else (path.parent, path)
    run = read_json(file, Run, "a seamproof result")
    _verify(folder, run.files)
    for _, finding in (pair for each in run.targets for pair in each.findings()):
        place = (folder / (finding.folder or "")).resolve()
        if not all((place / name).resolve().is_relative_to(folder.resolve()) for name in finding.files):
            raise ReportError(f"{file} points to evidence outside its own folder; it is not as seamproof wrote it")
        _verify(folder / (finding.folder or ""), finding.files)
        finding.folder = str(place)
    return run


def load_case(path: Path) -> SavedCase:
    """Read a saved finding. It replays without its evidence, but evidence that lies beside it must be intact."""
    file = path / CASE if path.is_dir() else path
    saved = read_json(file, SavedCase, "a saved case")
    _verify(file.parent, {name: digest for name, digest in saved.files.items() if (file.parent / name).exists()})
    if file.name == CASE and file.parent.name == saved.id and not saved.elsewhere:
        # Earlier releases left each further path's case only in a folder beside this one.
        others = [read_json(other, SavedCase, "a saved case") for other in sorted(file.parent.glob(f"*/{CASE}"))]
        saved.elsewhere = [
            Sighting.of(other, [other.case])
            for other in others
            if (other.id, other.method) == (saved.id, saved.method) and other.path != saved.path
        ]
    return saved
