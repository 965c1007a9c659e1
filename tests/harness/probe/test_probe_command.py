"""The command, against servers that behave and misbehave."""

import itertools
import json
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile
from speech_server import HIGGS, QWEN, Cut, Reply, document, event, serving, speak, speak_as_sglang, speech_delta

from support import SEAMPROOF, kinds

LENGTHS = {QWEN: (7125, 48_000, 1920), HIGGS: (960, 24_000, 2880)}
PROMPTS = ["One.", "二つ目。", "Three."]


def chunks_for(asked, lengths=None):
    random = asked.random
    return [random.integers(-999, 999, size).astype("<i2") for size in lengths or LENGTHS[asked.body["model"]]]


def healthy(asked):
    return speak(asked, chunks_for(asked))


def second_request(respond):
    """A server that answers its second request in this way, and the others well."""
    return lambda asked: respond(asked) if asked.number == 1 else healthy(asked)


def midway(rest):
    """A reply that begins well, and goes on with `rest()` after its first audio."""

    def respond(asked):
        reply = healthy(asked)
        reply.body = itertools.chain(itertools.islice(reply.body, 2), rest())
        return reply

    return respond


def cut():
    raise Cut
    yield


def forever(piece, pause=0.0):
    def rest():
        for _ in range(6000):
            time.sleep(pause)
            yield piece

    return rest


@pytest.fixture
def probe(run, tmp_path):
    (tmp_path / "prompts.txt").write_bytes("\r\n\r\n".join(PROMPTS).encode("utf-8-sig"))

    def probe(server, *options, out="run", concurrency=1, **keywords):
        fixed = ["--prompts", "prompts.txt", "--concurrency", concurrency, "--out", out, "--json"]
        done = run("probe", server.url, *fixed, *options, **keywords)
        if done.out:
            done.takes = json.loads((tmp_path / out / "takes/takes.json").read_bytes())["takes"]
        return done

    return probe


@pytest.mark.parametrize(("model", "mode"), [(QWEN, "chat"), (HIGGS, "speech"), (HIGGS, "raw")])
def test_every_take_is_kept_with_its_bounds_and_times(probe, tmp_path, model, mode):
    def split_and_padded(asked):
        empty = np.zeros(0, "<i2")
        reply = speak(asked, [part for chunk in chunks_for(asked) for part in (empty, chunk)])
        body = b"".join(reply.body)
        reply.body = (time.sleep(0.001) or body[at : at + 4099] for at in range(0, len(body), 4099))
        return reply

    with serving(split_and_padded, model) as server:
        done = probe(server, "--mode", mode, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.status == 0
    assert " httpx\n" in done.err
    assert " torch\n" not in done.err
    assert [result["verdict"] for result in done.results()] == ["pass", "skip" if mode == "raw" else "pass", "skip"]
    assert [asked.prompt for asked in server.asked] == [take["prompt"] for take in done.takes] == PROMPTS
    for asked, take in zip(server.asked, done.takes, strict=True):
        sent = chunks_for(asked)
        pcm = np.concatenate(sent)
        assert np.array_equal(soundfile.read(tmp_path / f"run/takes/{take['name']}.wav", dtype="int16")[0], pcm)
        assert take["tail_rms"] == pytest.approx(np.sqrt(np.mean((pcm[-480:] / 32768) ** 2)))
        arrivals = [chunk["arrived"] for chunk in take["chunks"]]
        assert 0 < arrivals[0] < arrivals[-1]
        if mode == "raw":
            assert take["seam_jump"] is None
        else:
            assert tuple(filter(None, (c["stop"] - c["start"] for c in take["chunks"]))) == LENGTHS[model]
            assert take["seam_jump"] == max(abs(int(a[-1]) - b[0]) for a, b in itertools.pairwise(sent)) / 32768


@pytest.mark.parametrize(
    ("model", "options", "lengths", "rate", "verdicts"),
    [
        (QWEN, (), (18_645, 19_200, 1920), 24_000, ["pass", "pass"]),
        (QWEN, ("--model", QWEN), (19_200, 19_200), 24_000, ["pass", "fail"]),
        (HIGGS, (), (19_200, 68_160, 960), 24_000, ["pass", "pass"]),
        ("other", ("--mode", "raw"), (500, 700), 44_100, ["pass", "skip"]),
    ],
)
def test_sglang_omni_is_asked_and_judged_in_its_own_way(probe, tmp_path, model, options, lengths, rate, verdicts):
    chunks = [np.arange(size).astype("<i2") for size in lengths]
    with serving(lambda asked: speak_as_sglang(asked, chunks, rate), model, owner="sglang-omni") as server:
        done = probe(server, *options)
    assert [result["verdict"] for result in done.results()[:2]] == verdicts
    heard, heard_rate = soundfile.read(tmp_path / "run/takes/c1-000.wav", dtype="int16")
    assert (heard.tolist(), heard_rate) == (np.concatenate(chunks).tolist(), rate)
    assert server.asked[0].body["seed"] == 0
    assert "sampling_params_list" not in server.asked[0].body


def refusing(status, **headers):
    def respond(asked):
        reply = document({"error": {"message": "not today"}}, status)
        reply.headers = headers
        return reply

    return respond


FAILURE = {"error": {"message": "engine died"}}
FINDINGS = {
    "chat error": ("chat", midway(lambda: [event(FAILURE), event("[DONE]")]), "raised", "engine died"),
    "speech error": ("speech", midway(lambda: [event({"type": "speech.audio.error", **FAILURE})]), "raised", "died"),
    "error document": ("raw", lambda asked: document(FAILURE), "raised", "under status 200: engine died"),
    "500": ("speech", refusing(500), "raised", "status 500: not today"),
    "cut": ("speech", midway(cut), "finish", "connection was cut"),
    "raw cut": ("raw", midway(cut), "finish", "connection was cut"),
    "no end": ("chat", midway(list), "finish", "without its closing event"),
    "silence": ("speech", lambda asked: speak(asked, [np.zeros(960, "<i2")]), "lost", "every sample is zero"),
}


@pytest.mark.parametrize(("mode", "respond", "kind", "words"), FINDINGS.values(), ids=FINDINGS)
def test_a_request_that_the_server_fails_is_a_finding_and_the_rest_go_on(probe, mode, respond, kind, words):
    with serving(second_request(respond), QWEN if mode == "chat" else HIGGS) as server:
        done = probe(server, "--mode", mode)
    result = done.result(verdict="fail")
    assert (done.status, result["check"], result["cases"], result["failed"]) == (1, "server/complete", 3, 1)
    assert kinds(result) == {(kind,)}
    assert words in result["findings"][0]["summary"]
    assert {"takes/c1-000.wav", "takes/c1-002.wav"} <= set(done.document["files"])


ERRORS = {
    "400": (refusing(400), "--voice and --extra. The server said: not today"),
    "401": (refusing(401), "set SEAMPROOF_API_KEY"),
    "429": (refusing(429), "lower --concurrency"),
    "503": (refusing(503), "not ready"),
    "a web page": (lambda asked: Reply([b"<html>"], "text/html"), "the answer is text/html"),
    "no headers": (lambda asked: time.sleep(10) or Reply([]), "no audio came for 2 s"),
    "stall": (midway(forever(b"", 0.05)), "no audio came for 2 s"),
    "endless empty deltas": (midway(forever(speech_delta(b""), 0.05)), "no audio came for 2 s"),
    "endless audio": (midway(forever(speech_delta(b"\1" * 48_000))), "not ended after 3 s"),
    "endless trickle": (midway(forever(speech_delta(b"\1\1"), 0.05)), "not ended"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_what_cannot_be_checked_ends_the_run_with_a_remedy_and_keeps_the_takes(probe, case):
    respond, words = ERRORS[case]
    with serving(second_request(respond), HIGGS) as server:
        done = probe(server, "--timeout", 2, "--limit", 3, concurrency="1,2")
    first, later = done.results(check="server/complete")
    assert (first["verdict"], later["verdict"], len(server.asked)) == ("error", "error", 2)
    assert words in first["reason"]
    assert "takes/c1-000.wav" in done.document["files"]
    assert not done.results(verdict="pass")
    # Chunks of one sample are wrong whether or not the stream ends, and a finding outranks an error.
    assert done.status == (1 if case == "endless trickle" else 2)


def test_a_server_that_is_down_is_an_error(probe):
    with serving(healthy, HIGGS) as server:
        server.shutdown()
        server.socket.shutdown(2)
        done = probe(server)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert "check the URL, and that the server is up" in done.err


def test_a_raw_stream_that_only_a_closing_connection_ends_is_no_pass(probe):
    def unframed(asked):
        reply = midway(cut)(asked)
        reply.chunked = False
        return reply

    with serving(unframed, HIGGS) as server:
        done = probe(server, "--mode", "raw")
    assert (done.status, {result["verdict"] for result in done.results()}) == (2, {"skip"})


def test_streams_that_never_overlap_say_nothing_about_batches(probe):
    turn = threading.Lock()

    def one_at_a_time(asked):
        def body():
            with turn:
                yield from healthy(asked).body
                time.sleep(1)

        return Reply(body())

    with serving(one_at_a_time, HIGGS) as server:
        result = probe(server, "--requests", 2, concurrency=2).result(check="server/chunks")
    assert (result["verdict"], result["reason"].partition(",")[0]) == ("skip", "no two streams overlapped")


def test_only_the_url_given_is_contacted_and_no_secret_is_stored(probe, tmp_path):
    key, model = "sk-hunter2", "/srv/weights/higgs-audio-v3"

    def indiscreet(asked):
        if asked.number == 0:
            return speak(asked, chunks_for(asked, LENGTHS[HIGGS]))
        if asked.number == 1:
            return document({"error": f"{asked.headers['Authorization']} at {asked.headers['Host']} in {model}"}, 500)
        return refusing(307, Location=f"{elsewhere.url}/v1/audio/speech")(asked)

    with serving(healthy, HIGGS) as elsewhere, serving(indiscreet, model) as server:
        proxies = dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY"], elsewhere.url)
        done = probe(server, env={"SEAMPROOF_API_KEY": f"{key}\n", "NO_PROXY": "", "no_proxy": "", **proxies})
    assert [asked.headers["Authorization"] for asked in server.asked] == [f"Bearer {key}"] * 3
    assert not elsewhere.asked
    assert "redirects are not followed" in done.result(check="server/complete")["reason"]
    stored = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()) + done.err.encode()
    assert b"(key removed)" in stored
    assert not [secret for secret in (key, "127.0.0.1", "/srv/weights") if secret.encode() in stored]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_readable_and_keeps_its_takes(run, tmp_path, stop):
    waiting = threading.Event()

    def stall():
        waiting.set()
        yield from forever(b": wait\n", 0.05)()

    with serving(second_request(midway(stall)), HIGGS) as server:
        with subprocess.Popen([SEAMPROOF, "probe", server.url, "--out", "run"], cwd=tmp_path) as process:
            assert waiting.wait(60)
            process.send_signal(stop)
        assert (process.returncode, len(server.asked)) == (2, 2)
    done = run("report", "run", "--json")
    assert (done.status, done.results(check="server/complete")[0]["reason"]) == (2, "the run was interrupted")
    assert "takes/c1-000.wav" in done.document["files"]


def losing_a_frame(asked):
    """The lengths still fit, so only the values can tell."""
    pcm = np.delete(np.concatenate(chunks_for(asked)), slice(5000, 5960))
    return speak(asked, np.split(pcm, [960, 24_960]))


def test_a_singleton_that_differs_from_a_second_server_is_a_finding(probe):
    with serving(losing_a_frame, HIGGS) as server, serving(healthy, HIGGS) as second:
        done = probe(server, f"--against={second.url}", env={"SEAMPROOF_API_KEY": "first"})
    result = done.result(verdict="fail")
    (finding,) = result["findings"]
    assert (done.status, result["check"], result["failed"], finding["kinds"]) == (1, "server/singleton", 3, ["lost"])
    assert "at sample 5,000 (208.3 ms): a gap: 960 samples" in finding["summary"]
    assert set(finding["files"]) == {"expected.wav", "actual.wav"}
    assert [asked.headers.get("Authorization") for asked in second.asked] == [None] * 3
    assert "127.0.0.1" not in done.out


def test_a_second_server_that_fails_is_no_pass(probe):
    with serving(healthy, HIGGS) as server, serving(second_request(midway(cut)), HIGGS) as second:
        done = probe(server, "--against", second.url)
    assert done.status == 2
    assert "the second server has no complete take" in done.result(check="server/singleton")["reason"]


def test_an_earlier_run_is_compared_only_where_that_means_something(probe, tmp_path):
    def unseeded(asked):
        asked.body["seed"] = None
        return healthy(asked)

    def other_codes_in_a_batch(asked):
        return unseeded(asked) if asked.number >= len(PROMPTS) else healthy(asked)

    with serving(other_codes_in_a_batch, HIGGS) as server:
        probe(server, concurrency="1,2", out="earlier")
        server.asked.clear()
        same = probe(server, "--against", "earlier", concurrency="1,2")
        assert (same.status, same.result(check="server/singleton")["cases"]) == (0, 3)

        server.respond = unseeded
        drifting = probe(server, "--against", "earlier")
        assert drifting.status == 2
        assert "does not repeat itself" in drifting.result(check="server/singleton")["reason"]

        server.asked.clear()
        assert "--seed" in probe(server, "--against", "earlier", "--seed", 1).err
        assert "another --out" in probe(server, "--against", "earlier", out="earlier").err
        (tmp_path / "earlier/takes/c1-000.wav").write_bytes(b"changed")
        assert "recorded hash" in probe(server, "--against", "earlier").err
        assert not server.asked


@pytest.mark.parametrize("streams", [True, False])
def test_a_server_must_send_its_audio_as_it_makes_it(probe, streams):
    def respond(asked):
        made = (time.sleep(0.1) or chunk for chunk in chunks_for(asked, [960] + [24_000] * 3 * (len(asked.prompt) - 4)))
        return speak(asked, made if streams else list(made))

    with serving(respond, HIGGS) as server:
        done = probe(server)
    found = [finding["summary"].partition(":")[0] for result in done.results() for finding in result["findings"]]
    assert (done.status, found) == ((0, []) if streams else (1, ["the server makes its audio before it sends it"]))
    assert len({take["name"] for take in done.takes}) == len(server.asked) == (3 if streams else 9)
