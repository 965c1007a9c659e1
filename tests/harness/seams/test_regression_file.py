"""A finding in an adapter file comes with a test that its author can keep."""

import runpy
import shutil
import wave

import pytest

ADAPTER = """
import torch

from seamproof.harness.adapter import Latents, seam_check


def stream(model, chunks):
    for chunk in chunks:
        yield model(chunk[None])[0].flip(0)


def decoder():
    return torch.nn.ConvTranspose1d(4, 2, 40, stride=40)


CHECKS = [seam_check("mine/seams", stream, Latents(features=4, hop_samples=40, channels=2), decoder=decoder, **{})]
""".format({"max_frames": 4, "max_requests": 1})


def test_it_fails_now_and_passes_once_the_engine_is_mended(run, tmp_path):
    (adapter := tmp_path / "adapter.py").write_text(ADAPTER)
    done = run("check", adapter, "--examples", 0, "--jobs", 1, "--device", "cpu", "--json", "--out", "run")
    (finding,) = done.result()["findings"]
    folder, name = tmp_path / "run" / finding["folder"], f"test_{finding['id']}.py"
    with wave.open(str(folder / "actual.wav")) as take:
        assert (take.getnchannels(), take.getframerate(), take.getnframes()) == (2, 24_000, 40)
    assert str(tmp_path) not in (folder / name).read_text()
    (tmp_path / "tests").mkdir()
    kept = runpy.run_path(shutil.copy(folder / name, tmp_path / "tests"))[f"test_finding_{finding['id']}"]
    with pytest.raises(pytest.fail.Exception, match="from the first sample: wrong values"):
        kept()
    adapter.write_text(ADAPTER.replace(".flip(0)", ""))
    kept()
