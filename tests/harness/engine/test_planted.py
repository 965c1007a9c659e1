"""Faults planted in copies of real releases, in the real engine. Each copy costs a worker, so it holds several."""

import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from seamproof.harness.running.messages import Task
from seamproof.harness.running.run import Resources, builtin_checks
from seamproof.harness.running.unrun import changed_lines, not_run
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.schedule import Request, Schedule
from seamproof.reports.model import Options
from support import Checkout, play

MODELS = "model_executor/models"
ONE = Schedule((Request((2,)),))
BATCHING = (("deploy", "fish_qwen3_omni_high_concurrency_dual_gpu.yaml"),)
TWO = Schedule((Request((3,)), Request((2,), voice=1)), 2, settings=BATCHING)
READS_A_GPUS_METADATA = """
from vllm.forward_context import get_forward_context as _context
FishSpeechSlowARForConditionalGeneration.forward = lambda *_, **__: [
    each.use_cascade for each in _context().attn_metadata.values()
]
"""


def edit(checkout, file, pattern, new):
    """Gives the place of the first line that was changed."""
    text = (path := checkout.package / file).read_text()
    path.write_text(re.sub(pattern, new, text))
    return f"vllm_omni/{file}", text[: re.search(pattern, text).start()].count("\n") + 1


def processes_of(scratch):
    """The folder is in a worker's variables, and its engines hold one inside it open."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            opened = (str(each.readlink()) for each in (process / "fd").iterdir())
            if bytes(scratch) in (process / "environ").read_bytes() or any(str(scratch) in each for each in opened):
                found.append(process.name)
    return found


def kinds(result):
    assert result.reason is None
    return [finding.kinds for finding in result.findings]


def test_a_key_that_the_runner_renames_shows_only_where_requests_share_a_batch(tmp_path):
    checkout = Checkout(tmp_path / "tree")
    edit(checkout, "worker/gpu_generation_model_runner.py", "seq_token_counts", "tokens_of_each")
    edit(checkout, f"{MODELS}/audex/audex_code2wav.py", '"sr":', '"rate":')
    found = play(
        checkout.root, {"fish-speech/stream": [ONE], "fish-speech/seams": [TWO], "audex/seams": [ONE]}, tmp_path
    )
    assert kinds(found["fish-speech/stream"]) == []
    assert kinds(found["fish-speech/seams"]) == [["raised"]]
    assert "said to be at 24,000 Hz, not 16,000" in found["audex/seams"].findings[0].summary


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """One worker, on a copy of the newest release in which some models have each gone wrong in their own way."""
    scratch = tmp_path_factory.mktemp("planted")
    checkout, release = Checkout(scratch / "tree", "0.32.0rc1"), resolve("vllm-omni==0.32.0rc1")
    stage = f"{MODELS}/qwen3_tts/qwen3_tts_code2wav.py"
    twice = edit(checkout, stage, r'(?<="skip_first_audio", )first_\w+\[i\]', "False")
    unrun = edit(checkout, stage, r'(?<=set_float32_matmul_precision\(")high', "medium")
    checkout.append(
        f"{MODELS}/audex/audex_code2wav.py", "import os\nAudexCode2Wav.forward = lambda *_, **__: os.abort()"
    )
    (checkout.package / "deploy/audio8_tts.yaml").write_text("stages: [unclosed")
    checkout.append(f"{MODELS}/fish_speech/fish_speech_slow_ar.py", READS_A_GPUS_METADATA)
    edit(checkout, f"{MODELS}/nemotron_voicechat/pipeline.py", r"duplex_plugin=\(?[^,]*,", "")
    target = resolve(str(checkout.root))
    checks, changed = {check.id: check for check in builtin_checks(target)}, changed_lines(release, target)
    tasks = {
        model: Task(
            check=checks[f"{model}/seams"], method="values", dtype="float32", goal="replay", cases=to_builtins([ONE])
        )
        for model in ("qwen3-tts", "audex", "audio8-tts", "fish-speech")
    }
    closed = to_builtins([Schedule((Request((5,)),), settings=(("segments", "closed"),))])
    tasks["resumable"] = replace(tasks["qwen3-tts"], check=checks["qwen3-tts/stream"], cases=closed)
    tasks["nemotron"] = Task(check=checks["nemotron-voicechat/seams"], method="values", dtype="float32", goal="build")
    with Resources(scratch=scratch, jobs=1, changed=changed).pool(target, Options(), 1) as pool:
        answers = dict(zip(tasks, pool.run(list(tasks.values())), strict=True))
        started = processes_of(scratch)
        (own,) = (each.name for each in scratch.glob("seamproof-*"))
    assert started
    for _ in range(300):
        if processes_of(scratch):
            time.sleep(0.1)
    left = [*processes_of(scratch), *scratch.glob(own), *Path("/dev/shm").glob(f"*{own}*")]
    return answers, twice, unrun, not_run(release, target, changed, list(answers.values())), left


def test_first_audio_that_is_heard_twice_is_found_at_the_changed_line(compared):
    answers, twice, *_ = compared
    (finding,) = answers["qwen3-tts"].result.findings
    assert (finding.kinds, (finding.where[0].file, finding.where[0].line)) == (["repeated"], twice)


def test_a_changed_line_that_needs_a_gpu_is_named(compared):
    _, _, (file, line), unrun, _ = compared
    assert unrun["qwen3-tts"] == [f"{file}:{line}"]


def test_an_engine_that_dies_and_a_file_that_it_rejects_are_errors_that_leave_nothing_behind(compared):
    answers, *_, left = compared
    assert "the engine's process was killed (Aborted)" in answers["audex"].result.reason
    assert re.fullmatch("the engine rejects audio8_tts.yaml: .*", answers["audio8-tts"].result.reason)
    assert ({answers[model].result.verdict for model in ("audex", "audio8-tts")}, left) == ({"error"}, [])


def test_what_only_the_attention_of_a_gpu_has_is_an_error_and_no_finding(compared):
    result = compared[0]["fish-speech"].result
    assert (result.verdict, result.findings) == ("error", [])
    assert re.search("seamproof does not supply.*use_cascade", result.reason)


def test_a_file_for_sessions_is_not_given_plain_requests_where_none_can_be_opened(compared):
    setup = compared[0]["nemotron"].result.setup
    assert "duplex sessions" in setup["not_checked"]
    assert "streaming" in setup["other_deploys"]
    assert "duplex" not in setup["other_deploys"]


def test_a_resumable_request_that_the_engine_refuses_is_named_and_is_no_finding(compared):
    result = compared[0]["resumable"].result
    assert (result.findings, "resumable requests" in result.setup["not_checked"]) == ([], True)
