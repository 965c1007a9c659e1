"""How each of a sweep's findings stands against the earlier target, case by case."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from ...oracles.mismatch import Mismatch
from ...oracles.severity import Account, had_all, worsened
from ...reports.model import UNMATCHED, Finding, Timeline, Witness, Worse
from ..core.impacts import stored
from ..errors import scrub


def witness(case: object, mismatch: Mismatch, rank: Sequence[int]) -> dict[str, Any]:
    return {
        "summary": scrub(mismatch.summary),
        "detail": list(mismatch.detail),
        "case": msgspec.json.decode(msgspec.json.encode(case)),
        "rank": [int(number) for number in rank],
        "timeline": msgspec.convert(msgspec.to_builtins(mismatch.timeline), Timeline | None),
        "impact": stored(mismatch.impact),
    }


class Standing:
    """`worse` holds the best example of each way of failing that got worse, and `novel` the ways that some case did
    not fail in before. Both go by kinds joined with commas."""

    def __init__(self) -> None:
        self.worse: dict[str, Worse] = {}
        self.novel: set[str] = set()

    def weigh(self, after: Account, before: Account, size: Sequence[int], shown: Callable[[str], Witness]) -> None:
        self.novel.update(kinds for kinds in after if kinds not in before and not had_all(kinds, before))
        for kinds, place in worsened(after, before).items():
            best = self.worse.get(kinds)
            if best is None or (bool(before), list(size)) < best.preference:
                self.worse[kinds] = worse = Worse(was_right=not before, **asdict(shown(kinds)))
                worse.detail = [*worse.detail, f"worse     {place}"] if place else worse.detail

    def condemn(self, after: Account, shown: Callable[[str], Witness]) -> None:
        """For a case that the earlier target cannot be given. Nothing shows that its fault is the known one."""
        for kinds in after:
            worse = Worse(was_right=False, **asdict(shown(kinds)))
            worse.detail = [*worse.detail, UNMATCHED]
            self.worse.setdefault(kinds, worse)

    def mark(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            kinds = ",".join(finding.kinds)
            finding.worse = finding.worse or self.worse.get(kinds)
            finding.inherited &= not finding.worse and kinds not in self.novel
