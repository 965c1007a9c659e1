"""What the flow-matching models share: voices, and a seeded flow with the HiFT vocoder behind it."""

import copy
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import pad

from .....fixtures.seeded import seed_weights
from .....fixtures.small import make_seedable
from .....fixtures.words import spoken
from .....oracles.schedule import Words
from .....reports.model import Scalar
from ....core.noise import noise_by_position, same_noise
from ....core.sweep import Job
from ....core.truth import TRIAL_FRAMES, Codec, Truth
from ....errors import SeamproofError
from ....weights.decoder import cast_parameters, state_hash
from .checkpoints import as_published
from .internals import attribute, swapped
from .model import Checkpoint

HIFT_CHANNELS, MELS, MELS_A_FRAME, HOP_SAMPLES, SAMPLE_RATE = 16, 80, 2, 960, 24_000
# Every chunk costs ten passes over all that came before. This is past each model's third chunk and its caches.
MAX_FRAMES = 128

_SPEAKER_WIDTH = 192
# One second. Behind a shorter voice, GLM-TTS masks attention within its first chunk.
_PREAMBLE_FRAMES = 25
# Just above the 10 Hz at which the vocoder takes a frame as voiced. Rounding grows with the phase.
_PITCH_HZ = 12
_FAINT = 1 / 64
# A vocoder draws its noise for five minutes ahead, which takes half a gigabyte.
_MOST_SAMPLES = 2 * MAX_FRAMES * HOP_SAMPLES
# A recording spells its codes out in steps that survive a 16-bit file.
_STEP = 1 / 32768


class Voice(NamedTuple):
    """What a front end makes of a recording: `[1, frames]`, `[1, 2 * frames, 80]` and `[1, 192]`."""

    tokens: torch.Tensor
    mel: torch.Tensor
    speaker: torch.Tensor


def voice_of(reference: torch.Tensor | None) -> Voice:
    """These models cannot speak without a voice, so a preamble comes before the reference, or stands in for none."""
    codes = [*range(1, _PREAMBLE_FRAMES + 1), *([] if reference is None else reference.flatten().tolist())]
    random = np.random.RandomState(zlib.crc32(repr(codes).encode()))
    shapes = (1, MELS_A_FRAME * len(codes), MELS), (1, _SPEAKER_WIDTH)
    mel, speaker = (torch.from_numpy(random.standard_normal(shape).astype(np.float32)) for shape in shapes)
    return Voice(torch.tensor([codes]), mel, speaker)


def recording_of(reference: torch.Tensor | None) -> NDArray[np.float32]:
    """A second of audio from which `heard` gives the voice. It takes the place of the front end's encoders."""
    steps = torch.zeros(0) if reference is None else reference.flatten() + 1
    return pad(steps * _STEP, (0, SAMPLE_RATE - len(steps))).float().numpy()


def heard(recording: Any) -> Voice:
    steps = (torch.as_tensor(recording).flatten() / _STEP).round().long()
    return voice_of(steps[steps > 0] - 1)


@contextmanager
def building() -> Iterator[None]:
    """The noise that a layer draws when it is built is in no checkpoint, and must be the same in every instance."""

    def shorter(draw: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        return lambda *size, **options: draw(*(min(n, _MOST_SAMPLES) if type(n) is int else n for n in size), **options)

    with (
        noise_by_position(),
        swapped(torch, "rand", shorter(torch.rand)),
        swapped(torch, "randn", shorter(torch.randn)),
    ):
        yield


@torch.no_grad()
def _seed(both: nn.Module, decode: Callable[[], torch.Tensor]) -> None:
    """Calibration would undo three changes of scale, so hooks stand for them until it is over."""
    pitch = attribute(both, "hift.f0_predictor.classifier")
    blocks = attribute(both, "hift.source_resblocks")
    # A seeded pitch is under 1 Hz, which is unvoiced, and the phase that a stream carries on would then not matter.
    # The vocoder's sine and noise would drown the spectrogram, and hide a shift in it.
    faint = [pitch, *attribute(both, "hift.source_downs"), *(c for each in blocks for c in attribute(each, "convs2"))]
    # Seeded codes are faint beside the noise that the flow starts from.
    gains = {each: 8 * each.embedding_dim**0.5 for each in both.modules() if isinstance(each, nn.Embedding)}
    with pitch.register_forward_hook(lambda layer, inputs, hertz: _PITCH_HZ + _FAINT * hertz):
        scaled = {**gains, **dict.fromkeys(blocks, _FAINT)}
        hooks = [each.register_forward_hook(lambda layer, inputs, out: scaled[layer] * out) for each in scaled]
        seed_weights(both, decode)
    for hook in hooks:
        hook.remove()
    for layer, gain in {**gains, **dict.fromkeys(faint, _FAINT)}.items():
        for parameter in layer.parameters():
            parameter.mul_(gain)
    pitch.bias.add_(_PITCH_HZ)


class SeededFlow(NamedTuple):
    """`flow` and `hift` are the weights as a checkpoint holds them."""

    checkpoint: Checkpoint
    flow: dict[str, torch.Tensor]
    hift: dict[str, torch.Tensor]


def seeded_flow(
    job: Job,
    codec: Codec,
    flow: nn.Module,
    hift: nn.Module,
    whole: Callable[[torch.Tensor, Voice], torch.Tensor],
    *,
    lead_frames: int = 0,
) -> SeededFlow:
    """Seeds both modules in place. `whole` decodes `[1, frames]` with them, behind `lead_frames` of its own.

    The vocoder always runs in float32.
    """
    if job.weights.named:
        raise SeamproofError("this model has no loader for pretrained weights; leave it out of --weights")

    def decode(codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
        with same_noise():
            (tokens, mel, speaker), dtype = voice_of(reference), next(flow.parameters()).dtype
            audio = whole(codes, Voice(tokens, mel.to(dtype), speaker.to(dtype))).flatten()
        # The length that is owed comes from the codec, whatever the target's layers make of it.
        return pad(audio, (0, (lead_frames + codes.shape[1]) * codec.hop_samples - len(audio)))

    both, fresh = nn.ModuleDict({"flow": flow, "hift": hift}).eval(), copy.deepcopy((flow, hift))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        make_seedable(both)
    _seed(both, lambda: decode(spoken(Words(TRIAL_FRAMES), 1, codec.codebook_size), None))
    weights = dict[str, torch.Tensor](both.requires_grad_(False).named_parameters())
    record: dict[str, Scalar] = {"weights": "seeded", "weights_sha256": state_hash(weights), "noise": "by position"}
    saved = copy.deepcopy(list(map(as_published, fresh, (flow, hift))))
    cast_parameters(flow, job.dtype)
    return SeededFlow(Checkpoint(Truth(decode, codec, None, job, list(weights.values())), record), *saved)
