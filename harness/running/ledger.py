"""What one target made of each case, for the next target to be held against.

A ledger is a file for one part of one sweep, so memory does not grow with the cases. An exhaustive method counts most
of its right cases without naming them, so a case that a ledger lacks is not taken for right: it is a suspect, and the
earlier target is asked about it afterwards.
"""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...oracles.mismatch import Mismatch
from ...oracles.severity import Severity, account, is_worse
from ...reports.model import Seam, Witness, worst_seam
from .messages import Suspect, Task
from .standing import Standing, witness

# More than one part of a generated sweep holds, so only a grid's suspects are ever thinned.
MAX_SUSPECTS = 1000


class Entry(NamedTuple):
    account: dict[str, Severity]
    seam: Seam | None


_read_entry = msgspec.msgpack.Decoder(Entry).decode


def _key(case: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(case), digest_size=8).digest(), signed=True)


def ledger_file(folder: str, task: Task) -> Path:
    return Path(folder, hashlib.sha256(f"{task.title} {task.part}".encode()).hexdigest()[:24])


class Ledger:
    """Writes this target's ledger. It appears under its name only once it is whole."""

    def __init__(self, folder: str, task: Task) -> None:
        self._file = ledger_file(folder, task)
        self._draft = self._file.with_suffix(".draft")
        self._draft.unlink(missing_ok=True)
        self._database = sqlite3.connect(self._draft)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE entries (key INTEGER PRIMARY KEY, entry); CREATE TABLE witnesses (document)"
        )

    def note(self, case: object, mismatches: Sequence[Mismatch], seam: Seam | None) -> None:
        entry = msgspec.msgpack.encode((account(mismatches), seam))
        self._database.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (_key(case), entry))

    def close(self, witnesses: Iterable[object]) -> None:
        self._database.executemany("INSERT INTO witnesses VALUES (?)", ([msgspec.json.encode(w)] for w in witnesses))
        self._database.commit()
        self._database.close()
        self._draft.rename(self._file)


class _Sample:
    """Suspects that fail in the same ways. Past the limit, the simplest stay, with an even share of the rest."""

    def __init__(self) -> None:
        self.kept: list[Suspect] = []
        self._offered, self._stride = 0, 1

    def wants_next(self) -> bool:
        if len(self.kept) >= MAX_SUSPECTS:
            self.kept.sort(key=lambda suspect: suspect.rank)
            del self.kept[MAX_SUSPECTS // 10 :: 2]
            self._stride *= 2
        self._offered += 1
        return self._offered % self._stride == 0


class Comparison:
    """Holds this target's cases against the earlier target's ledger.

    `seams` are the worst seams, before and after, over the cases that both measured.
    """

    def __init__(self, folder: str, task: Task) -> None:
        file = ledger_file(folder, task)
        self._database = sqlite3.connect(file) if file.exists() else None
        self._suspects: defaultdict[frozenset[str], _Sample] = defaultdict(_Sample)
        # A mutant meets the very grid that the unchanged code met, so what the ledger lacks was right.
        self._unnamed = Entry({}, None) if task.mutant and task.method == "grid" else None
        self.standing = Standing()
        self.seams: tuple[Seam, Seam] | None = None

    def witnesses(self) -> list[Any]:
        """The simplest case of each way in which the earlier target failed."""
        rows = self._database.execute("SELECT document FROM witnesses") if self._database else ()
        return [msgspec.json.decode(document) for (document,) in rows]

    def _before(self, case: object) -> Entry | None:
        query = "SELECT entry FROM entries WHERE key = ?"
        row = self._database and self._database.execute(query, (_key(case),)).fetchone()
        return _read_entry(row[0]) if row else self._unnamed

    def was_wrong(self, case: object) -> bool:
        before = self._before(case)
        return bool(before and before.account)

    def note(self, case: Any, mismatches: Sequence[Mismatch], seam: Seam | None, *, telling: bool) -> None:
        """A case that is not `telling` was only a step in shrinking, and is not worth asking about."""
        if not (mismatches or seam):
            return
        before, after = self._before(case), account(mismatches)

        def shown(kinds: str) -> Witness:
            mismatch = next(each for each in mismatches if ",".join(each.kinds) == kinds)
            return Witness(**witness(case, mismatch, case.size))

        if before is None:
            if mismatches and telling and (sample := self._suspects[frozenset(after)]).wants_next():
                sample.kept.append(Suspect(dict(after), {kinds: shown(kinds) for kinds in after}))
            return
        self.standing.weigh(after, before.account, case.size, shown)
        # Mending a case can make a seam measurable that was not, and that is no fall.
        if seam and before.seam and not is_worse(before.account, after):
            old, new = self.seams or (before.seam, seam)
            self.seams = (worst_seam([old, before.seam]) or old, worst_seam([new, seam]) or new)

    def suspects(self) -> list[Suspect]:
        """Those that could still change a verdict: a finding that is known to be worse needs no more."""
        open_ = (sample for ways, sample in self._suspects.items() if not ways <= self.standing.worse.keys())
        return [suspect for sample in open_ for suspect in sample.kept]
