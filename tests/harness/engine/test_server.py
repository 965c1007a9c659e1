from contextlib import closing

from engine_server import MODEL, Server

from seamproof.harness.targets.resolve import resolve


def test_probe_passes_the_engines_own_server(run, tmp_path):
    with closing(Server(resolve("vllm-omni==0.32.0rc1"), tmp_path)) as server:
        server.wait()
        (tmp_path / "prompts.txt").write_text("Yes.\nThis one is long enough to come in a few chunks of audio.\n")
        common = "probe", server.url, "--model", MODEL, "--voice", "speaker", "--prompts", "prompts.txt", "--json"
        speech = run(*common, "--mode", "speech", "--requests", 4, "--out", "speech")
        raw = run(*common, "--mode", "raw", "--concurrency", 1, "--against", "speech")
    assert (speech.status, raw.status) == (0, 0), speech.err + raw.err
    assert [each["verdict"] for each in speech.results(check="server/complete")] == ["pass", "pass"]
    assert raw.result(check="server/singleton")["verdict"] == "pass"
