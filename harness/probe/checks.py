"""The verdicts on the takes of one level of concurrency."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from ...oracles.chunking import Chunking, misfits
from ...oracles.impact import FAILS
from ...reports.model import Finding, Measurement, Result, gravest
from ..audio.findings import plain_finding
from .families import Mode
from .takes import Take

COMPLETE, CHUNKS = "server/complete", "server/chunks"


@dataclass(frozen=True, kw_only=True)
class Level:
    """`planned` requests at one concurrency, of which `takes` were sent. `stopped` says why the rest were not."""

    mode: Mode
    concurrency: int
    planned: int
    takes: Sequence[Take]
    stopped: str | None = None

    @property
    def completed(self) -> list[Take]:
        return [take for take in self.takes if not take.problem]

    def result(
        self,
        check: str,
        *,
        cases: int = 0,
        failures: Iterable[Sequence[Finding]] = (),
        error: str | None = None,
        skip: str | None = None,
    ) -> Result:
        """`failures` holds the findings of each case. A finding outranks an error, and an error a skip."""
        failed = [findings for findings in failures if findings]
        by_id: dict[str, list[Finding]] = {}
        for findings in failed:
            for finding in {finding.id: finding for finding in reversed(findings)}.values():
                by_id.setdefault(finding.id, []).append(finding)
        for first, *others in by_id.values():
            first.failed = 1 + len(others)
            first.worst = gravest(each.worst for findings in failed for each in findings if each.id == first.id)
        return Result(
            check=check,
            method=self.mode,
            path=f"concurrency {self.concurrency}",
            verdict="fail" if failed else "error" if error else "skip" if skip else "pass",
            cases=cases,
            failed=len(failed),
            findings=[same[0] for same in by_id.values()],
            reason=error if failed else error or skip,
        )


def most_at_once(takes: Iterable[Take]) -> int:
    """The most takes that were between their first audio and their last at one time."""
    spans = [[take.sent + take.sounding[end].arrived for end in (0, -1)] for take in takes if take.sounding]
    return max((sum(first <= moment <= last for first, last in spans) for moment, _ in spans), default=0)


def _measurements(level: Level) -> Iterator[Measurement]:
    if not (takes := level.completed):
        return
    waits = [take.sounding[0].arrived for take in takes]
    yield Measurement("median wait for audio", round(median(waits), 3), "s")
    if level.concurrency > 1:
        yield Measurement("most streams at once", most_at_once(takes))
    if seamed := [take for take in takes if take.seam_jump is not None]:
        worst = max(seamed, key=lambda take: take.seam_jump or 0)
        yield Measurement(f"largest jump at a seam ({worst.name})", worst.seam_jump, "of full scale")
        yield Measurement(f"largest jump elsewhere ({worst.name})", worst.inner_jump, "of full scale")
    loudest = max(takes, key=lambda take: take.tail_rms or 0)
    yield Measurement(f"loudest last 20 ms ({loudest.name})", loudest.tail_rms, "RMS")


def completion(level: Level, held: Sequence[Finding] = ()) -> Result:
    """`held` is what the pace of its takes showed."""
    failures = [
        [plain_finding(COMPLETE, [take.kind], take.problem, [take.heading, f"after {take.samples:,} samples"], FAILS)]
        for take in level.takes
        if take.kind and take.problem
    ]
    unmarked = not all(take.end_marked for take in level.takes)
    result = level.result(
        COMPLETE,
        cases=len(level.completed) + len(failures),
        failures=[*failures, held],
        error=level.stopped,
        skip="the server ends a stream by closing the connection, so a cut would not show" if unmarked else None,
    )
    result.counters = {"planned": level.planned, "sent": len(level.takes), "completed": len(level.completed)}
    result.measurements = list(_measurements(level))
    return result


def _lengths(take: Take) -> list[int]:
    return [chunk.stop - chunk.start for chunk in take.sounding]


def _notices_a_sample_more(take: Take, chunking: Chunking) -> bool:
    first, *later = _lengths(take)
    return any(misfits([first + 1, *later], chunking, take.sample_rate or 1))


def _misfits(take: Take, chunking: Chunking) -> list[Finding]:
    lengths = _lengths(take)
    shown = ", ".join(map(str, lengths[:8])) + (", …" if len(lengths) > 8 else "")
    lines = [f"{take.heading}, at concurrency {take.concurrency}", f"chunks of {shown} samples"]
    return [
        plain_finding(CHUNKS, m.kinds, f"{m.summary}; {m.detail[0]}", lines, m.impact)
        for m in misfits(lengths, chunking, take.sample_rate or 1)
    ]


def chunk_lengths(level: Level, chunking: Chunking | None) -> Result:
    """The chunks of a take that broke off are judged too, but they cannot make a pass."""
    if level.mode == "raw":
        return level.result(CHUNKS, skip="a raw stream hides its chunk bounds")
    if chunking is None:
        return level.result(CHUNKS, skip="the model's geometry is not known; pass --family or --hop")
    heard = [take for take in level.takes if take.samples]
    skip = None
    if not level.completed:
        skip = "no request completed"
    elif level.concurrency > 1 and most_at_once(heard) < 2:
        skip = "no two streams overlapped, so none was seen batched; use longer prompts"
    elif not any(_notices_a_sample_more(take, chunking) for take in heard):
        skip = "with this geometry, a chunk with a sample too many would pass as well"
    failures = [_misfits(take, chunking) for take in heard]
    result = level.result(CHUNKS, cases=len(heard), failures=failures, error=level.stopped, skip=skip)
    result.counters = {"chunks": sum(len(take.sounding) for take in heard)}
    result.setup = {
        "hop_samples": chunking.geometry.hop_samples,
        "trim_samples": chunking.geometry.trim_samples,
        "chunk_frames": chunking.chunk_frames,
        "initial_frames": chunking.initial_frames,
        "holdback_frames": chunking.holdback_frames,
    }
    return result
