"""Answers that workers have given, in this command or in an earlier run, and which of them still hold."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...reports.changes import UNDECIDED
from ...reports.files import sha256_of
from ...reports.model import Options, ReportError, Run
from ..reuse.needs import Needs, States, digest
from ..reuse.record import Contents, Entry, read_record, write_record
from ..reuse.setting import identity, places_of, setting, weight_folders
from ..targets.target import Target
from ..weights.choice import weights_for_check
from .environment import timestamp
from .ledger import ledger_file
from .messages import Done, Ready, Task
from .plan import is_only_model
from .process import worker_variables

_START = "start"


class Memory:
    """For one command. `last` is the target that a ledger is written for, if one is."""

    def __init__(self, options: Options, last: Target, scratch: Path, say: Callable[[str], None]) -> None:
        self.options, self.say, self._last, self._scratch = options, say, last, scratch
        self._setting, self._started = setting(options, worker_variables()), timestamp()
        self._contents = Contents(Path(tempfile.mkdtemp(dir=scratch)))
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        # What this run's own record will hold, each with the names of its evidence.
        self._used: dict[Entry, set[str]] = {}
        # By task, the answer of the target that the last one is held against.
        self._before: dict[str, Entry] = {}
        self._present = cache(lambda target: _Present(target, options, self._contents))

    @property
    def is_empty(self) -> bool:
        return not any(self._entries.values())

    def load(self, folder: Path) -> None:
        try:
            for entry in read_record(folder, self._setting, self._contents):
                self._entries[entry.task].append(entry)
        except ReportError as error:
            self.say(f"not reusing {folder}: {error}")

    def _key(self, task: Task) -> str:
        choice = weights_for_check(task.check, self.options)
        anchors = [name for name, folder in weight_folders(self.options).items() if folder == choice.location]
        source = [anchors, Path(choice.location).name] if choice.kind == "folder" else choice.location
        question = msgspec.json.encode(replace(task, ledger=None, against=None), order="sorted")
        # A deploy file that names no pipeline is given only to a model that was chosen alone.
        alone = bool(self.options.deploys) and is_only_model(task.check, self.options)
        return digest([question, choice.kind, source, choice.revision, choice.named, alone])

    def _candidates(self, key: str, task: Task) -> Iterator[Entry]:
        """Those that would answer the task, if nothing that they needed has changed."""
        before, entries = self._before.get(key), self._entries[key]
        if task.against:
            # How a result stands against an earlier one is known only for itself, and for the same ledger.
            yield from filter(None, [before])
            yield from (each for each in entries if before and before.ledger and each.against == before.ledger)
        else:
            yield from sorted((each for each in entries if not each.against), key=lambda each: not each.ledger)

    def recall(self, target: Target, task: Task) -> Done | str:
        """The task's answer, with its evidence and its ledger where a worker would leave them, or why there is none."""
        key, why = self._key(task), "no finished result with the same options was recorded"
        for entry in self._candidates(key, task):
            try:
                if change := self._present(target).change(entry):
                    why = change
                elif task.ledger and not entry.ledger and self._present(self._last).change(entry):
                    why = "the last target must be held against their cases"
                else:
                    return self._restored(entry, task)
            except (KeyError, msgspec.DecodeError):
                why = "their record is incomplete"
        return why

    def _restored(self, entry: Entry, task: Task) -> Done:
        done = msgspec.json.decode(self._contents.get(entry.answer), type=Done)
        result, ledger = done.result, entry.ledger and self._contents.get(entry.ledger)
        for finding in result.findings:
            finding.folder = tempfile.mkdtemp(dir=self._scratch) if finding.files else None
            for name, content in finding.files.items():
                Path(finding.folder or "", name).write_bytes(self._contents.get(content))
        if task.ledger:
            self._before[entry.task] = entry
            if ledger:
                ledger_file(task.ledger, task).write_bytes(ledger)
        if task.against and not entry.against:
            # The same code on the same cases: every finding was there before, and no seam has moved.
            result.findings = [replace(finding, inherited=True) for finding in result.findings]
            result.common_seams = (result.seam, result.seam) if result.seam else None
        result.reused = entry.origin
        self._use(entry, done)
        if entry.against and not result.findings:
            self._carry_twin(entry)
        return done

    def _carry_twin(self, entry: Entry) -> None:
        """The same answer as it would be alone, which is wanted once this target has become the earlier one."""
        for twin in self._entries[entry.task]:
            if replace(entry, answer=twin.answer, against=None) == twin:
                self._use(twin, msgspec.json.decode(self._contents.get(twin.answer), type=Done))

    def recall_start(self, target: Target) -> Ready | None:
        for entry in self._entries[_START]:
            with suppress(KeyError, msgspec.DecodeError):
                if not self._present(target).change(entry):
                    ready = msgspec.json.decode(self._contents.get(entry.answer), type=Ready)
                    self._used[entry] = set()
                    return ready
        return None

    def _add(self, target: Target, key: str, answer: Done | Ready, needs: Needs, **ledgers: str | None) -> Entry:
        entry = Entry(
            task=key,
            identity=self._present(target).identity,
            origin=f"{target.label} at {self._started}",
            answer=self._contents.add(msgspec.json.encode(replace(answer, needs=None))),
            needs=self._contents.add(msgspec.json.encode(needs)),
            **ledgers,
        )
        self._entries[key].append(entry)
        return entry

    def _use(self, entry: Entry, done: Done) -> None:
        self._used[entry] = {content for finding in done.result.findings for content in finding.files.values()}

    def keep_start(self, target: Target, ready: Ready) -> None:
        if ready.needs is not None:
            self._used[self._add(target, _START, ready, ready.needs)] = set()

    def keep(self, target: Target, task: Task, done: Done) -> None:
        """Only an answer that another try could not change. Whether a proof is decided depends on the time it had."""
        key, result = self._key(task), done.result
        if done.needs is None or result.unfinished or (result.reason or "").startswith(UNDECIDED):
            return
        for finding in result.findings:
            self._contents.add_evidence(finding)
        written = ledger_file(task.ledger, task) if task.ledger else None
        ledger = self._contents.add(written.read_bytes()) if written and written.exists() else None
        portable = replace(done, result=replace(result, findings=[replace(f, folder=None) for f in result.findings]))
        if task.against and (against := key in self._before and self._before[key].ledger):
            self._use(self._add(target, key, portable, done.needs, against=against), done)
        # Being held against another target can add to a finding, but a result with none is as it would be alone.
        if not (task.against and result.findings):
            portable.result.common_seams = None
            self._use(entry := self._add(target, key, portable, done.needs, ledger=ledger), done)
            if task.ledger:
                self._before[key] = entry

    def recorded(self, run: Run) -> Run:
        """The run, with its record written where `RunFolder.save` looks for it."""
        filed = {content for each in run.targets for _, f in each.findings() for content in f.files.values()}
        names = {name for each, evidence in self._used.items() for name in (each.answer, each.needs, *evidence)}
        names |= {each.ledger for each in self._used if each.ledger}
        try:
            name = write_record(self._scratch, self._setting, self._used, names - filed, self._contents)
        except OSError as error:
            self.say(f"cannot write what the results depended on ({error.strerror}), so this run cannot be reused")
            return run
        return replace(run, files={**run.files, name: sha256_of(self._scratch / name)})


class _Present:
    """One target as it is now. Each need is looked at once, so every decision in a command rests on the same facts."""

    def __init__(self, target: Target, options: Options, contents: Contents) -> None:
        self.identity, self._contents = identity(target, options), contents
        self._state = cache(States(places_of(target, options), worker_variables()).of)
        self._changes: dict[str, str | None] = {}

    def change(self, entry: Entry) -> str | None:
        """The first thing that is not as the entry found it."""
        if entry.identity != self.identity:
            return "the recorded target is of another kind, or declares other models"
        if entry.needs not in self._changes:
            needs = msgspec.json.decode(self._contents.get(entry.needs), type=Needs)
            self._changes[entry.needs] = next((need.change for need, then in needs if self._state(need) != then), None)
        return self._changes[entry.needs]
