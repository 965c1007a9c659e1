"""Write reports/published/founding-figures.md: each figure of the two founding fixes, beside what a run here gives."""

import argparse
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import msgspec
from evidence import BOTH_DTYPES, CROP, GREEN, PUBLISHED, RED, TAIL

from seamproof.fixtures.named import mixed_batches
from seamproof.oracles.crop_cases import Graphs
from seamproof.oracles.geometry import Geometry
from seamproof.reports import markdown
from seamproof.reports.files import write_atomically
from seamproof.reports.model import SavedCase, Sighting, Target
from seamproof.reports.store import load_run

SCRIPTS = Path(__file__).resolve().parent
HEADS = ["What", "The fix's figure", "Here", "Outcome"]
ON_CPU = ("--device", "cpu")
BITWISE = ("-m", "bitwise", *BOTH_DTYPES, *ON_CPU)
SHAPE_FREE = (*BITWISE, "--arithmetic", "shape-free")
QWEN3_OMNI, PIPER = Geometry(1920, 555), Geometry(256, 11 * 256)
SEEDED = "a small seeded decoder on a CPU, and emulated graphs"
NO_WEIGHTS = "this page is made without that checkpoint, which the project has not yet been able to download"


def run(kept, name, *arguments):
    """A run that is already in the folder `kept` is not made again."""
    if not (kept / name).exists():
        command = [Path(sys.executable).with_name("seamproof"), *arguments, "--out", name]
        subprocess.run(command, cwd=kept, stdout=subprocess.DEVNULL, check=False)
    done = load_run(kept / name)
    if problems := [result.reason for each in done.targets for result in each.results if result.unfinished]:
        raise SystemExit(f"nothing was published, because {name} could not run: {problems[0]}")
    return done


def table(rows):
    """The cells are this script's own Markdown, so they are not escaped."""
    return [*(f"| {' | '.join(cells)} |" for cells in (HEADS, ["---"] * len(HEADS), *rows)), ""]


def row(what, theirs, ours, agrees, substitution=""):
    outcome = f"reproduced with {substitution}" if substitution else "reproduced"
    return [what, theirs, ours, outcome if agrees else "NOT REPRODUCED"]


def not_run(what, theirs, why, ours="–"):
    return [what, theirs, ours, f"not run: {why}"]


def only(done, **wanted):
    return next(r for r in done.results if all(getattr(r, name) == value for name, value in wanted.items()))


def named(done, pattern):
    """Whether each named case that matches passed, over all of a run's results."""
    return [passed for r in done.results for name, passed in r.named.items() if re.fullmatch(pattern, name)]


def share(verdicts):
    return f"{sum(verdicts)} of {len(verdicts)}"


def first_named(done):
    return min((finding for _, finding in done.findings() if finding.named), key=lambda finding: finding.named.rank)


def got_and_expected(witness):
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in witness.detail}
    return lines["got"], lines["expected"]


def replayed(kept, name, target, sightings, *flags):
    """These cases and no others, with no shrinking, by way of a saved case."""
    first, *others = sightings
    (case, *more), where = first.cases, {key: getattr(first, key) for key in ("method", "path", "dtype", "arithmetic")}
    if more:
        others.insert(0, msgspec.structs.replace(first, cases=more))
    about = {"id": "000000", "check": CROP[1], "kinds": [], "summary": "", "target": Target(label="", spec="", kind="")}
    (kept / f"{name}.json").write_bytes(msgspec.json.encode(SavedCase(**about, **where, case=case, elsewhere=others)))
    return run(kept, name, "replay", f"{name}.json", target, *ON_CPU, *flags)


def beside_fifty(kept, name, target, arithmetic, *flags, geometry=QWEN3_OMNI, count=12):
    """Short requests beside 50 frames: in both dtypes, eager and in a graph of 2 × 64."""
    sightings = [
        Sighting(method="bitwise", path=path, dtype=dtype, arithmetic=arithmetic, cases=cases)
        for path, graphs in (("eager", None), ("graph", Graphs((64,), (2,))))
        for cases in [msgspec.to_builtins(list(mixed_batches(geometry, graphs).values())[:count])]
        for dtype in ("float32", "bfloat16")
    ]
    return replayed(kept, name, target, sightings, *flags)


def exact(done):
    return f"{sum(r.cases - r.failed for r in done.results)} of {sum(r.cases for r in done.results)}"


def first_chunk(kept):
    case = msgspec.to_builtins(mixed_batches(QWEN3_OMNI)["4-beside-50"])
    ((_, finding),) = replayed(kept, "first", RED, [Sighting(method="trace", path="eager", cases=[case])]).findings()
    return got_and_expected(finding)


def tf32_control():
    what, theirs = "With TF32 off, across shapes", "all 36 FP32 comparisons pass a tolerance; the faulty code fails"
    text = page.read_text() if (page := PUBLISHED / "gpu" / "tf32.md").exists() else ""
    if len(lowest := re.findall(r"^\| float32 \| native \|.* \| (.+) \|$", text, re.MULTILINE)) != 4:
        return not_run(what, theirs, "it needs a GPU; `make gpu-evidence PARTS=tf32` runs it")
    ours = "[lowest SNR](gpu/tf32.md) {2} with TF32 and {3} without; the faulty code {0} and {1}".format(*lowest)
    _, red_off, on, off = (float(each.replace("exact", "inf").removesuffix(" dB")) for each in lowest)
    weights = re.search(r"(\w+) weights", text)[1]
    substitution = f"{weights} weights, 12 comparisons, and the error in place of a tolerance"
    return row(what, theirs, ours, off > max(on, red_off), substitution)


def crop_rows(kept, traced, measured, native, shape_free):
    red, green = traced.targets
    (got, expected), (got_first, expected_first) = got_and_expected(first_named(red).named), first_chunk(kept)
    grids = [only(each, method="grid") for each in traced.targets]
    schedule, metadata = named(green, "singleton-mixed-singleton"), named(green, "(one-context|no-).*")
    before, after, free_before, free_after = map(exact, (*native, *shape_free))
    poison = next(line for line in next(native[0].findings())[1].detail if line.startswith("poison"))
    healthy = only(measured, path="eager").measurements[:2]
    return [
        row(
            "29 frames with 4 of context, beside 50",
            "[7680:55680] where [7125:55125] is right; 48,000 samples each",
            f"{got}; right is {expected}",
            (got, expected) == ("[7680:55680] 48,000 samples", "[7125:55125] 48,000 samples"),
        ),
        row(
            "A first chunk of 4 frames",
            "7,680 samples where 7,125 are right, from a server",
            f"{got_first}; right is {expected_first}",
            (got_first, expected_first) == ("[0:7680] 7,680 samples", "[0:7125] 7,125 samples"),
            "a direct call of the crop in place of a server",
        ),
        row(
            "Widths, contexts and trims",
            "823,296 cases pass",
            f"{grids[1].failed} of {grids[1].cases:,} fail, and {grids[0].failed:,} before the fix",
            (grids[1].cases, grids[1].verdict, grids[0].verdict) == (823_296, "pass", "fail"),
            "trims of 0, 555 and 1919, as the fix does not name its three",
        ),
        row(
            "Values, lengths, count, order, last chunks; singleton, mixed batch, singleton",
            "pass",
            f"{share(named(green, '.*'))} named cases pass, that schedule among them",
            schedule and all(named(green, ".*")),
        ),
        row("The fallback for missing metadata", "passes", f"{share(metadata)} pass", metadata and all(metadata)),
        row(
            "Causal prefix in FP32 and BF16, packed width 50, graph width 64, batch 2",
            "0 of 48 bitwise exact before, 48 after; pretrained, on A100s",
            f"{before} before, {after} after",
            (before, after) == ("0 of 48", "48 of 48"),
            SEEDED,
        ),
        row(
            "Companion poison",
            "a control, with no figure",
            f"before: {poison.removeprefix('poison').strip().partition(', first')[0]}; after: no bit moves",
            "differ" in poison and after == "48 of 48",
            SEEDED,
        ),
        row(
            "Healthy controls across shapes",
            "fail their tolerances",
            " and ".join(f"{each.value:,.0f} {each.unit}" for each in healthy) + ", in FP32",
            any(each.value for each in healthy),
            "a small seeded decoder on a CPU, and bits in place of a tolerance",
        ),
        tf32_control(),
        [
            "BF16 parity across shapes",
            "not established",
            f"{free_after} exact against the singleton, half of them in BF16; {free_before} before",
            f"established in shape-free arithmetic, with {SEEDED}"
            if (free_before, free_after) == ("0 of 48", "48 of 48")
            else "NOT ESTABLISHED",
        ],
        not_run("Those comparisons on Qwen3-Omni's checkpoint", "as above", NO_WEIGHTS),
        not_run(
            "A server at concurrency 1 and 4",
            "chunk lengths; singleton PCM identical before and after; ASR on every take",
            "it needs vLLM, a GPU and the 70 GB model; `seamproof probe` makes these checks on such a server",
        ),
    ]


def tail_rows(tail, heard):
    grids = [only(each, method="grid") for each in tail.targets]
    got, expected = got_and_expected(first_named(tail.earlier[-1]).named)
    figures = {each.name: each.value for each in only(heard, method="bitwise").measurements}
    return [
        row(
            "144 complete frames, then 2 incomplete",
            "145 frames where 144 are right",
            f"{got}; right is {expected}",
            (got.split()[0], expected.split()[0]) == ("145", "144"),
        ),
        row(
            "The matrix, on the two entry points that releases have",
            "300 of its cases",
            " and ".join(f"{grid.failed} of {grid.cases}" for grid in grids[:2]) + " fail on 0.28.0 and 0.30.0",
            all(grid.cases == 300 and grid.failed for grid in grids[:2]),
        ),
        row(
            "The matrix, on all five entry points",
            "612 cases pass",
            f"{grids[2].cases - grids[2].failed} of {grids[2].cases} pass",
            (grids[2].cases, grids[2].verdict) == (612, "pass"),
            "seamproof's `reference` in place of the fix, which no release has",
        ),
        not_run(
            "The last 20 ms",
            "RMS 0.08618 before and 0.000595 after, which is 43 dB",
            f"the 43 dB need the real Higgs weights, since a seeded codec has no silence to spoil; {NO_WEIGHTS}",
            "seeded, {decoder frames of the right codes:g} frames: RMS {last 20 ms:.3g} against "
            "{last 20 ms of the right codes:.3g}".format_map(figures),
        ),
    ]


def full_size(kept):
    lines = []
    for target in (RED, GREEN):
        if not (file := kept / f"full-size-{target}.md").exists():
            command = [sys.executable, SCRIPTS / "across_shapes.py", target, *ON_CPU, "--dtype", "bfloat16"]
            file.write_bytes(subprocess.check_output([*command, "--cases", "1"]))
        lines += file.read_text().splitlines()
    return lines


def mimi(kept):
    (kept / "mimi_batches.py").write_bytes((SCRIPTS / "mimi_batches.py").read_bytes())
    return run(kept, "mimi", "check", "mimi_batches.py", *SHAPE_FREE, "--examples", "4")


def side_by_side(red, green):
    return markdown.results_table(msgspec.structs.replace(green, earlier=[red]))


def page(kept):
    go, in_ci, with_piper = partial(run, kept), ("--profile", "ci", "--examples", "0"), ("--weights", "piper")
    traced = go("traced", "compare", RED, GREEN, *CROP, "-m", "trace", "-m", "grid", *in_ci)
    tail = go("tail", "compare", RED, GREEN, "reference", *TAIL, "-m", "trace", "-m", "grid", *in_ci)
    heard = go("heard", "check", GREEN, *TAIL, "-m", "bitwise", "--examples", "0", *ON_CPU)
    measured = go("measured", "check", GREEN, *CROP, "-m", "bitwise", "--examples", "0", *ON_CPU)
    native, shape_free = (
        [beside_fifty(kept, f"{arithmetic}-{target[-6:]}", target, arithmetic) for target in (RED, GREEN)]
        for arithmetic in ("native", "shape-free")
    )
    piper_red = beside_fifty(kept, "piper-red", RED, "shape-free", *with_piper, geometry=PIPER, count=1)
    piper = go("piper", "check", GREEN, *CROP, *SHAPE_FREE, *with_piper, "--examples", "10")
    runs = (traced, tail, heard, measured, piper, batched := mimi(kept))
    return [
        "# The founding fixes' figures, beside ours",
        "",
        "Written by `make evidence`. The fixes' figures are their authors'. Ours, and each outcome, come from the",
        "runs at the end. Before the crop's fix is vllm-omni 0.28.0, and after it 0.30.0.",
        "",
        "## Mixed-batch crop (vllm-omni PR 7340)",
        "",
        *table(crop_rows(kept, traced, measured, native, shape_free)),
        "## End-of-code tail (vllm-omni issue 7941)",
        "",
        *table(tail_rows(tail, heard)),
        "## The request alone decides",
        "",
        "In [shape-free arithmetic](../../docs/arithmetic.md), a pass means that no bit differs from the request",
        "decoded alone, eager and unpadded. Twelve short requests beside 50 frames, with the small seeded decoder:",
        "",
        *side_by_side(*shape_free),
        "With Piper's pretrained vocoder: 29 frames beside 50 before the fix, and a sweep after it.",
        "",
        *side_by_side(piper_red, piper),
        "Pretrained Mimi, under batching and padding (`scripts/mimi_batches.py`):",
        "",
        *markdown.results_table(batched),
        "The full-size decoder in BF16, on 29 frames beside 50",
        "(`scripts/across_shapes.py TARGET --device cpu --dtype bfloat16 --cases 1`):",
        "",
        *full_size(kept),
        "## The runs",
        "",
        "The requests beside 50 frames were given to `seamproof replay`. The other runs:",
        "",
        *markdown.fenced([*(f"command      {each.command}" for each in runs), *markdown.provenance(traced)[1:]]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=PUBLISHED)
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder, and use those that it already has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kept = (options.runs or Path(scratch)).resolve()
        for folder in (kept, options.into):
            folder.mkdir(parents=True, exist_ok=True)
        write_atomically(options.into / "founding-figures.md", "\n".join(page(kept)))


if __name__ == "__main__":
    main()
