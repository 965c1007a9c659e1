"""The probe against real releases' producers, packers and crops, behind a server that batches."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml
from speech_server import HIGGS, QWEN

from seamproof.harness.probe.families import FAMILIES, chunking_for
from seamproof.harness.targets.resolve import resolve
from support import ROOT, kinds, seamproof


def verdicts(done):
    return {(result["check"].split("/")[1], result["path"][-1]): result["verdict"] for result in done.results()}


def takes_of(folder):
    return {take["name"]: take for take in json.loads((folder / "takes/takes.json").read_text())["takes"]}


def test_the_probe_tells_the_faulty_release_from_the_fixed_one(tmp_path):
    with ExitStack() as stack:
        command = [sys.executable, ROOT / "tests/release_server.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        old, new = (
            stack.enter_context(subprocess.Popen([*command, f"vllm-omni=={version}"], **pipes))
            for version in ("0.28.0", "0.30.0")
        )
        stack.callback(old.kill)
        stack.callback(new.kill)
        old_url, new_url = old.stdout.readline().strip(), new.stdout.readline().strip()

        def probe(url, model, *options):
            return seamproof("probe", url, "--model", model, "--json", *options, cwd=tmp_path)

        red = probe(old_url, QWEN, "--requests", 32, "--out", "red")
        green = probe(new_url, QWEN, "--requests", 32, "--against", "red", "--out", "green")
        speech = probe(new_url, HIGGS, "--against", old_url, "--out", "speech")
        raw = probe(new_url, HIGGS, "--mode", "raw", "--format", "pcm", "--against", "speech")
        batches, _ = new.communicate("")

    healthy = {(check, level): "pass" for check in ("complete", "chunks") for level in "14"}
    assert (red.status, verdicts(red)) == (1, {**healthy, ("chunks", "4"): "fail", ("singleton", "1"): "skip"})
    chunks = red.result(verdict="fail")
    assert kinds(chunks) == {("padding",)}
    assert "chunk 0 has 7,680 samples where 7,125 is right for 4 frames" in chunks["findings"][0]["summary"]
    assert chunks["failed"] == sum(take["chunks"][0]["stop"] == 7680 for take in takes_of(tmp_path / "red").values())

    # The pass means something only if the fixed release was given the batches that the faulty one gets wrong.
    assert "batched a first chunk beside a wider window" in batches
    assert (green.status, verdicts(green)) == (0, {**healthy, ("singleton", "1"): "pass"})
    singles = [{n: h for n, h in done.document["files"].items() if "/c1-" in n} for done in (red, green)]
    assert singles[0] == singles[1]
    assert len(set(singles[0].values())) == green.result(check="server/singleton")["cases"] == 8

    assert (speech.status, verdicts(speech)) == (0, verdicts(green))
    assert (raw.status, verdicts(raw)) == (0, {**verdicts(green), ("chunks", "1"): "skip", ("chunks", "4"): "skip"})


@pytest.mark.parametrize("version", ["0.28.0", "0.30.0"])
@pytest.mark.parametrize(
    ("name", "file"), [("qwen3-omni", "qwen3_omni_moe.yaml"), ("higgs-audio-v3", "higgs_multimodal_qwen3.yaml")]
)
def test_the_defaults_are_the_shipped_settings(version, name, file):
    family = FAMILIES[name]
    with open(f"{resolve(f'vllm-omni=={version}').location}/deploy/{file}") as deploy:
        shipped = yaml.safe_load(deploy)
    (extra,) = (connector["extra"] for connector in shipped["connectors"].values())
    chunking = chunking_for(family, "vllm-omni", {}, {})
    assert (chunking.chunk_frames, chunking.initial_frames, chunking.holdback_frames) == (
        extra["codec_chunk_frames"],
        extra["initial_codec_chunk_frames"],
        extra.get("codec_right_holdback_frames", 0),
    )
    for ours, stage in zip(family.stages, shipped["stages"] if family.stages else [], strict=True):
        assert {**stage["default_sampling_params"], "seed": 0}.items() <= {**ours, "seed": 0}.items()
