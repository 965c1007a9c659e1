"""What the flow-matching models share: voices, a transformer that makes a mel spectrogram, and the HiFT vocoder."""

import copy
import sys
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import pad, scaled_dot_product_attention

from .....fixtures.seeded import seed_weights
from .....fixtures.small import make_seedable
from .....fixtures.words import spoken
from .....oracles.schedule import Words
from .....reports.model import Scalar
from ....core.blame import Double
from ....core.noise import same_noise
from ....core.sweep import Job
from ....core.truth import TRIAL_FRAMES, Codec, Truth
from ....errors import SeamproofError
from ....loading.borrowed import borrowed
from ....loading.definitions import definition
from ....loading.source import Source, member
from ....loading.standins import StandInModule
from ....weights.decoder import cast_parameters, state_hash

HIFT_CHANNELS, MELS, MELS_A_FRAME, HOP_SAMPLES = 16, 80, 2, 960
# Every chunk costs ten passes over all that came before. This is past each model's third chunk and its caches.
MAX_FRAMES = 128

_HIFT = "model_executor.models.cosyvoice3.code2wav_core.hifigan"
_SPEAKER_WIDTH = 192
# One second. Behind a shorter voice, GLM-TTS masks attention within its first chunk.
_PREAMBLE_FRAMES = 25
# Just above the 10 Hz at which the vocoder takes a frame as voiced. Rounding grows with the phase.
_PITCH_HZ = 12


class Voice(NamedTuple):
    """What a front end makes of a recording: `[1, frames]`, `[1, 2 * frames, 80]` and `[1, 192]`."""

    tokens: torch.Tensor
    mel: torch.Tensor
    speaker: torch.Tensor


def voice_of(reference: torch.Tensor | None, device: torch.device | str = "cpu") -> Voice:
    """These models cannot speak without a voice, so a preamble comes before the reference, or stands in for none."""
    codes = [*range(1, _PREAMBLE_FRAMES + 1), *([] if reference is None else reference.flatten().tolist())]
    random = np.random.RandomState(zlib.crc32(repr(codes).encode()))
    shapes = (1, MELS_A_FRAME * len(codes), MELS), (1, _SPEAKER_WIDTH)
    mel, speaker = (torch.from_numpy(random.standard_normal(shape).astype(np.float32)) for shape in shapes)
    return Voice(torch.tensor([codes], device=device), mel.to(device), speaker.to(device))


def hift_class(source: Source, user: object = None) -> Any:
    """The vocoder that is not causal. It lies in CosyVoice3's folder, and the other models borrow it."""
    return definition(source, _HIFT, "HiFTGenerator", "base_channels", "f0_predictor", user=user)


class _Attention(nn.Module):
    """Over `[batch, positions, heads, width]`, with a mask of the keys."""

    def __init__(self, *, causal: bool, softmax_scale: float, **sizes: object) -> None:
        super().__init__()
        self._causal, self._scale = causal, softmax_scale

    def forward(self, query: Any, key: Any, value: Any, attn_metadata: Any = None) -> torch.Tensor:
        keys = getattr(attn_metadata, "attn_mask", None)
        mask = None if keys is None else keys[:, None, None]
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        attended = scaled_dot_product_attention(query, key, value, mask, is_causal=self._causal, scale=self._scale)
        return attended.transpose(1, 2).contiguous()


@contextmanager
def building_a_dit(source: Source) -> Iterator[None]:
    """The engine's attention layer picks its kernel through vLLM, and its config opens a port. Both are replaced."""
    replacements = {"attention.layer.Attention": _Attention, "data.OmniDiffusionConfig": Double}
    working = {f"{source.package}.diffusion.{name}": value for name, value in replacements.items()}
    with borrowed("x_transformers", "x-transformers", "2.12.2"), ExitStack() as stack:
        for module in (name.rpartition(".")[0] for name in working):
            if real := sys.modules.get(module):
                stack.callback(sys.modules.__setitem__, module, real)
            sys.modules[module] = StandInModule(module, working)
            stack.callback(sys.modules.pop, module)
        yield


def seeded_flow(
    job: Job,
    codec: Codec,
    flow: nn.Module,
    hift: Any,
    whole: Callable[[torch.Tensor, Voice], torch.Tensor],
    *,
    lead_frames: int = 0,
) -> tuple[Truth, dict[str, Scalar]]:
    """Seeds both modules in place. `whole` decodes `[1, frames]` with them, behind `lead_frames` of its own.

    The vocoder always runs in float32.
    """
    if job.weights.named:
        raise SeamproofError("this model has no loader for pretrained weights; leave it out of --weights")

    def decode(codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
        with same_noise():
            tokens, mel, speaker = voice_of(reference, codes.device)
            dtype = next(flow.parameters()).dtype
            audio = whole(codes, Voice(tokens, mel.to(dtype), speaker.to(dtype))).flatten()
        # The length that is owed comes from the codec, whatever the target's layers make of it.
        return pad(audio, (0, (lead_frames + codes.shape[1]) * codec.hop_samples - len(audio)))

    both = nn.ModuleDict({"flow": flow, "hift": hift}).eval()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        make_seedable(both)
    # A seeded pitch is under 1 Hz, which is unvoiced, and the phase that a stream carries on would then not matter.
    member(hift, "f0_predictor").register_forward_hook(lambda layer, inputs, pitch: _PITCH_HZ + pitch / 64)
    # The vocoder's sine and noise would drown the spectrogram, and hide a shift in it.
    for block in member(hift, "source_resblocks"):
        block.register_forward_hook(lambda layer, inputs, source: source / 64)
    # Seeded codes are faint beside the noise that the flow starts from.
    for table in (layer for layer in flow.modules() if isinstance(layer, nn.Embedding)):
        table.register_forward_hook(lambda layer, inputs, rows: 8 * rows.shape[-1] ** 0.5 * rows)
    seed_weights(both, lambda: decode(spoken(Words(TRIAL_FRAMES), 1, codec.codebook_size), None))
    weights = dict[str, torch.Tensor](both.named_parameters())
    record: dict[str, Scalar] = {"weights": "seeded", "weights_sha256": state_hash(weights), "noise": "by position"}
    cast_parameters(flow, job.dtype)
    both.to(job.device).requires_grad_(False)
    return Truth(decode, codec, None, job, list(weights.values())), record


def restarted(stage: nn.Module, shared: Sequence[object]) -> Any:
    """A copy of a stage that has served nothing, around the same `shared` layers. Locks cannot be copied."""
    kept = {id(each): each for each in shared}
    values = (value for layer in stage.modules() for value in vars(layer).values())
    locks = {id(value): threading.Lock() for value in values if isinstance(value, type(threading.Lock()))}
    return copy.deepcopy(stage, {**kept, **locks})
