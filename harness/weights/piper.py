"""Pretrained weights and real speech that are small enough for any CI: the Piper vocoder."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...fixtures.codes import UTTERANCE_FRAMES, utterance
from ...fixtures.piper_vocoder import CausalVocoder, Vocoder
from ...reports.model import Scalar
from ..errors import SeamproofError, describe
from .choice import PIPER_REPOSITORY, WeightsChoice
from .decoder import Decoder, cast_parameters, require_layout, state_hash
from .hub import Repository

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# "Every sample arrives once and in order. A short request waits beside a long one.", as the voice reads phonemes.
PHONEMES = "ˈɛvɹi sˈæmpəl ɚɹˈaɪvz wˈʌns ænd ɪn ˈɔːɹdɚ. ɐ ʃˈɔːɹt ɹᵻkwˈɛst wˈeɪts bᵻsˈaɪd ɐ lˈɔŋ wˌʌn."
_LATENTS = "/Mul_7_output_0"


def is_piper(choice: WeightsChoice) -> bool:
    if choice.kind == "folder":
        return (Path(choice.location) / Path(VOICE).name).is_file()
    return choice.location == PIPER_REPOSITORY


def voice_files(choice: WeightsChoice, note: Callable[[str], None]) -> tuple[Path, Path, dict[str, Scalar]]:
    """The ONNX file, its settings, and where they came from."""
    names = (VOICE, f"{VOICE}.json")
    if choice.kind == "folder":
        model, settings = (Path(choice.location, Path(name).name) for name in names)
        return model, settings, {"weights": "folder", "weights_source": model.parent.name}
    hub = Repository(PIPER_REPOSITORY, choice.revision or "main", note)
    model, settings = map(hub.fetch, names)
    return model, settings, hub.record()


@cache
def read_voice(model_file: Path, settings_file: Path) -> tuple[dict[str, torch.Tensor], torch.Tensor, Any, int]:
    """The vocoder's weights, the latents of the sentence, the voice's own audio for them, and its sample rate."""
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise SeamproofError("Piper weights need the piper extra; install seamproof with [piper]") from None
    try:
        settings = json.loads(settings_file.read_bytes())
        model = onnx.load(model_file, load_external_data=False)
        weights = {
            tensor.name.removeprefix("dec."): torch.tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in model.graph.initializer
            if tensor.name.startswith("dec.")
        }
        model.graph.output.append(onnx.ValueInfoProto(name=_LATENTS))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        ids = [1, 0, *(each for phoneme in PHONEMES for each in (*settings["phoneme_id_map"][phoneme], 0)), 2]
        # With both noise scales at zero, the voice says the same thing every time.
        feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], "f4")}
        audio, latents = session.run(None, feed)
        return weights, torch.tensor(latents[0].T), audio, int(settings["audio"]["sample_rate"])
    except Exception as error:
        raise SeamproofError(f"{model_file.name} is not the Piper voice: {describe(error)}; fetch it again") from None


def piper_decoder(
    choice: WeightsChoice, codebooks: int, dtype: torch.dtype, device: torch.device, note: Callable[[str], None]
) -> Decoder:
    model_file, settings_file, record = voice_files(choice, note)
    weights, latents, _, sample_rate = read_voice(model_file, settings_file)
    vocoder = Vocoder()
    require_layout(weights, vocoder.state_dict())
    vocoder.load_state_dict(weights)
    model = CausalVocoder(vocoder, latents).to(device)
    cast_parameters(model, dtype)

    @cache
    def codes(voice: int) -> torch.Tensor:
        """Each voice reads the sentence from another place."""
        spoken = utterance(voice, codebooks, len(latents)).clone()
        spoken[0] = (20 + 37 * voice + torch.arange(UTTERANCE_FRAMES)) % len(latents)
        return spoken

    record |= {"decoder": "Piper vocoder", "weights_sha256": state_hash(weights)}
    return Decoder(decode=model, codes=codes, sample_rate=sample_rate, device=device, record=record)
