"""The codec of both Fish Audio models: a causal DAC, in overlapping windows that are joined by a linear crossfade."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch
import yaml
from torch.nn.functional import pad

from ....fixtures.small import narrowed
from ...core.building import seeded_decoder
from ...core.truth import Truth
from ...errors import SeamproofError
from ...loading.source import Source, member
from ..vllm_omni.codecs.dac import CODEC, SIZES, decoding_half
from .seams import Model, Mounted, Site
from .talking import Talker, TalkerRequest

_CONFIG = "modded_dac_vq.yaml"


def _instantiate(node: Any) -> Any:
    """What Hydra makes of a config. Its YAML reads `1e-5` as a number, and PyYAML does not."""
    if not isinstance(node, dict):
        return float(node) if isinstance(node, str) else node
    module, _, name = node["_target_"].rpartition(".")
    given = {key: _instantiate(value) for key, value in node.items() if not key.startswith("_")}
    made = partial(member(importlib.import_module(module), name), **given)
    return made if node.get("_partial_") else made()


def _modules(node: Any) -> Iterator[ModuleType]:
    """Those of the classes that a config names."""
    if isinstance(node, dict):
        yield importlib.import_module(node["_target_"].rpartition(".")[0])
        for value in node.values():
            yield from _modules(value)


def _build(source: Source) -> Any:
    if len(files := list(source.folder.rglob(_CONFIG))) != 1:
        raise SeamproofError(f"the target has {len(files)} files called {_CONFIG}; update seamproof if it was renamed")
    config = yaml.safe_load(files[0].read_bytes())
    with narrowed(*set(_modules(config))):
        codec = decoding_half(_instantiate(config))
    # Seeding folds the normalised weights, and it can be done only once.
    codec.fold_weight_norm = lambda: None
    return codec


def mount_codec(site: Site, talker: Callable[[TalkerRequest], Talker], *, finder: str) -> Mounted:
    """`finder` names the function with which the factory looks for the checkpoint."""
    job = site.job
    # It clamps the codes in place.
    decoder = seeded_decoder(job, partial(_build, job.source), lambda own, codes: own.from_indices(codes + 0), **SIZES)
    return Mounted(
        loaders={finder: str, "load_codec": lambda *_: decoder.module},
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, job),
        record=decoder.record,
    )


fish_model = partial(
    Model,
    stage="vocoder",
    codec=CODEC,
    # A window keeps no state, so a longer request only costs more.
    max_frames=600,
    # Each row begins with a text token.
    rows=lambda frames, last: pad(frames, (1, 0)),
    choices=(
        ("stream_stride", (1, 4)),
        ("stream_followup_stride", (1, 3, 10)),
        ("stream_overlap_tokens", (1, 5)),
        ("stream_crossfade_samples", (0, 64, 1024)),
    ),
    promise=lambda options: (options["stream_overlap_tokens"], 0),
    fade=lambda options: torch.linspace(0, 1, options["stream_crossfade_samples"]),
    borrows=(("dac", "descript-audio-codec", "1.0.0"),),
)
