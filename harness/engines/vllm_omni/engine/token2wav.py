"""The decoder of Step-Audio2 and MiniCPM-o: a conformer and a transformer with caches, from the step-audio2 package.

The engine's loader reads its weights. The flow's layers are built here, where a checkpoint has a recipe for them, and
the encoders of a recording do not run.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import soundfile
import torch

from ....core.instances import constructed_with
from ....core.sweep import Job
from ....core.truth import Codec
from ....errors import Unsupported
from ....loading.borrowed import borrowed
from .flows import HIFT_CHANNELS, HOP_SAMPLES, MELS, SAMPLE_RATE, Voice, building, heard, recording_of, seeded_flow
from .internals import attribute, named
from .model import Checkpoint

CODEC = Codec(codebooks=1, codebook_size=6561, hop_samples=HOP_SAMPLES)
LOADER = "vllm_omni.model_executor.models.step_audio2.step_audio2_token2wav"
_WIDTH, _HEADS, _HEAD_WIDTH, _DEPTH = 16, 2, 8, 1


def _narrow_buffers(layer: Any, *leading: int) -> None:
    """Their widths are literals in the package. The number of positions stays."""
    positions = layer.att_cache_buffer.shape[-2]
    layer.att_cache_buffer = torch.zeros(*leading, _DEPTH, 2, _HEADS, positions, 2 * _HEAD_WIDTH)
    layer.cnn_cache_buffer = torch.zeros(*leading, _DEPTH, 2, 2 * _WIDTH, 2)


def _build_flow() -> Any:
    """From the release that vllm-omni pins for its own tests. Its encoder asks to be traced, which changes no value."""
    zeros = torch.zeros
    with borrowed("cosyvoice2", "step-audio2", "1.0.0"), patch.object(torch, "compile", lambda **_: lambda same: same):
        flow, dit = (importlib.import_module(f"cosyvoice2.flow.{name}") for name in ("flow", "decoder_dit"))
    encoder = flow.UpsampleConformerEncoderV2(
        _WIDTH, _WIDTH, num_blocks=1, num_up_blocks=1, attention_heads=_HEADS, linear_units=_WIDTH
    )
    # At their real widths the buffers take 2 GB.
    with patch.object(torch, "zeros", lambda *size: zeros(*size, device="meta")):
        estimator = dit.DiT(4 * MELS, MELS, depth=_DEPTH, num_heads=_HEADS, head_dim=_HEAD_WIDTH, hidden_size=_WIDTH)
        solver = flow.CausalConditionalCFM(estimator)
    # Once its cache is full, every chunk starts from the same noise, which must not outweigh the frames.
    solver.rand_noise /= 16
    _narrow_buffers(estimator)
    _narrow_buffers(solver, len(solver.att_cache_buffer))
    return flow.CausalMaskedDiffWithXvec(_WIDTH, vocab_size=CODEC.codebook_size, encoder=encoder, decoder=solver)


def _import_loader() -> None:
    """It imports two packages that no release requires."""
    given: dict[str, dict[str, object]] = {
        "s3tokenizer": {"load_model": lambda file: torch.nn.Identity()},
        "hyperpyyaml": {"load_hyperpyyaml": lambda file: {"flow": _build_flow()}},
    }
    for name, functions in given.items():
        vars(sys.modules.setdefault(name, type(sys)(name))).update(functions)
    importlib.import_module(LOADER)
    for name in given:
        del sys.modules[name]


@contextmanager
def narrow() -> Iterator[None]:
    with building(), constructed_with(named(f"{LOADER}:HiFTGenerator"), base_channels=HIFT_CHANNELS):
        yield


def write_token2wav(folder: Path, default_voice: Path, job: Job, silence: torch.Tensor | None = None) -> Checkpoint:
    """The flow reads its voice with a lookahead: `silence`, which then begins the audio, or else the voice's start."""
    if job.dtype != torch.float32:
        raise Unsupported("this model's stage loads its decoder in float32, whatever the engine's dtype is")
    _import_loader()
    with narrow():
        flow, hift = _build_flow(), named(f"{LOADER}:_build_hift")()

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        lookahead = voice.tokens[:, : flow.pre_lookahead_len] if silence is None else silence
        caches = flow.setup_cache(torch.cat([voice.tokens, lookahead], dim=1), voice.mel, voice.speaker)
        codes = codes if silence is None else torch.cat([silence, codes], dim=1)
        mel, _ = flow.inference_chunk(codes, voice.speaker, caches, last_chunk=True)
        audio: torch.Tensor = hift.inference(mel.float())[0]
        return audio

    seeded = seeded_flow(job, CODEC, flow, hift, whole, lead_frames=0 if silence is None else silence.shape[1])
    for each in (folder, default_voice.parent):
        each.mkdir(parents=True, exist_ok=True)
    (folder / "flow.yaml").touch()
    torch.save(seeded.flow, folder / "flow.pt")
    torch.save(seeded.hift, folder / "hift.pt")
    soundfile.write(default_voice, recording_of(None), SAMPLE_RATE)
    return seeded.checkpoint


def hear_recordings() -> None:
    """For the rest of the process."""

    def prompt(core: object, file: str) -> tuple[torch.Tensor, ...]:
        voice = heard(soundfile.read(file)[0])
        frames, mels = (torch.tensor([each.shape[1]]) for each in (voice.tokens, voice.mel))
        return voice.tokens, frames, voice.speaker, voice.mel, mels

    attribute(core := named(f"{LOADER}:StepAudio2Token2WavCore"), "_prepare_prompt")
    core._prepare_prompt = prompt
    named(f"{LOADER}:onnxruntime").InferenceSession = lambda *arguments, **options: None
