"""The decoder of Qwen3-Omni, Qwen3-TTS and Breeze, and the stage that the last two share."""

import json
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .....oracles.stream_cases import Settings
from ....core.blame import quietly
from ....core.instances import fresh_copy, replaced
from ....core.sweep import Job
from ....core.truth import Codec, Truth
from ....graphs.capture import capturing_on
from ....loading.source import member
from ....weights.building import Recipe, real_decoder
from ....weights.pretrained import Pretrained
from ..seams import Mounted, Site
from ..stages import construct, vllm_config
from .qwen_tokenizer import HOP_SAMPLES, SIZES, WINDOW_FRAMES, NoCheckpoint, run

CODEC = Codec(**SIZES, hop_samples=HOP_SAMPLES)

NARROW = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "decoder_dim": 16,
}
_TOKENIZER = {**NARROW, "latent_dim": 32, "codebook_dim": 16, "head_dim": 16}


@torch.no_grad()
def make_gentle(model: torch.nn.Module) -> None:
    """As seeded, any lost context gives a seam of about 0 dB. With these, less context gives a worse seam."""
    for name, parameter in model.named_parameters():
        if "self_attn_layer_scale" in name:
            parameter.mul_(0.1)
        elif name.endswith(".alpha"):
            # The logarithm of a Snake activation's frequency.
            parameter.sub_(1)
        elif "code_embedding" in name:
            # Qwen3-Omni's transformer takes the mean of these as it is, which attention would drown.
            parameter.mul_(32)


def remembered(settings: Settings, delivered: int) -> tuple[int, int]:
    """A stage that keeps state keeps one attention window of frames, and decodes each chunk behind those."""
    return min(delivered, WINDOW_FRAMES), 0


def _constructed(site: Site, subfolder: str, settings: Mapping[str, Any]) -> Any:
    """The stage builds its own decoder, from a checkpoint that has only a config."""
    with tempfile.TemporaryDirectory() as folder, quietly():
        Path(folder, subfolder).mkdir()
        Path(folder, subfolder, "config.json").write_text(json.dumps({"decoder_config": settings}))
        return construct(site.pipeline.stage, vllm_config(site.job.device, {}, model=folder))


def _loaded(empty: Any, job: Job, settings: Settings, *, graphs: bool) -> Any:
    """A copy of the stage, after its own `load_weights` has read the settings and captured the graphs."""
    stage = fresh_copy(empty)
    decoder = stage.decoder = fresh_copy(empty.decoder)
    loaders = dict.fromkeys(["DefaultModelLoader", "AutoWeightsLoader", "WeightsMapper"], NoCheckpoint)
    with ExitStack() as stack:
        stack.enter_context(replaced(sys.modules[stage.load_weights.__module__], **loaders))
        # The weights are shared, and already have their device, their dtype and what is derived from them.
        stack.enter_context(replaced(decoder, to=lambda *_, **__: decoder, precompute_snake_caches=lambda: None))
        stack.enter_context(quietly())
        device = stack.enter_context(capturing_on(job.device)) if graphs else job.device
        stage.vllm_config = vllm_config(device, settings, enforce_eager=not graphs, dtype=job.dtype, revision=None)
        stage.vllm_config.load_config = None
        stage.load_weights(())
    return stage


def mount_tokenizer(site: Site, pretrained: Pretrained, *, blank_code: int | None = None) -> Mounted:
    job, graphs, stages = site.job, not site.deploy.decoder.enforce_eager, []

    def build(settings: Mapping[str, Any]) -> Any:
        stages.append(_constructed(site, pretrained.subfolder, settings))
        return member(stages[0], "decoder")

    recipe = Recipe(build=build, run=run, small=_TOKENIZER, pretrained=pretrained, adjust=make_gentle, **SIZES)
    decoder, (empty,) = real_decoder(job, recipe), stages

    @cache
    def shipped() -> Any:
        return _loaded(empty, job, site.deploy.settings, graphs=graphs)

    def new_stage(settings: Settings) -> Any:
        # Each chunk size has graphs of its own, up to 146 of them, so other settings are played eagerly.
        return (
            fresh_copy(shipped()) if settings == site.deploy.settings else _loaded(empty, job, settings, graphs=False)
        )

    def whole(codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
        frames = codes if reference is None else torch.cat([reference, codes], dim=1)
        return decoder.decode(frames[None])[..., (frames.shape[1] - codes.shape[1]) * HOP_SAMPLES :]

    truth = Truth(whole, CODEC, None, job, blank_code=blank_code)
    return Mounted(new_stage=new_stage, truth=truth, record=decoder.record, graphs=graphs)
