"""Putting the parts of a sweep, and the shards of a run, back together."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from .baseline import apply_baseline
from .model import (
    Finding,
    ReportError,
    Result,
    Run,
    SweepMap,
    Verdict,
    add_hashes,
    add_sketches,
    gravest,
    widest_reach,
    worst_seam,
)
from .verdicts import demand_named


def _simplest(findings: Sequence[Finding]) -> Finding:
    best = min(findings, key=lambda finding: (finding.rank, msgspec.json.encode(finding.case, order="sorted")))
    worse = min((f.worse for f in findings if f.worse), key=lambda worse: worse.preference, default=None)
    return replace(
        best,
        failed=sum(finding.failed for finding in findings),
        shipped=widest_reach(finding.shipped for finding in findings),
        worst=gravest(finding.worst for finding in findings),
        worst_shipped=gravest(finding.worst_shipped for finding in findings),
        named=min((f.named for f in findings if f.named), key=lambda named: named.rank, default=None),
        outputs=add_hashes(finding.outputs for finding in findings),
        sketch=add_sketches(finding.sketch for finding in findings),
        worse=worse,
        where=next(finding.where for finding in (best, *findings) if finding.worse is worse),
        inherited=all(finding.inherited for finding in findings),
    )


def _overlay(maps: Sequence[SweepMap]) -> SweepMap | None:
    cases: Counter[tuple[int, int]] = Counter()
    failed: Counter[tuple[int, int]] = Counter()
    for x, y, ran, wrong in (cell for each in maps for cell in each.cells):
        cases[x, y] += ran
        failed[x, y] += wrong
    if not maps:
        return None
    return SweepMap(maps[0].x, maps[0].y, [(x, y, cases[x, y], failed[x, y]) for x, y in sorted(cases)])


def _join(parts: Sequence[Result]) -> Result:
    parts = sorted(parts, key=lambda part: part.parts)
    by_id: dict[str, list[Finding]] = {}
    counters: Counter[str] = Counter()
    for part in parts:
        counters.update(part.counters)
        for finding in part.findings:
            by_id.setdefault(finding.id, []).append(finding)
    # A part that could not run spoils the whole: what is left is not the sweep that was promised.
    worst_first: tuple[Verdict, ...] = ("fail", "error", "skip", "pass")
    verdict = min((part.verdict for part in parts), key=worst_first.index)
    sweep_map = _overlay([part.map for part in parts if part.map])
    whole = sum(len(part.parts) for part in parts) == parts[0].total_parts
    before, after = (worst_seam(p.common_seams[side] for p in parts if p.common_seams) for side in (0, 1))
    return replace(
        parts[0],
        verdict=verdict,
        cases=sum(part.cases for part in parts),
        failed=sum(part.failed for part in parts),
        findings=sorted(
            map(_simplest, by_id.values()), key=lambda f: (f.named is None, not f.shipped, -len(f.kinds), f.id)
        ),
        reason=next((p.reason for p in parts if p.reason and p.verdict in (verdict, "error")), None),
        setup={name: value for part in parts for name, value in part.setup.items()},
        counters=dict(counters),
        named={name: passed for part in parts for name, passed in part.named.items()},
        measurements=[measurement for part in parts for measurement in part.measurements],
        seam=worst_seam(part.seam for part in parts),
        common_seams=(before, after) if before and after else None,
        drawn=add_hashes(part.drawn for part in parts),
        map=sweep_map if by_id or not whole else None,
        parts=sorted(index for part in parts for index in part.parts),
        seconds=round(sum(part.seconds for part in parts), 3),
        reused=parts[0].reused if all(part.reused for part in parts) else None,
    )


def join_parts(parts: Iterable[Result]) -> list[Result]:
    """One result for each check, method, path, dtype and arithmetic, however the parts were dealt."""
    groups: dict[object, list[Result]] = {}
    for part in parts:
        groups.setdefault(part.key, []).append(part)
    return [_join(group) for group in groups.values()]


def _identity(run: Run) -> dict[str, object]:
    return {
        "targets": [each.target.sha256 for each in run.targets],
        "options": (run.options, run.expect_fix),
        "baseline": run.baseline,
        "number of shards": run.shard and run.shard[1],
        "package versions": run.environment.get("packages"),
    }


def _merge_target(shards: Sequence[Run]) -> Run:
    parts = [result for shard in shards for result in shard.results]
    hashes: dict[object, object] = {}
    for part in parts:
        if (weights := part.setup.get("weights_sha256")) and hashes.setdefault(part.key, weights) != weights:
            raise ReportError(f"the shards ran {part.check} with different weights; give them all the same --weights")
    results = sorted(join_parts(parts), key=lambda result: result.place)
    for result in results:
        if result.parts != list(range(result.total_parts)):
            raise ReportError(f"the shards do not hold each part of {result.check} {result.how} once; run them again")
    return replace(shards[0], results=demand_named(results, shards[0].options), shard=None)


def merge_shards(shards: Sequence[Run]) -> Run:
    """The run that one machine would have made. Refuses anything but a full set of shards of the same run."""
    if any(shard.shard is None for shard in shards):
        raise ReportError("only runs made with --shard can be merged; report the others one at a time")
    for shard in shards[1:]:
        for name, value in _identity(shard).items():
            if value != _identity(shards[0])[name]:
                raise ReportError(f"the shards differ in their {name}; merge shards of one command only")
    seen = Counter(shard.shard[0] for shard in shards if shard.shard)
    total = max(shard.shard[1] for shard in shards if shard.shard)
    for index in range(1, total + 1):
        if seen[index] != 1:
            problem = "is given twice" if seen[index] else "is missing"
            raise ReportError(f"shard {index}/{total} {problem}; give each of the {total} run folders once")
    ordered = sorted(shards, key=lambda shard: shard.shard or ())
    *earlier, last = (_merge_target(same) for same in zip(*(shard.targets for shard in ordered), strict=True))
    files = {name: digest for shard in ordered for name, digest in shard.files.items()}
    return apply_baseline(replace(last, earlier=earlier, files=files), last.baseline)
