import ast
import runpy
import shutil
from types import SimpleNamespace

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from seamproof.harness.editing.operators import mutations
from seamproof.harness.errors import SeamproofError
from seamproof.harness.mutation.regions import chosen_regions
from seamproof.harness.registry import CHECKS
from seamproof.harness.running.messages import Mutant, Task
from seamproof.harness.running.planting import watching
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Request, Schedule
from seamproof.reports.model import Options
from support import HIGGS, ROOT, TAIL, answers, verdicts_of_variants

FUNCTION = '''
def crop(audio, start):
    """Words."""
    logger.info("%d", 1)
    if start < 0:
        start = 9
    return audio[max(0, start) :].clone()
'''


def test_operators_change_what_ran_and_leave_words_alone():
    made = list(mutations(ast.parse(FUNCTION).body[0], {3, 4, 5, 7}))
    changed = {mutation.diff[-1] for mutation in made}
    assert {"+ if start <= 0:", "+ return audio[start:].clone()", "+ return audio[max(0, start):]", "+ pass"} <= changed
    assert not [line for line in changed if "logger" in line or "start = " in line]
    assert len({mutation.id for mutation in made}) == len(made)


def test_an_id_lapses_when_its_function_changes():
    before, after = (
        {m.id for m in mutations(ast.parse(code).body[0], {7})} for code in (FUNCTION, FUNCTION.replace("9", "8"))
    )
    assert before
    assert not before & after


def test_only_what_runs_under_an_entry_point_is_mutated_though_it_has_a_generator(tmp_path):
    (file := tmp_path / "stage.py").write_text("def forward():\n    sum(n for n in range(5))\ndef build():\n    pass\n")
    stage = runpy.run_path(str(file))
    with watching(SimpleNamespace(file=lambda name: file, place=str), {"stage": ["forward"]}) as lines:
        stage["forward"]()
        stage["build"]()
    assert lines == {"stage": {2}}


def test_a_survivor_fails_until_it_has_a_reason(checkout, run, tmp_path):
    # Only this file's own few lines are mutated; the reference does the rest of the work.
    checkout.append(
        HIGGS,
        """
        from seamproof.fixtures.reference import higgs_producer as right
        talker2code2wav_async_chunk = right.talker2code2wav_async_chunk

        def talker2code2wav(outputs, prompt):
            return right.talker2code2wav(outputs[0:].copy(), prompt)
        """,
    )
    before = (checkout.package / HIGGS).read_bytes()
    command = ("mutate", checkout.root, "-c", TAIL, "-m", "trace", "--examples", 20, "--jobs", 1, "--json")
    first = run(*command)
    survivors = first.result()["findings"]
    assert first.status == 1
    assert [each["detail"][0].rpartition(": ")[2] for each in survivors] == ["copy dropped", "lower bound dropped"]
    assert first.result()["cases"] == 5
    (tmp_path / "reasons.toml").write_text("".join(f'{each["id"]} = "the same list"\n' for each in survivors))
    second = run(*command, "--reasons", "reasons.toml")
    assert (second.status, len(second.result()["survivors"])) == (0, 2)
    assert (checkout.package / HIGGS).read_bytes() == before


def test_a_red_check_catches_what_makes_it_worse_and_not_what_leaves_it_alone(checkout, run):
    # Every line of this wrapper is mutated. The producer under it lies outside the region, so none of it is.
    shutil.copy(checkout.package / HIGGS, checkout.package / "higgs_as_released.py")
    (checkout.package / HIGGS).write_text(
        "from vllm_omni.higgs_as_released import talker2code2wav_async_chunk, talker2code2wav as _released\n"
        "def talker2code2wav(outputs, prompt):\n"
        "    prompts = _released(outputs, prompt)\n"
        "    unused = prompts\n"
        "    return prompts\n"
    )
    done = run("mutate", checkout.root, "-c", TAIL, "-m", "trace", "--examples", 0, "--jobs", 1, "--json")
    assert [each["detail"][1] for each in done.result()["findings"]] == ["- unused = prompts"]
    assert done.result()["counters"] == {"made": 3, "open_findings": 3, "exit_1": 2, "exit_2": 0}


def test_a_model_is_mutated_under_its_function_checks_and_then_in_the_whole_engine():
    assert [region.checks for region in chosen_regions(CHECKS, Options(checks=("fish-speech",)))] == [
        ("fish-speech/crop",),
        ("fish-speech/seams", "fish-speech/stream"),
    ]


def test_a_check_with_no_code_to_mutate_is_refused():
    with pytest.raises(SeamproofError, match="runs none of the code"):
        chosen_regions(CHECKS, Options(checks=("unchecked/stream",)))


def test_a_seed_decides_the_sample_of_a_stage(run):
    options = ("-c", "audio8-tts/crop", "-m", "trace", "--examples", 0, "--sample", 3, "--jobs", 1, "--json")
    first, again = (run("mutate", "vllm-omni==0.30.0", *options).result() for _ in range(2))
    assert first == again
    assert first["cases"] == 3 < first["counters"]["made"]


def test_a_named_check_that_draws_no_mutant_is_no_error(run):
    checks = ("-c", "audio8-tts/crop", "-c", "higgs-audio-v3/crop")
    done = run("mutate", "vllm-omni==0.30.0", *checks, "-m", "trace", "--examples", 0, "--sample", 1, "--json")
    assert [each["verdict"] for each in done.results() if not each["cases"]] == ["skip"]


def test_a_mutant_cannot_write(tmp_path):
    (kept := tmp_path / "kept").write_text("as it was")
    (scratch := tmp_path / "scratch").mkdir()
    code = f"def talker2code2wav(*given, **named):\n    import torch\n    torch.save(1, {str(kept)!r})"
    module = HIGGS.removesuffix(".py").replace("/", ".")
    results = verdicts_of_variants("reference", TAIL, "trace", module, "talker2code2wav", {"saves": code}, scratch)
    assert (results["saves"].findings[0].kinds, kept.read_text()) == (["raised"], "as it was")


def test_a_mutant_runs_in_the_whole_engine_where_it_cannot_write_and_goes_with_its_engine(tmp_path):
    (kept := tmp_path / "kept").write_text("as it was")
    (scratch := tmp_path / "scratch").mkdir()
    name, (check,) = "generator2tokenizer_async_chunk", (each for each in CHECKS if each.id == "voxtral-tts/stream")
    code = f"def {name}(*given, **named):\n    open({str(kept)!r}, 'w')"
    mutant = Mutant("writes", "model_executor.stage_input_processors.voxtral_tts", name, code)
    case = to_builtins(Schedule((Request((2,)),)))
    task = Task(check=check, method="values", dtype="float32", goal="replay", cases=[case], first_failure=True)
    found = answers(resolve("vllm-omni==0.30.0"), Options(), [replace(task, mutant=mutant), task], scratch)
    if "allow user namespaces" in (found[0].result.reason or ""):
        pytest.skip("needs user namespaces")
    assert ([each.result.verdict for each in found], kept.read_text()) == (["fail", "pass"], "as it was")


def test_an_adapter_file_is_refused(run):
    done = run("mutate", ROOT / "tests" / "reports" / "format-1" / "sessions" / "engine.py")
    assert (done.status, done.err.count("\n"), "seamproof compare" in done.err) == (2, 1, True)
