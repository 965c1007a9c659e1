import json

import numpy as np
import pytest
from speech_server import serving, speak

from seamproof.harness.errors import SeamproofError
from seamproof.harness.probe.takes import Take
from seamproof.harness.probe.transcripts import Whisper, score
from seamproof.harness.weights.choice import PIPER_REPOSITORY, WeightsChoice
from seamproof.harness.weights.piper import read_voice, voice_files

SPOKEN = "Every sample arrives once and in order. A short request waits beside a long one."


@pytest.mark.parametrize(
    ("said", "heard", "matches", "rate"),
    [
        ("Good morning, Ada!", " good morning ada", True, 0),
        ("one two three four", "one to three", False, 0.5),
        ("one two", "", False, 1),
        ("你好，世界。", "你好世间", False, 0.25),
        ("…", "hello", None, None),
    ],
)
def test_a_transcript_is_scored_once_normalised(said, heard, matches, rate):
    take = Take(name="take", concurrency=1, prompt=said, request="")
    score(take, said, heard)
    assert (take.transcript_matches, take.word_error_rate) == (matches, rate)


def test_a_folder_without_whisper_is_refused(tmp_path):
    with pytest.raises(SeamproofError, match="Whisper"):
        Whisper(str(tmp_path))


def test_whisper_hears_real_speech_and_decides_nothing(run, tmp_path):
    model, settings, _ = voice_files(WeightsChoice("repository", PIPER_REPOSITORY), print)
    *_, audio, rate = read_voice(model, settings)
    pcm = (audio.reshape(-1) * 32767).astype(np.int16)
    (tmp_path / "prompts.txt").write_text(f"{SPOKEN}\nNothing like it.\n")
    with serving(lambda asked: speak(asked, [pcm], rate), "piper") as server:
        options = ["--prompts", "prompts.txt", "--concurrency", 1, "--out", "run", "--json"]
        done = run("probe", server.url, "--transcribe", "openai/whisper-tiny", *options, env={"OMP_NUM_THREADS": "1"})
    right, wrong = json.loads((tmp_path / "run/takes/takes.json").read_text())["takes"]
    assert "short request" in right["transcript"]
    assert right["word_error_rate"] < 0.5 < 1 < wrong["word_error_rate"]
    figures = {each["name"]: each["value"] for each in done.result(check="server/complete")["measurements"]}
    assert (done.status, figures["word error rate (c1-001)"]) == (0, wrong["word_error_rate"])
