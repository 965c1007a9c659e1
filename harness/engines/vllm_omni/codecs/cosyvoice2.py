"""The decoder of Step-Audio2 and MiniCPM-o: a conformer and a transformer with caches, from the step-audio2 package."""

import importlib
from typing import Any
from unittest.mock import patch

import torch

from ....core.instances import constructed_with
from ....core.truth import Codec
from ....errors import Unsupported
from ....loading.borrowed import borrowed
from ....loading.definitions import definition, home
from ....loading.source import Source, member
from ....loading.traits import only_with, parts
from ..pipelines import routes
from .flow import HIFT_CHANNELS, HOP_SAMPLES, MELS, Voice

CODEC = Codec(codebooks=1, codebook_size=6561, hop_samples=HOP_SAMPLES)
_WHEEL = "step-audio2", "1.0.0"
_TOKEN2WAV = "model_executor.models.step_audio2.step_audio2_token2wav"
_WIDTH, _HEADS, _HEAD_WIDTH, _DEPTH = 16, 2, 8, 1


def _narrow_buffers(layer: Any, *leading: int) -> None:
    """Their widths are literals in the package. The number of positions stays."""
    positions = layer.att_cache_buffer.shape[-2]
    layer.att_cache_buffer = torch.zeros(*leading, _DEPTH, 2, _HEADS, positions, 2 * _HEAD_WIDTH)
    layer.cnn_cache_buffer = torch.zeros(*leading, _DEPTH, 2, 2 * _WIDTH, 2)


def build_flow(dtype: torch.dtype) -> Any:
    """The release that vllm-omni pins for its own tests. Its encoder asks to be traced, which changes no value."""
    if dtype != torch.float32:
        raise Unsupported("this model's stage loads its decoder in float32, whatever the engine's dtype is")
    zeros = torch.zeros
    torch.manual_seed(0)
    with borrowed("cosyvoice2", *_WHEEL), patch.object(torch, "compile", lambda **_: lambda same: same):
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


def core_class(source: Source, stage: Any) -> Any:
    """The class that loads the decoder and streams with it. It lies beside Step-Audio2's stage."""
    architecture = routes(source)["step_audio_2"].architecture if "step_audio_2" in routes(source) else ""
    module = source.registry[architecture][0] if architecture in source.registry else _TOKEN2WAV
    return definition(source, module, "StepAudio2Token2WavCore", "flow", "hift", "n_timesteps", user=stage)


def build_hift(source: Source, stage: Any) -> Any:
    """As the module of the decoder's loader builds it, from the target's own class or from the package's."""
    module = home(core_class(source, stage))
    if not (own := only_with(["base_channels", "f0_predictor"], parts(module))):
        member(module, "HiFTGenerator")
        with borrowed("flashcosyvoice", *_WHEEL):
            vocoders = importlib.import_module("flashcosyvoice.modules.hifigan")
        hift = vocoders.HiFTGenerator(base_channels=HIFT_CHANNELS)
        hift.inference = hift.forward
        return hift
    cls: Any = own[1]
    makers = [each for _, each in parts(module) if getattr(each, "__annotations__", {}).get("return") in own]
    with constructed_with(cls, base_channels=HIFT_CHANNELS):
        return (makers[0] if len(makers) == 1 else member(module, "_build_hift"))()  # type: ignore[operator]


def prompt_of(voice: Voice) -> tuple[torch.Tensor, ...]:
    """What the loader makes of a recording."""
    frames, mels = (torch.tensor([each.shape[1]], device=each.device) for each in (voice.tokens, voice.mel))
    return voice.tokens, frames, voice.speaker, voice.mel, mels


def decode(flow: Any, hift: Any, codes: torch.Tensor, voice: Voice, *, lookahead: torch.Tensor) -> torch.Tensor:
    """The flow model is made to read its voice first, with `lookahead` after it. Then come all the frames at once."""
    caches = flow.setup_cache(torch.cat([voice.tokens, lookahead], dim=1), voice.mel, voice.speaker)
    mel, _ = flow.inference_chunk(codes, voice.speaker, caches, last_chunk=True)
    audio: torch.Tensor = hift.inference(mel.float())[0]
    return audio
