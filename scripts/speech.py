"""Make fixtures/mimi_speech.txt: Piper reads some sentences, and Mimi encodes them. It needs every extra.

Saved cases and baselines depend on that file, so it is never replaced. This script records how it was made.
"""

import json
import sys

import numpy as np
import onnxruntime
import soxr
import torch
from huggingface_hub import hf_hub_download
from transformers import MimiModel

from seamproof.harness.engines import mimi
from seamproof.harness.weights.choice import PIPER_REPOSITORY
from seamproof.harness.weights.piper import PHONEMES, VOICE

# The first is Piper's own sentence. Then: "The engine decodes the speech in small pieces, and joins them together.
# Where two pieces meet, there is a seam. Nobody should be able to hear it, however long the story goes on."
SENTENCES = (
    PHONEMES,
    "ðɪ ˈɛndʒɪn diːkˈoʊdz ðə spˈiːtʃ ɪn smˈɔːl pˈiːsᵻz, ænd dʒˈɔɪnz ðˌɛm təɡˈɛðɚ.",
    "wˌɛɹ tˈuː pˈiːsᵻz mˈiːt, ðɛɹ ɪz ɐ sˈiːm.",
    "nˈoʊbɑːdi ʃˌʊd biː ˈeɪbəl tə hˈɪɹ ɪt, haʊˈɛvɚ lˈɔŋ ðə stˈoːɹi ɡoʊz ˈɔn.",
)


def speak():
    with open(hf_hub_download(PIPER_REPOSITORY, f"{VOICE}.json"), "rb") as file:
        settings = json.load(file)
    session = onnxruntime.InferenceSession(hf_hub_download(PIPER_REPOSITORY, VOICE))
    for sentence in SENTENCES:
        ids = [1, 0, *(each for phoneme in sentence for each in (*settings["phoneme_id_map"][phoneme], 0)), 2]
        feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], "f4")}
        yield soxr.resample(
            session.run(None, feed)[0].ravel(), settings["audio"]["sample_rate"], mimi.CODEC.sample_rate
        )


def main():
    model = MimiModel.from_pretrained(mimi.REPOSITORY, revision=mimi.REVISION)
    with torch.inference_mode():
        codes = model.encode(torch.from_numpy(np.concatenate(list(speak())))[None, None])[0][0]
    header = f"One frame a line: {mimi.REPOSITORY}'s codes for speech by Piper's voice en_US-ljspeech-medium."
    np.savetxt(sys.stdout, codes.T.numpy(), fmt="%d", header=f"{header}\nMade by scripts/speech.py.")


if __name__ == "__main__":
    main()
