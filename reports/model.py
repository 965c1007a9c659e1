"""The result document. Every report is a rendering of one `Run`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

FORMAT = 1
# JSON has no infinity, so this stands for no difference at all.
MAX_SNR_DB = 200
# What a result's `setup["weights"]` says when it ran on a checkpoint.
REAL_WEIGHTS = ("pretrained", "folder")
# How much an impact matters, least first. Harm is slight if it is shorter than the window of a seam's SNR, or faint.
GRADES = ("silent", "slight", "unmeasured", "serious", "fails")
BRIEF_MS, FAINT_DB = 20, 40
# The reason of a place that is named only because nothing better is known.
NO_EVIDENCE = "the entry point; no evidence points to a line"

Verdict = Literal["pass", "fail", "skip", "error"]
Arithmetic = Literal["native", "shape-free"]
Count = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
FindingId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{6}$")]
FileName = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9._-]*$")]
RunFileName = Annotated[str, msgspec.Meta(pattern=r"^(takes|reuse)(/[A-Za-z0-9][A-Za-z0-9._-]*)+$")]
Scalar = str | int | float | bool | None
# The errors in a set of cases, as sums that any change moves. Each has the square of what rounding can move it by.
SKETCH_SUMS = 8
Sketch = Annotated[list[tuple[float, Amount]], msgspec.Meta(max_length=SKETCH_SUMS)]


class ReportError(Exception):
    """A document or folder that cannot be read or written. The message is one line, with the remedy."""


class Band(msgspec.Struct):
    role: Literal["context", "frames", "padding", "invalid", "expected", "actual"]
    start: int
    stop: int


class Timeline(msgspec.Struct):
    """Where a request's frames lie, and which part was expected and delivered."""

    unit: Literal["samples", "frames"]
    per_frame: Annotated[int, msgspec.Meta(ge=1)]
    bands: list[Band]


class Place(msgspec.Struct):
    """A line to look at, and the evidence for it. `file` is relative to the target."""

    file: str
    line: Annotated[int, msgspec.Meta(ge=1)]
    function: str
    reason: str = ""


class Impact(msgspec.Struct, frozen=True):
    """What a listener gets. Only a real decoder gives `snr_db`, which is that of the worst 20 ms.

    With the effect "audio", the amounts say how much never arrives, arrives twice, and is not what was owed. With
    "context", `wrong` is how much is decoded beside the wrong neighbours. With "unmeasured", the audio may be harmed
    by an amount that the method cannot see. The unit is frames only where their length is not known.
    """

    effect: Literal["fails", "audio", "context", "unmeasured", "none"]
    lost: Amount = 0.0
    repeated: Amount = 0.0
    wrong: Amount = 0.0
    unit: Literal["ms", "frames"] = "ms"
    snr_db: Annotated[float, msgspec.Meta(ge=-MAX_SNR_DB, le=MAX_SNR_DB)] | None = None

    @property
    def gravity(self) -> tuple[int, float]:
        """A grade from `GRADES`, and a size within it. Wrong audio counts by its amplitude, where that is known."""
        snr_db, ms = max(0, self.snr_db or 0), BRIEF_MS if self.unit == "frames" else 1
        size = ms * (self.lost + self.repeated + self.wrong * 10 ** (-snr_db / 20))
        heard_ms = ms * (self.lost + self.repeated + (self.wrong if snr_db < FAINT_DB else 0))
        heard = "serious" if heard_ms >= BRIEF_MS else "slight"
        grade = {"fails": "fails", "audio": heard, "none": "silent"}.get(self.effect, "unmeasured")
        return GRADES.index(grade), size


def gravest(impacts: Iterable[Impact | None]) -> Impact | None:
    """The same one in whatever order they come. Of two that are as grave, one that has an SNR says more."""
    return max(
        filter(None, impacts),
        key=lambda each: (each.gravity, each.snr_db is not None, msgspec.json.encode(each)),
        default=None,
    )


def _extremes(impacts: Sequence[Impact | None]) -> Impact | None:
    """The gravest. A tracer has no SNR to give, so that is then the lowest of the others."""
    worst = gravest(impacts)
    if worst is None or worst.effect != "audio" or not worst.wrong or worst.snr_db is not None:
        return worst
    measured = (each.snr_db for each in impacts if each and each.snr_db is not None)
    return replace(worst, snr_db=min(measured, default=None))


def widest_reach(shipped: Iterable[bool | None]) -> bool | None:
    """A finding is outside the shipped config only if all of its cases are known to be."""
    return max(shipped, key=(False, None, True).index)


class Witness(msgspec.Struct, kw_only=True):
    """One failing case, and what was wrong. Of two witnesses, the one with the lower `rank` is the simpler."""

    summary: str
    case: dict[str, Any]
    detail: list[str] = []
    name: str | None = None
    rank: list[int] = []
    timeline: Timeline | None = None
    impact: Impact | None = None


UNMATCHED = "the earlier target cannot be given this case"


class Worse(Witness, kw_only=True):
    """A case that the earlier target of a comparison got right, or less wrong."""

    was_right: bool

    @property
    def preference(self) -> tuple[bool, list[int]]:
        """The lowest makes the best example."""
        return not self.was_right, self.rank


class Sample(msgspec.Struct):
    """An excerpt to hear, from sample `start` of its take. The fault begins at its own sample `fault`.

    `lines` describe its case, which is seldom the simplest: that one is too short to hear.
    """

    sample_rate: Annotated[int, msgspec.Meta(ge=1)]
    start: Count
    fault: Count
    lines: list[str] = []
    impact: Impact | None = None


class Finding(Witness, kw_only=True):
    """One way of failing, shown by its simplest case.

    `named` is the first named case that fails in this way. `shipped` says whether some failing case is one that the
    engine's shipped configuration produces. `digest` covers the wrong outputs on the check's pinned cases. `accepted`
    is the baseline's reason. `files` maps the evidence in `folder` to its SHA-256. `outputs` covers the wrong outputs
    on all the cases that its result counted. In a comparison, a finding is `inherited` where the earlier target
    failed each of its cases in all these ways, and by no less. `where` has the places to look at, likeliest first.
    The simplest case understates a fault, so `worst` is the gravest impact of any failing case, and `worst_shipped` of
    any that the shipped configuration produces. Where a real decoder runs, `sketch` takes the place of `outputs`, and
    `pinned_sketch` adds to `digest`.
    """

    id: FindingId
    kinds: list[str]
    where: Annotated[list[Place], msgspec.Meta(max_length=3)] = []
    failed: Count = 1
    shipped: bool | None = None
    worst: Impact | None = None
    worst_shipped: Impact | None = None
    named: Witness | None = None
    digest: str | None = None
    outputs: str | None = None
    sketch: Sketch = []
    pinned_sketch: Sketch = []
    worse: Worse | None = None
    inherited: bool = False
    accepted: str | None = None
    sample: Sample | None = None
    folder: str | None = None
    files: dict[FileName, str] = {}


class Measurement(msgspec.Struct):
    """A figure that is shown and decides nothing."""

    name: str
    value: float | None
    unit: str = ""


def storable_db(snr_db: float) -> float:
    return round(max(-MAX_SNR_DB, min(MAX_SNR_DB, snr_db)), 2)


class Seam(msgspec.Struct, frozen=True):
    """An utterance's RMS over the error's RMS in the worst 20 ms. With `rounding`, no error was more than that."""

    snr_db: float
    rounding: bool = False

    def __str__(self) -> str:
        figure = "exact" if self.snr_db >= MAX_SNR_DB else f"{self.snr_db:.1f} dB"
        return f"{figure} (rounding)" if self.rounding and self.snr_db < MAX_SNR_DB else figure


def worst_seam(seams: Iterable[Seam | None]) -> Seam | None:
    measured = list(filter(None, seams))
    return Seam(min(s.snr_db for s in measured), all(s.rounding for s in measured)) if measured else None


class ContextPoint(msgspec.Struct):
    """The worst seam when each chunk is decoded behind `context_frames` of its past."""

    context_frames: Count
    snr_db: float
    rounding: bool


class Context(msgspec.Struct, kw_only=True):
    """How far a decoder reads on each side of a frame. None is further than the `tried_frames` that were tried."""

    left_frames: Count | None
    right_frames: Count | None
    tried_frames: Count
    chunk_frames: Count
    curve: list[ContextPoint]


class Survivor(msgspec.Struct):
    """A mutant that the gate lets through, and why that is right."""

    id: str
    where: str
    change: str
    diff: list[str]
    reason: str


class SweepMap(msgspec.Struct):
    """Where a sweep went and where it failed. A cell is `[x, y, cases, failed]`."""

    x: str
    y: str
    cells: list[tuple[int, int, Count, Count]]


class Result(msgspec.Struct, kw_only=True):
    """One check by one method, on one path, in one dtype and arithmetic.

    `reason` says why the result is a skip or an error, or why a failing sweep did not run to its end. A sweep is cut
    into `total_parts` that do not depend on the number of jobs or shards; `parts` are those that this result holds.
    `place` is where the first of them stands among all the run's parts, whichever shard ran it. `drawn` tells
    one set of cases from another. In a comparison, `common_seams` are the worst seams of the earlier target and of this
    one, over the cases that both measured. `reused` says which earlier run a result was taken from.
    """

    check: str
    method: str
    verdict: Verdict
    cases: Count = 0
    failed: Count = 0
    findings: list[Finding] = []
    path: str | None = None
    dtype: str | None = None
    arithmetic: Arithmetic = "native"
    reason: str | None = None
    setup: dict[str, Scalar] = {}
    counters: dict[str, int] = {}
    named: dict[str, bool] = {}
    measurements: list[Measurement] = []
    seam: Seam | None = None
    common_seams: tuple[Seam, Seam] | None = None
    drawn: str | None = None
    survivors: list[Survivor] = []
    map: SweepMap | None = None
    parts: list[int] = msgspec.field(default_factory=lambda: [0])
    total_parts: int = 1
    place: int = 0
    seconds: float = 0.0
    reused: str | None = None

    def __post_init__(self) -> None:
        if (self.verdict == "fail") != bool(self.findings):
            raise ValueError("a result has findings exactly when its verdict is fail")
        if self.verdict == "pass" and (self.failed or not self.cases):
            raise ValueError("a pass needs cases, and none that failed")

    @property
    def key(self) -> tuple[str, str, str | None, str | None, str | None]:
        return self.check, self.method, self.path, self.dtype, None if self.arithmetic == "native" else self.arithmetic

    @property
    def how(self) -> str:
        return " ".join(filter(None, self.key[1:]))

    @property
    def unfinished(self) -> bool:
        return self.verdict == "error" or (self.verdict == "fail" and self.reason is not None)

    @property
    def decided(self) -> bool:
        return self.verdict in ("pass", "fail") and not self.unfinished


class Target(msgspec.Struct, kw_only=True):
    """What was checked. `spec` names it on a command line; `sha256` covers its source and configuration files.

    `folder` leads from the top of its repository to where the files of its places start.
    """

    label: str
    spec: str
    kind: str
    version: str | None = None
    sha256: str | None = None
    folder: str = ""


class Options(msgspec.Struct, kw_only=True, frozen=True):
    """The choices that decide which cases run. Shards of one run agree on all of them."""

    profile: Literal["quick", "ci", "release"] = "quick"
    seed: int = 0
    checks: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    device: str | None = None
    dtypes: tuple[str, ...] = ()
    arithmetics: tuple[str, ...] = ()
    examples: int | None = None
    imports: Literal["auto", "native", "isolated"] = "auto"
    min_snr_db: float | None = None
    deploys: tuple[str, ...] = ()
    allow_removed: tuple[str, ...] = ()
    expect_fixed: tuple[str, ...] = ()


class Accepted(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A baseline's entry. `sweeps` maps each set of cases that the accepted run drew to the wrong outputs on it.

    `sketches` has the sums of a real decoder's errors on each of those sets, and on the pinned cases.
    """

    id: FindingId
    check: str
    kinds: list[str]
    digest: str
    reason: str
    sweeps: dict[str, str] = {}
    sketches: dict[str, list[float]] = {}


class Run(msgspec.Struct, kw_only=True):
    """One target's results. After `compare` it is the last target's, and `earlier` holds the others in order.

    `files` maps evidence that belongs to no one finding, such as a server's takes or the record for reuse, to its
    SHA-256.
    `unchecked_pipelines` end in audio and have no check, and the target before had no such pipeline.
    `not_run` has, by model, the changed lines and settings on its path that no check ran, as FILE:LINE.
    `left_out` has, for each check of a model that ran, the methods that the profile or the options did not choose.
    It is null in a result from before that was recorded.
    """

    format: int = FORMAT
    target: Target
    environment: dict[str, Any]
    results: list[Result]
    command: str = ""
    started: str = ""
    options: Options = Options()
    shard: tuple[int, int] | None = None
    baseline: list[Accepted] = []
    earlier: list["Run"] = []
    expect_fix: bool = False
    unchecked_pipelines: list[str] = []
    not_run: dict[str, list[str]] = {}
    left_out: dict[str, list[str]] | None = None
    files: dict[RunFileName, str] = {}

    @property
    def targets(self) -> list["Run"]:
        return [*self.earlier, self]

    def findings(self) -> Iterator[tuple[Result, Finding]]:
        return ((result, finding) for result in self.results for finding in result.findings)

    def with_findings(self, change: Callable[[Result, Finding], Finding]) -> "Run":
        results = [replace(result, findings=[change(result, f) for f in result.findings]) for result in self.results]
        return replace(self, results=results)

    def sightings(self, finding_id: str) -> list[tuple[Result, Finding]]:
        return [(result, finding) for result, finding in self.findings() if finding.id == finding_id]

    def distinct_findings(self) -> dict[str, tuple[Result, Finding]]:
        """Each id once, as the first method to find it saw it."""
        found: dict[str, tuple[Result, Finding]] = {}
        for result, finding in self.findings():
            found.setdefault(finding.id, (result, finding))
        return found

    def overall(self, finding: Finding) -> Finding:
        """One of the run's findings, with the reach and the worst impacts that any method found for its id."""
        seen = [each for _, each in self.sightings(finding.id)]
        return replace(
            finding,
            shipped=widest_reach(each.shipped for each in seen),
            worst=_extremes([impact for each in seen for impact in (each.worst, each.worst_shipped, each.impact)]),
            worst_shipped=_extremes([each.worst_shipped for each in seen]),
        )


class Sighting(msgspec.Struct, kw_only=True):
    """The cases that showed a finding in one sweep."""

    method: str
    path: str | None = None
    dtype: str | None = None
    arithmetic: Arithmetic = "native"
    cases: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    setup: dict[str, Scalar] = {}

    @classmethod
    def of(cls, seen: "Result | SavedCase", cases: list[dict[str, Any]]) -> "Sighting":
        where = {name: getattr(seen, name) for name in ("method", "path", "dtype", "arithmetic", "setup")}
        return cls(cases=cases, **where)


class SavedCase(msgspec.Struct, kw_only=True):
    """`findings/ID/case.json`: all that `replay` needs. `elsewhere` is the same finding on the other paths."""

    format: int = FORMAT
    id: FindingId
    check: str
    method: str
    kinds: list[str]
    summary: str
    case: dict[str, Any]
    target: Target
    path: str | None = None
    dtype: str | None = None
    arithmetic: Arithmetic = "native"
    options: Options = Options()
    setup: dict[str, Scalar] = {}
    files: dict[FileName, str] = {}
    elsewhere: list[Sighting] = []


def add_hashes(hashes: Iterable[str | None]) -> str | None:
    """A hash of a set is the sum of its members', so it does not depend on how the set was cut into parts."""
    known = [int(each, 16) for each in hashes if each]
    return f"{sum(known) % (1 << 48):012x}" if known else None


def add_sketches(sketches: Iterable[Sketch]) -> Sketch:
    columns = zip(*filter(None, sketches), strict=False)
    return [(sum(total for total, _ in column), sum(slack for _, slack in column)) for column in columns]


def finding_id(check: str, kinds: Iterable[str]) -> str:
    """The same for every seed, machine, method and target."""
    return hashlib.sha256(f"{check}:{','.join(sorted(kinds))}".encode()).hexdigest()[:6]
