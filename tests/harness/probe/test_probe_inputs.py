"""Prompts, addresses and options."""

import pytest
from speech_server import HIGGS, QWEN, serving

from seamproof.harness.errors import SeamproofError
from seamproof.harness.probe.client import Limits
from seamproof.harness.probe.plan import ProbeOptions, make_plan
from seamproof.harness.probe.prompts import read_prompts
from seamproof.harness.probe.requests import read_extra
from seamproof.harness.probe.server import server_at
from seamproof.oracles.chunking import Chunking
from seamproof.oracles.geometry import Geometry
from seamproof.reports.model import ReportError

PROMPTS = ["# 1, please", "你好，世界。", "مرحبا بالعالم", "Привет,\u00a0мир"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \r\n\t\r\n\r\n"])
def test_a_prompt_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "prompts.txt").write_bytes(line_end.join(["", *PROMPTS]).encode(encoding))
    assert read_prompts(tmp_path / "prompts.txt") == PROMPTS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xef\xbb\xbf\r\n \r\n", "holds 0 prompts"),
        (b"x\n" * 1001, "holds 1,001 prompts"),
        (b"ok\n" + b"x" * 20_001, "line 2, is over"),
        ("café".encode("cp1252"), "not UTF-8"),
        ("hello".encode("utf-16-le"), "control characters"),
    ],
    ids=["blank", "many", "long", "cp1252", "utf-16 without a mark"],
)
def test_a_bad_prompt_file_is_refused(tmp_path, data, cause):
    (tmp_path / "prompts.txt").write_bytes(data)
    with pytest.raises((SeamproofError, ReportError), match=cause):
        read_prompts(tmp_path / "prompts.txt")


@pytest.mark.parametrize(("text", "cause"), [("[1]", "one JSON object"), ('{"stream": false}', "sets 'stream'")])
def test_bad_extra_fields_are_refused(tmp_path, text, cause):
    (tmp_path / "extra.json").write_text(text)
    with pytest.raises(SeamproofError, match=cause):
        read_extra(tmp_path / "extra.json")


@pytest.fixture
def server():
    with serving(None, QWEN) as server:
        yield server


def plan_for(server, path="", **wishes):
    return make_plan(ProbeOptions(url=server.url + path, limits=Limits(stall_seconds=30, take_seconds=30), **wishes))


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_the_url_may_end_at_the_port_the_api_or_the_endpoint(server, path):
    plan = plan_for(server, path)
    assert plan.server.endpoint(plan.asking.mode) == f"{server.url}/v1/chat/completions"


@pytest.mark.parametrize("form", ["{}", "ftp://{}", "http://", "http://me:hunter2@{}", "http://{}/?key=hunter2"])
def test_a_bad_url_is_refused_without_being_quoted(server, form):
    with pytest.raises(SeamproofError, match="URL") as raised:
        server_at(form.format(server.url.removeprefix("http://")))
    assert "hunter2" not in str(raised.value)


def test_a_key_that_cannot_be_sent_is_refused_without_being_quoted(server, monkeypatch):
    monkeypatch.setenv("SEAMPROOF_API_KEY", "hunter2\nmore")
    with pytest.raises(SeamproofError, match="SEAMPROOF_API_KEY") as raised:
        server_at(server.url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("wishes", "cause"),
    [
        *(({"concurrency": text}, "not a list of numbers") for text in ("0", "1,,4", "1;4", "257", "")),
        ({"requests": 3}, "cannot fill"),
        ({"concurrency": "4", "against": "run"}, "add 1 to --concurrency"),
        ({"engine": "sglang-omni", "voice": "ada"}, "takes no voice"),
        ({"family": "qwen"}, "is not one of"),
        ({"model": "other", "frames": {"chunk_frames": 9}}, "pass --family or --hop"),
        ({"model": "other", "bare": True}, "pass --rate"),
        ({"path": "/v1/audio/speech", "mode": "chat"}, "another endpoint"),
        ({"path": "/elsewhere"}, "status 404"),
    ],
)
def test_bad_options_are_refused_before_any_audio_is_asked_for(server, wishes, cause):
    with pytest.raises(SeamproofError, match=cause):
        plan_for(server, **wishes)
    assert not server.asked


def test_a_server_that_lists_no_models_needs_one_named(server):
    assert plan_for(server, path="/elsewhere", model=QWEN).asking.engine == "vllm-omni"


def test_one_of_several_models_must_be_chosen():
    with serving(None, QWEN, HIGGS) as server, pytest.raises(SeamproofError, match=r"--model.*higgs"):
        plan_for(server)


def test_options_change_the_chunking_of_a_family_or_describe_a_new_one(server):
    known = plan_for(server, frames={"initial_frames": 0})
    assert known.chunking == Chunking(Geometry(1920, 555), chunk_frames=25)
    assert plan_for(server, model="other").chunking is None
    assert plan_for(server, model="other", geometry={"hop_samples": 480}).chunking == Chunking(Geometry(480))


def test_each_seed_goes_where_it_takes_effect(server):
    chat = plan_for(server, seed=7).asking.body("hi")
    assert [stage["seed"] for stage in chat["sampling_params_list"]] == [7, 7, 7]
    speech = plan_for(server, model=HIGGS, seed=7, voice="ada").asking.body("hi")
    assert speech == {
        "model": HIGGS,
        "input": "hi",
        "stream": True,
        "response_format": "wav",
        "seed": 7,
        "voice": "ada",
    }
