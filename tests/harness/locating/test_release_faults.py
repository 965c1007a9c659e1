"""The places that are named for faults in releases. A release never changes, so each fault is given by its line."""

import ast
from pathlib import Path

import pytest
from msgspec import to_builtins

from seamproof.harness.editing.operators import functions, mutations
from seamproof.harness.running.messages import Mutant, Task
from seamproof.harness.running.run import Resources, builtin_checks
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.crop_cases import Call, CropCase, Graphs, Request
from seamproof.oracles.geometry import Geometry
from seamproof.oracles.tail_cases import Mark, TailCase, Utterance
from seamproof.reports.model import Options
from support import CODE2WAV, CROP, HIGGS, TAIL, WRAPPER

FISH = "model_executor/models/fish_speech/fish_speech_dac_decoder.py"
QWEN = Geometry(1920, 555)
TWO_WINDOWS = (Call((Request(301),)),)


def worker(spec, scratch):
    target = resolve(spec)
    checks = {check.id: check for check in builtin_checks(target)}
    with Resources(scratch=scratch, jobs=1).pool(target, Options(device="cpu"), 1) as pool:

        def places(check, case, method="trace", **fields):
            task = Task(check=checks[check], method=method, goal="replay", cases=to_builtins([case]), **fields)
            finding, *_ = pool.run([task])[0].result.findings
            return [(place.file.removeprefix("vllm_omni/"), place.line) for place in finding.where]

        yield places


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    yield from worker("vllm-omni==0.30.0", tmp_path_factory.mktemp("scratch"))


@pytest.mark.parametrize(
    ("check", "path", "case", "file", "line"),
    [
        ("fish-speech/crop", None, CropCase(Geometry(2048, 0), (Call((Request(22, 15),)),)), FISH, 460),
        (TAIL, None, TailCase("prompt", (Utterance(5, (Mark(3, (0,), 1025), Mark(4, (0, 1), 1025))),)), HIGGS, 151),
        (TAIL, None, TailCase("prompt", (Utterance(2),)), HIGGS, 161),
        ("qwen3-omni/offline", "eager", CropCase(QWEN, TWO_WINDOWS), CODE2WAV, 262),
        ("qwen3-omni/offline", "graph", CropCase(QWEN, TWO_WINDOWS, Graphs((2, 8))), WRAPPER, 514),
    ],
    ids=["fish-cut", "higgs-substitution", "higgs-last-frame", "offline-eager", "offline-graph"],
)
def test_the_first_place_is_within_three_lines_of_an_open_fault(places, check, path, case, file, line):
    first_file, first_line = places(check, case, path=path)[0]
    assert (first_file, first_line) == (file, pytest.approx(line, abs=3))


def test_a_planted_fault_is_named_far_from_the_slice_that_it_spoils(places):
    module, function = "model_executor.models.audio8_tts.audio8_tts_codec_decoder", "_split_request_ids"
    file = f"{module.replace('.', '/')}.py"
    tree = ast.parse(Path(resolve("vllm-omni==0.30.0").location, file).read_bytes())
    name, node = next(pair for pair in functions(tree).items() if pair[0].endswith(function))
    planted = next(each for each in mutations(node, [131]) if (each.line, each.change) == (131, "0 to 1"))
    case = to_builtins(CropCase(Geometry(2048, 0), (Call((Request(1), Request(1))),))) | {"variant": "id-codes"}
    assert places("audio8-tts/crop", case, mutant=Mutant("planted", module, name, planted.code))[0] == (file, 131)


def test_the_mixed_batch_crop_is_named_by_the_grid_and_the_proof(tmp_path):
    case = CropCase(QWEN, (Call((Request(29, 4), Request(50))),))
    for places in worker("vllm-omni==0.28.0", tmp_path):
        for method in ("grid", "proof"):
            assert (CODE2WAV, 331) in places(CROP, case, method)
