import json
import subprocess
import sys

import pytest

from support import TAIL

OFFLINE = "qwen3-omni/offline"
FIXED_CASES = ("-m", "trace", "--examples", 0, "--jobs", 1, "--json")

READ = """
import dataclasses, json, sys
from seamproof.harness.engines.vllm_omni.functions.deploy import read_deploys
from seamproof.harness.loading.source import Source
from seamproof.harness.targets.resolve import resolve

print(json.dumps(list(map(dataclasses.asdict, read_deploys(Source(resolve(sys.argv[1]), native=False), "mine.*")))))
"""
BASE = """
connectors:
  used: {extra: {chunk: 7, left: 3, ramp: [1, 2]}}
  idle: {extra: {chunk: 99}}
stages:
- {stage_id: 0, max_num_seqs: 5, max_model_len: 900, default_sampling_params: {max_tokens: 800}}
- {stage_id: 1, input_connectors: {from_stage_0: used}}
"""
OVERLAY = """
base_config: mine.yaml
async_chunk: false
connectors:
  used: {extra: {chunk: 9, left: null}}
stages:
- {stage_id: 0, max_model_len: 600}
- {stage_id: 1, enforce_eager: true}
"""


def reach(result):
    return {tuple(finding["kinds"]): finding["shipped"] for finding in result["findings"]}


def test_an_overlay_is_read_with_its_base_and_nothing_is_made_up(checkout):
    for name, text in (("mine", BASE), ("mine_too", OVERLAY)):
        (checkout.package / "deploy" / f"{name}.yaml").write_text(text)
    read = subprocess.run([sys.executable, "-c", READ, checkout.root], capture_output=True, text=True, check=True)
    base, overlay = json.loads(read.stdout)
    assert (base["async_chunk"], base["settings"]) == (True, {"chunk": 7, "left": 3, "ramp": [1, 2]})
    assert base["stages"]["0"]["max_steps"] == 800
    assert overlay == {
        "name": "mine_too.yaml",
        "async_chunk": False,
        "settings": {"chunk": 9, "ramp": [1, 2]},
        "stages": {
            "0": {"max_num_seqs": 5, "enforce_eager": False, "max_steps": 600},
            "1": {"max_num_seqs": None, "enforce_eager": True, "max_steps": None},
        },
    }


def test_a_label_follows_the_deploy_files(run, checkout):
    done = run("check", checkout.root, "-c", OFFLINE, "-c", TAIL, *FIXED_CASES)
    assert {each for result in done.results(check=OFFLINE) for each in reach(result).values()} == {False}
    assert reach(done.result(check=TAIL))["invalid-frame", "wrong-context"] is True

    deploys = checkout.package / "deploy"
    (deploys / "qwen3_omni_moe_whole.yaml").write_text("base_config: qwen3_omni_moe.yaml\nasync_chunk: false")
    for file in deploys.glob("higgs_multimodal_qwen3*.yaml"):
        file.write_text(BASE)
    done = run("check", checkout.root, "-c", OFFLINE, "-c", TAIL, *FIXED_CASES)
    assert True in {each for result in done.results(check=OFFLINE) for each in reach(result).values()}
    assert reach(done.result(check=TAIL))["lost",] is None


@pytest.mark.parametrize("text", ["base_config: mine.yaml", "async_chunk: ${oc.env:UNSET_STREAMING}"])
def test_a_deploy_file_that_does_not_load_is_an_error(checkout, text):
    (checkout.package / "deploy" / "mine.yaml").write_text(text)
    read = subprocess.run([sys.executable, "-c", READ, checkout.root], capture_output=True, text=True)
    assert "SeamproofError: deploy/mine.yaml does not load" in read.stderr
