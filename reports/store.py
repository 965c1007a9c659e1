"""Run folders. Everything is written beside its destination first, so a failed write damages no earlier run."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from .files import read_json, sha256_of, to_json
from .model import Finding, ReportError, Result, Run, SavedCase

RESULT = "result.json"
_CASE = "case.json"
# result.json comes last: a folder is a run once that file is there.
_OWNED = ("findings", "earlier", "takes", "junit.xml", "summary.md", "report.html", RESULT)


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


def _with_findings(run: Run, findings: Mapping[int, Finding]) -> Run:
    results = [replace(result, findings=[findings[id(f)] for f in result.findings]) for result in run.results]
    return replace(run, results=results)


def _file_findings(run: Run, root: Path, prefix: str) -> Run:
    """Copy each finding's evidence to its place. The first method to find an id owns `findings/ID`."""
    filed: dict[int, Finding] = {}
    for result, finding in run.findings():
        place = f"{prefix}findings/{finding.id}"
        if (root / place).exists():
            place += "/" + re.sub(r"[^a-z0-9]+", "-", result.how.lower())
        (root / place).mkdir(parents=True)
        files = {name: digest for name, digest in finding.files.items() if name != _CASE}
        for name in files:
            shutil.copyfile(Path(finding.folder or "", name), root / place / name)
        if finding.case:
            (root / place / _CASE).write_bytes(to_json(_saved_case(run, result, finding, files)).encode())
            files[_CASE] = sha256_of(root / place / _CASE)
        filed[id(finding)] = replace(finding, folder=place, files=files)
    return _with_findings(run, filed)


def _saved_case(run: Run, result: Result, finding: Finding, files: dict[str, str]) -> SavedCase:
    return SavedCase(
        id=finding.id,
        check=result.check,
        method=result.method,
        kinds=finding.kinds,
        summary=finding.summary,
        case=finding.case,
        target=run.target,
        path=result.path,
        dtype=result.dtype,
        options=run.options,
        setup=result.setup,
        files=dict(files),
    )


class RunFolder:
    """A destination that is known to be writable before any checking starts.

    Use it as a context manager. `scratch` is for evidence on its way in, and goes when the block ends.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with _writing(path):
            self._is_new = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            with _alone_in(path):
                if (taken := [name for name in _OWNED if (path / name).exists()]) and not self._holds_a_run():
                    raise ReportError(
                        f"{path} has a {taken[-1]} that is not part of a readable run; choose another --out"
                    )
            self.scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=path)).resolve()

    def _holds_a_run(self) -> bool:
        try:
            read_json(self.path / RESULT, Run, "a result")
        except ReportError:
            return False
        return True

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        if self._is_new:
            with suppress(OSError):
                self.path.rmdir()

    def bring(self, folder: Path, files: Iterable[str]) -> None:
        """Copy a saved run's own files to where `save` looks for them."""
        with _writing(self.path):
            for name in files:
                (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, self.scratch / name)

    def save(self, run: Run) -> Run:
        """Write the run and its reports. In `run`, a finding's folder is wherever its evidence lies now.

        The run's own `files` are taken from `scratch`.
        """
        from .html import render_html
        from .junit import render_junit
        from .markdown import render_markdown

        draft, old = self.scratch / "new", self.scratch / "old"
        with _writing(self.path):
            draft.mkdir()
            earlier = [_file_findings(each, draft, f"earlier/{index}/") for index, each in enumerate(run.earlier, 1)]
            run = replace(_file_findings(run, draft, ""), earlier=earlier)
            if run.files:
                (self.scratch / "takes").rename(draft / "takes")
            pages = {
                RESULT: to_json(run),
                "junit.xml": render_junit(run),
                "summary.md": render_markdown(run),
                "report.html": render_html(run, draft),
            }
            for name, text in pages.items():
                (draft / name).write_bytes(text.encode())
            # Only renames are left, and they need no space.
            with _alone_in(self.path):
                old.mkdir()
                for name in reversed(_OWNED):
                    if os.path.lexists(self.path / name):
                        (self.path / name).rename(old / name)
                for name in _OWNED:
                    if (draft / name).exists():
                        (draft / name).rename(self.path / name)
        return run


def load_run(path: Path) -> Run:
    """Read a run folder, or its result.json, and verify its evidence. Findings' folders come back as full paths."""
    folder, file = (path, path / RESULT) if path.is_dir() else (path.parent, path)
    run = read_json(file, Run, "a seamproof result")

    _verify(folder, run.files)

    def attach(each: Run) -> Run:
        attached = {}
        for _, finding in each.findings():
            place = (folder / (finding.folder or "")).resolve()
            if not all((place / name).resolve().is_relative_to(folder.resolve()) for name in finding.files):
                raise ReportError(f"{file} points to evidence outside its own folder; it is not as seamproof wrote it")
            _verify(folder / (finding.folder or ""), finding.files)
            attached[id(finding)] = replace(finding, folder=str(place))
        return _with_findings(each, attached)

    return replace(attach(run), earlier=[attach(each) for each in run.earlier])


def load_case(path: Path) -> SavedCase:
    """Read a saved finding. It replays without its evidence, but evidence that lies beside it must be intact."""
    file = path / _CASE if path.is_dir() else path
    saved = read_json(file, SavedCase, "a saved case")
    _verify(file.parent, {name: digest for name, digest in saved.files.items() if (file.parent / name).exists()})
    return saved
