"""The tracer gives no verdict on code that never calls it, or that computes on its samples."""

import pytest

from support import kinds, seamproof

ADAPTER = """
import torch
from seamproof.harness.adapter import Codec, crop_check, streaming_check

CODEC = Codec(codebooks=8, codebook_size=1024, hop_samples=40)


def streaming(change, own=False):
    def start(decode, chunking):
        def push(request, frame, finished):
            if frame is not None:
                yield change(torch.rand(40) if own else decode(frame[None, :, None]).flatten())

        return push

    return start


def cropping(change, own=False):
    def crop(decode, codes, contexts, frames):
        audio = torch.rand(len(codes), 1, 40 * codes.shape[-1]) if own else decode(codes)
        return [change(row[0, 40 * start : 40 * stop]) for row, start, stop in zip(audio, contexts, frames)]

    return crop


CHANGES = {
    "gain": lambda audio: audio * 0.5,
    "pcm": lambda audio: (audio * 32767).short(),
    "quantised": lambda audio: (audio * 32767).round() / 32767,
    "blended": lambda audio: 0.3 * audio + 0.7 * audio.roll(1),
    "moved": lambda audio: torch.cat([audio[1:], audio.new_zeros(min(1, len(audio)))]),
    "clamped": lambda audio: audio.clamp(-1, 1),
}
CHECKS = [streaming_check(f"{name}/stream", streaming(change), CODEC) for name, change in CHANGES.items()]
CHECKS += [crop_check(f"{name}/crop", cropping(change), CODEC) for name, change in CHANGES.items()]
CHECKS += [
    streaming_check("own/stream", streaming(torch.clone, own=True), CODEC),
    crop_check("own/crop", cropping(torch.clone, own=True), CODEC),
    streaming_check("module/stream", lambda decode, chunking: decode.stream(), CODEC),
    crop_check("sometimes/crop", cropping(lambda audio: audio * 0.5 if len(audio) == 40 else audio), CODEC),
]
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracer")
    (folder / "mine.py").write_text(ADAPTER)
    return seamproof("check", "mine.py", "--examples", 0, "--jobs", 1, "--json", cwd=folder)


@pytest.mark.parametrize("name", ["gain", "pcm", "quantised", "blended", "own", "module", "sometimes"])
def test_no_fault_is_invented(done, name):
    results = [result for result in done.results() if result["check"].startswith(f"{name}/")]
    assert {(result["verdict"], "use seam_check" in result["reason"]) for result in results} == {("error", True)}


@pytest.mark.parametrize("subject", ["stream", "crop"])
def test_code_that_only_moves_samples_keeps_its_verdict(done, subject):
    assert done.result(check=f"clamped/{subject}")["verdict"] == "pass"
    assert kinds(done.result(check=f"moved/{subject}"))


def test_the_grid_and_the_proof_invent_none_either(run, tmp_path):
    (tmp_path / "mine.py").write_text(ADAPTER)
    done = run("check", "mine.py", "-c", "gain/crop", "-m", "grid", "-m", "proof", "--jobs", 1)
    assert (done.status, "use seam_check" in done.out) == (2, True)
