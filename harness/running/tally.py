"""Counting a sweep's cases, and keeping the simplest case of each way of failing. Memory does not grow with cases."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic

import msgspec

from ...oracles.impact import Impact
from ...oracles.mismatch import Kinds, Mismatch
from ...oracles.severity import sketch_term
from ...reports import model
from ..core.impacts import stored
from ..core.sweep import Case, Sweep
from .evidence import save_audio
from .ledger import Comparison, Ledger
from .samples import Samples
from .standing import witness

_EXACT_UP_TO = 64


@dataclass
class _Way(Generic[Case]):
    rank: tuple[int, ...]
    case: Case
    mismatch: Mismatch
    # The simplest case prefers shipped settings, which may take many more frames to show a fault.
    shortest: Case
    failed: int = 0
    outputs: int = 0
    sketch: model.Sketch = field(default_factory=list)
    shipped: bool | None = False
    named: model.Witness | None = None
    # The gravest impact so far, by whether a shipped config produces the case.
    worst: dict[bool, model.Impact | None] = field(default_factory=dict)

    def weigh(self, impact: Impact, shipped: bool) -> None:
        own, worst = stored(impact), self.worst.get(shipped)
        if own is not worst and (worst is None or own.gravity >= worst.gravity):
            self.worst[shipped] = model.gravest([own, worst])


def _binned(value: int) -> int:
    """Past 64, a map's cell stands for everything up to the next power of two."""
    return value if value <= _EXACT_UP_TO else 1 << (value - 1).bit_length()


def _hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(value), digest_size=6).digest())


def sketched(sketch: model.Sketch, case: object, mismatch: Mismatch) -> model.Sketch:
    seed, total, slack = sketch_term(msgspec.json.encode(case), mismatch)
    term = [(total, slack) if index == seed % model.SKETCH_SUMS else (0.0, 0.0) for index in range(model.SKETCH_SUMS)]
    return model.add_sketches([sketch, term])


class Tally(Generic[Case]):
    """`on_case` is called after every case, with whether that case showed a new way of failing, or of being worse."""

    def __init__(
        self,
        sweep: Sweep[Case],
        on_case: Callable[[bool], None],
        ledger: Ledger | None,
        comparison: Comparison | None,
        *,
        decodes: bool,
    ) -> None:
        self._decodes = decodes
        self._sweep, self._on_case, self._ledger, self._comparison = sweep, on_case, ledger, comparison
        self._drawn = 0
        self._names = {case: (order, name) for order, (name, case) in reversed(list(enumerate(sweep.named.items())))}
        self.ways: dict[Kinds, _Way[Case]] = {}
        self._cases: Counter[tuple[int, int]] = Counter()
        self._failed: Counter[tuple[int, int]] = Counter()
        self.samples = Samples()
        self.seam: model.Seam | None = None

    @property
    def cases(self) -> int:
        return self._cases.total()

    @property
    def failed(self) -> int:
        return self._failed.total()

    def record_passes(self, cases: int, position: tuple[int, int]) -> None:
        self._cases[_binned(position[0]), _binned(position[1])] += cases
        self._on_case(False)

    def record(self, case: Case, mismatches: Sequence[Mismatch], *, counted: bool = True) -> None:
        """A case that is tried while shrinking is not `counted`: it would skew the share that fails."""
        known, seam, telling = self._news(), self._sweep.seam(case) if counted else None, counted
        if counted:
            x, y = case.position
            cell = (_binned(x), _binned(y))
            self._cases[cell] += 1
            self._failed[cell] += bool(mismatches)
            self.seam = model.worst_seam([self.seam, seam])
            if not self._sweep.exhaust:
                self._drawn += _hash(case)
        if mismatches:
            shipped = self._sweep.shipped(case) if self._sweep.shipped else None
            rank = (*case.size, not shipped)
            self.samples.offer(case, mismatches, shipped=bool(shipped))
            for kinds, mismatch in {mismatch.kinds: mismatch for mismatch in reversed(mismatches)}.items():
                way = self.ways.setdefault(kinds, _Way(rank, case, mismatch, case))
                if case.position[::-1] < way.shortest.position[::-1]:
                    way.shortest = case
                if rank < way.rank:
                    way.rank, way.case, way.mismatch = rank, case, mismatch
                telling |= way.case is case
                way.failed += counted
                way.shipped = way.shipped or (way.shipped if shipped is False else shipped)
                if (named := self._names.get(case)) and (way.named is None or [named[0]] < way.named.rank):
                    way.named = model.Witness(name=named[1], **witness(case, mismatch, named[:1]))
            for mismatch in mismatches:
                self.ways[mismatch.kinds].weigh(mismatch.impact, bool(shipped))
            for mismatch in mismatches if counted else ():
                way = self.ways[mismatch.kinds]
                if self._decodes:
                    way.sketch = sketched(way.sketch, case, mismatch)
                else:
                    way.outputs += _hash((case, mismatch.observed))
        if self._ledger:
            self._ledger.note(case, mismatches, seam)
        if self._comparison:
            self._comparison.note(case, mismatches, seam, telling=telling)
        self._on_case(self._news() > known)

    def _news(self) -> int:
        return len(self.ways) + (len(self._comparison.standing.worse) if self._comparison else 0)

    def drawn(self, title: str) -> str | None:
        """Equal for two sweeps of the same cases. An exhaustive one goes by their number."""
        return model.add_hashes([f"{self._drawn + _hash((title, self.cases)):x}"])

    def simplest(self) -> dict[Kinds, Case]:
        return {kinds: way.case for kinds, way in self.ways.items()}

    def add_detail(self, kinds: Kinds, line: str) -> None:
        way = self.ways[kinds]
        way.mismatch = replace(way.mismatch, detail=(*way.mismatch.detail, line))

    def findings(self, check: str, scratch: Path | None) -> list[model.Finding]:
        """With a `scratch` folder, each finding's audio is saved under it."""
        findings = []
        for kinds, way in self.ways.items():
            finding = model.Finding(
                id=model.finding_id(check, kinds),
                kinds=list(kinds),
                failed=way.failed,
                shipped=way.shipped,
                worst=model.gravest(way.worst.values()),
                worst_shipped=way.worst.get(True),
                named=way.named,
                outputs=model.add_hashes([f"{way.outputs:x}"]) if way.failed and not self._decodes else None,
                sketch=way.sketch,
                inherited=self._comparison is not None,
                name=self._names.get(way.case, (0, None))[1],
                **witness(way.case, way.mismatch, way.rank),
            )
            if scratch and way.mismatch.audio:
                finding.folder = tempfile.mkdtemp(dir=scratch)
                finding.files, finding.sample = save_audio(
                    way.mismatch.audio, self.samples.best(kinds), Path(finding.folder)
                )
            findings.append(finding)
        if self._comparison:
            self._comparison.standing.mark(findings)
        return findings

    def sweep_map(self) -> model.SweepMap:
        cells = [(x, y, cases, self._failed[x, y]) for (x, y), cases in sorted(self._cases.items()) if cases]
        return model.SweepMap(*self._sweep.axes, cells)
