"""Regenerate the pages in reports/published/: `make evidence`.

Each page holds the tables of real runs and the commands that made them. None holds upstream's code.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from seamproof.reports import markdown, words
from seamproof.reports.changes import UNCHECKED
from seamproof.reports.files import write_atomically
from seamproof.reports.store import load_run

PUBLISHED = Path(__file__).parent.parent / "reports" / "published"
RED, GREEN = "vllm-omni==0.28.0", "vllm-omni==0.30.0"
SGLANG, MOSHI = "sglang-omni==0.1.9", "moshi==0.2.13"
WHOLE_RELEASES = [f"vllm-omni=={version}" for version in ("0.28.0", "0.30.0", "0.31.0rc1", "0.32.0rc1")]
OLD_RELEASES = [f"vllm-omni==0.{minor}.0" for minor in range(16, 27, 2)]
CROP, TAIL = ("-c", "qwen3-omni/crop"), ("-c", "higgs-audio-v3/tail")
EXACT_CHECKS = [word for each in ("crop", "graph", "tail", "offline") for word in ("-c", f"*/{each}")]
BOTH_DTYPES = ("--dtype", "float32", "--dtype", "bfloat16")


def run_into(folder, *arguments):
    command = [Path(sys.executable).with_name("seamproof"), *arguments, "--out", folder.name]
    subprocess.run(command, cwd=folder.parent, stdout=subprocess.DEVNULL, check=False)
    return load_run(folder)


def require_finished(done):
    if problems := [result.reason for each in done.targets for result in each.results if result.unfinished]:
        raise SystemExit(f"nothing was published, because a check could not run: {problems[0]}")
    return done


def run(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        return require_finished(run_into(Path(folder, "run"), *arguments))


def kept_run(keep, name, *arguments):
    """The runs in `keep/NAME/`, numbered from 1. A later one's results take the place of an earlier one's."""
    if not keep:
        return run(*arguments)
    (folder := keep / name).mkdir(parents=True, exist_ok=True)
    runs = [load_run(each) for each in sorted(folder.glob("[0-9]"))] or [run_into(folder / "1", *arguments)]
    results = {each.key: each for done in runs for each in done.results}
    return require_finished(replace(runs[0], results=list(results.values())))


def section(title, done, *body):
    return [f"## {title}", "", *body, *markdown.fenced(markdown.provenance(done))]


def mixed_batches(done):
    """How the twelve short requests beside 50 frames fared, over every path and dtype of `bitwise`."""
    rows = []
    for each in done.targets:
        bitwise = (result for result in each.results if result.method == "bitwise")
        exact = [passed for result in bitwise for name, passed in result.named.items() if name.endswith("-beside-50")]
        rows.append([each.target.label, len(exact), sum(exact)])
    return markdown.table(["Target", "Comparisons beside 50 frames", "Bitwise exact"], rows)


def named_finding(done):
    finding = min((f for _, f in done.findings() if f.named), key=lambda finding: finding.named.rank)
    return markdown.fenced([f"{done.target.label}: {', '.join(finding.kinds)}", *words.witness_lines(finding.named)])


def founding_faults(options):
    crop = run("compare", RED, GREEN, *CROP, "--profile", "ci", *BOTH_DTYPES, "--examples", "20", "--device", "cpu")
    piper = run(
        "compare", RED, GREEN, *CROP, "-m", "bitwise", "--weights", "piper", "--examples", "200", "--device", "cpu"
    )
    tail = run("compare", RED, GREEN, "reference", *TAIL, "--profile", "ci", "--examples", "10", "--device", "cpu")
    heard = next(result for result in tail.earlier[-1].results if result.measurements)
    return [
        *section(
            "Mixed-batch crop",
            crop,
            *markdown.results_table(crop),
            *mixed_batches(crop),
            *named_finding(crop.earlier[0]),
        ),
        *section("The same crop, with Piper's pretrained vocoder", piper, *markdown.results_table(piper)),
        *section(
            "End-of-code tail",
            tail,
            *markdown.results_table(tail),
            *named_finding(tail.earlier[-1]),
            *markdown.fenced(
                [f"{tail.earlier[-1].target.label}, {words.conditions(heard)}", *map(words.figure, heard.measurements)]
            ),
        ),
    ]


def side_by_side(runs, wanted):
    *earlier, last = (replace(each, results=list(filter(wanted, each.results))) for each in runs)
    return replace(last, earlier=earlier)


def releases(options):
    runs = [kept_run(options.keep, each, "check", each, "--device", "cpu") for each in WHOLE_RELEASES]
    whole = side_by_side(runs, lambda result: result.method == "values")
    functions = side_by_side(runs, lambda result: not result.check.endswith(("/seams", "/stream")))
    (listed,) = (result.setup for result in runs[-1].results if result.check == "unchecked/stream")
    unchecked = [[name, why.removeprefix(UNCHECKED)] for name, why in listed.items() if str(why).startswith(UNCHECKED)]
    return [
        "Each column is `seamproof check RELEASE` in the `quick` profile. `unknown` means that the check was skipped.",
        "[Earlier releases](earlier-releases.md) have a page of their own.",
        "",
        "## The whole engine",
        "",
        *markdown.history_table(whole),
        *markdown.results_table(whole),
        f"## Pipelines of {whole.target.label} that no check runs",
        "",
        *markdown.table(["Pipeline", "Reason"], unchecked),
        *section(
            "The function checks", functions, *markdown.history_table(functions), *markdown.results_table(functions)
        ),
    ]


def earlier_releases(options):
    with tempfile.TemporaryDirectory() as folder:
        done = run_into(Path(folder, "run"), "compare", *OLD_RELEASES, *EXACT_CHECKS, "--device", "cpu")
    second = run("check", SGLANG, "--device", "cpu")
    errors = {
        f"- {e.target.label}: {markdown.escape(r.reason)}" for e in done.targets for r in e.results if r.unfinished
    }
    return [
        "## Where each fault came and went",
        "",
        "`unknown` means that the release lacks the code, or that the check could not run on it. Before 0.22.0,",
        "seamproof can call Qwen3-Omni's decoder, and no other stage.",
        "",
        *markdown.history_table(done),
        *section("The function checks on each release", done, *markdown.results_table(done), *sorted(errors), ""),
        *section(f"Every check on {second.target.label}", second, *markdown.results_table(second)),
    ]


def mimi(options):
    lines = []
    for target, check in ((GREEN, "personaplex/seams"), (SGLANG, "personaplex/seams"), (MOSHI, "mimi/seams")):
        done = run("check", target, "-c", check, "--weights", "pretrained", "--profile", "ci", "--device", "cpu")
        found = (markdown.fenced([", ".join(f.kinds), *words.witness_lines(f)]) for _, f in done.findings())
        lines += section(done.target.label, done, *markdown.results_table(done), *chain.from_iterable(found))
    return lines


def sampled_mutants(options):
    done = kept_run(options.keep, "mutants", "mutate", GREEN, "-c", "*", "--sample", "300")
    columns = ("made", "exit_1", "exit_2")
    rows = {
        result.check: [*(result.counters.get(name, 0) for name in columns), result.failed + len(result.survivors)]
        for result in done.results
        if result.counters["made"]
    }
    red = {result.check for result in done.results if result.counters["open_findings"]}
    producers = {check for check in rows if check.endswith("/seams")}
    groups = {"Producers, in the real engine": producers, "Stages, and Higgs's producer": rows.keys() - producers}
    groups |= {"Green checks": rows.keys() - red, "Red checks": rows.keys() & red, "All": rows.keys()}
    totals = {name: list(map(sum, zip(*map(rows.get, checks), strict=True))) for name, checks in groups.items()}

    def table(title, counts):
        cells = [[name, f"{made:,}", sum(fates), *fates] for name, (made, *fates) in counts.items()]
        return markdown.table([title, "Mutants", "Drawn", "Exit 1", "Exit 2", "Survived"], cells)

    _, found, errors, survived = totals["All"]
    drawn = found + errors + survived
    moving = sum(m.value for result in done.results for m in result.measurements if "change audio" in m.name)
    survivors = [[each.id, f"{each.where}: {each.change}"] for result in done.results for each in result.survivors]
    survivors += [[each.id, each.detail[0]] for _, each in done.findings()]
    return section(
        f"A seeded sample of the producers and decoder stages of {done.target.label}",
        done,
        f"`compare` in the `quick` profile exits 1 on {found} of {drawn} mutants ({found / drawn:.0%}) and 2 on",
        f"{errors} more. {survived} survive. For {moving:g} of those, the audio changes in a case that was wrong",
        "already, and gets no worse. The others change no audio by more than rounding in any case that was run, though",
        "they may for another input. None is excused here. Statements that no check runs are not mutated.",
        "A red check is one that has an open finding; code that several checks run is counted under the first.",
        "A producer's mutants meet its model's `seams` and `stream` on the real engine, as do its stage's survivors.",
        "",
        *table("Checks", totals),
        *table("Check", {f"{check} (red)" if check in red else check: row for check, row in rows.items()}),
        *markdown.table(["Survivor", "Where"], survivors),
    )


def mutants(options):
    lines = []
    for target, check in ((GREEN, CROP), ("reference", TAIL)):
        done = run("mutate", target, *check, "-m", "trace")
        (result,) = done.results
        figures = [[each.name, f"{each.value:g} {each.unit}".strip()] for each in result.measurements]
        survivors = [[each.id, each.where, each.change, each.reason] for each in result.survivors]
        survivors += [[each.id, each.detail[0], "", "NO REASON GIVEN"] for each in result.findings]
        lines += section(
            f"{result.check} on {done.target.label}",
            done,
            *markdown.table(["Mutants", result.cases], figures),
            *markdown.table(["Survivor", "Where", "Change", "Why it changes nothing (model-labelled)"], survivors),
        )
    return [*lines, *sampled_mutants(options)]


def locating(options):
    sample = ("-m", "trace", "--examples", "10", "--sample", "60", "--locate", "--jobs", "1")
    done = run("mutate", GREEN, *EXACT_CHECKS, *sample)
    drawn = sum(result.cases for result in done.results)
    counts = sum((Counter(result.counters) for result in done.results), Counter())

    def row(name, *groups):
        total, *hits = (sum(counts[f"{g}_{n}"] for g in groups) for n in ("located", "first", "among_three", "near"))
        return [name, total, *(f"{each} ({each / max(1, total):.0%})" for each in hits)]

    heads = ["Mutants", "With a finding", "Right line first", "Among the three", "One of the three within 3 lines"]
    rows = [row("A statement changed", "changed"), row("A statement dropped", "dropped")]
    missed = [[r.check, each] for r in done.results for each in r.setup.get("not_located", "").split("; ") if each]
    return section(
        f"A seeded sample of the crop, graph, tail and offline checks of {done.target.label}",
        done,
        f"Of {drawn} mutants drawn from {counts['made']:,}, every one that gives a finding is counted.",
        "The sweep that caught it is run in full, and the places are those of its first finding that is new or worse.",
        "Locating is not told what was changed, and does not see the unchanged code.",
        "",
        "The right line is the first line of the very statement that was changed. A dropped statement has no line",
        "left, so right for it are the statement on each side of the gap, and those that use a variable which it set.",
        "Many of these raise `NameError`, which is easy. The last column goes by distance alone, for both kinds.",
        "",
        "A mutant is one small edit, and [locating](../../docs/locating.md) tries small edits, many of them by the",
        "same operators. So these figures are an upper estimate for the faults that people write.",
        "",
        *markdown.table(heads, [*rows, row("All", "changed", "dropped")]),
        *markdown.table(["Check", "Mutant whose line was not among the three"], missed),
    )


PAGES = {
    "founding-faults": ("Red and green: the two founding faults", founding_faults, "make evidence"),
    "releases": ("vllm-omni from 0.28.0", releases, "make evidence"),
    "earlier-releases": ("Earlier releases, and sglang-omni", earlier_releases, "make evidence"),
    "mimi": ("Three engines, with pretrained Mimi", mimi, "make evidence"),
    "mutants": ("What the gate catches", mutants, "make evidence"),
    "locating": ("How often a finding names the right line", locating, "make evidence"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", choices=PAGES)
    parser.add_argument("--into", type=Path, default=PUBLISHED)
    parser.add_argument("--keep", type=Path, help="a folder for the longest runs; one that is there is not run again")
    options = parser.parse_args()
    options.into.mkdir(parents=True, exist_ok=True)
    for name in options.pages:
        title, build, command = PAGES[name]
        lines = [f"# {title}", "", f"Written by `{command}`.", "", *build(options)]
        write_atomically(options.into / f"{name}.md", "\n".join(lines))


if __name__ == "__main__":
    main()
