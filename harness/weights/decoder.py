"""A real neural decoder, and what it must show before its output counts as evidence."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from ...oracles.bits import bit_difference, bits
from ...oracles.geometry import Geometry
from ...reports.model import Scalar
from ..errors import SeamproofError

Decode = Callable[[torch.Tensor], torch.Tensor]


def state_hash(state: Mapping[str, torch.Tensor]) -> str:
    """A digest of names, shapes, dtypes and bits, whatever file the tensors came from."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        digest.update(f"{name}:{list(tensor.shape)}:{tensor.dtype}".encode())
        digest.update(bits(tensor.contiguous()).numpy().data)
    return digest.hexdigest()


def require_layout(state: Mapping[str, torch.Tensor], expected: Mapping[str, torch.Tensor]) -> None:
    """Refuse weights with a missing, extra or misshapen tensor, or with integers in the place of floats."""
    problems = [f"{name} is missing" for name in expected if name not in state]
    problems += [f"{name} is not the decoder's" for name in state if name not in expected]
    problems += [
        f"{name} has shape {list(tensor.shape)}, not {list(expected[name].shape)}"
        for name, tensor in state.items()
        if name in expected and tensor.shape != expected[name].shape
    ]
    problems += [
        f"{name} holds {str(tensor.dtype).removeprefix('torch.')}"
        for name, tensor in state.items()
        if name in expected and tensor.is_floating_point() != expected[name].is_floating_point()
    ]
    if problems:
        more = f", and {len(problems) - 1} more" if problems[1:] else ""
        raise SeamproofError(f"the weights do not fit the decoder: {problems[0]}{more}; check --weights")


def cast_parameters(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights and leave the buffers, as the engine does: rotary frequencies stay in float32."""
    for parameter in module.parameters():
        parameter.data = parameter.data.to(dtype)
        parameter.requires_grad_(False)


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """`decode` maps `[batch, codebooks, frames]` to `[batch, 1, samples]`; `codes` gives a voice's utterance.

    `module` is the target's own instance, if `decode` runs it. `in_float64` is the same decode in float64, to
    measure its rounding. `record` goes into the result. It is measured on `trial_frames` frames, of which all but three
    must outlast its trim.
    """

    decode: Decode
    codes: Callable[[int], torch.Tensor]
    sample_rate: int
    device: torch.device
    record: dict[str, Scalar] = field(default_factory=dict)
    module: Any = None
    in_float64: Decode | None = None
    trial_frames: int = 16

    def _run(self, codes: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return self.decode(codes[None].to(self.device)).reshape(-1)

    @cached_property
    def _trial(self) -> torch.Tensor:
        return self._run(self.codes(0)[:, : self.trial_frames])

    @cached_property
    def geometry(self) -> Geometry:
        """Hop and trim, from the lengths of three decodes."""
        shorter, shortest = (len(self._run(self.codes(0)[:, : self.trial_frames - less])) for less in (1, 3))
        hop = len(self._trial) - shorter
        trim = self.trial_frames * hop - len(self._trial)
        if hop < 1 or trim < 0 or shortest != (self.trial_frames - 3) * hop - trim:
            raise SeamproofError("the decoder does not return frames × hop − trim samples, so no oracle here fits it")
        return Geometry(hop, trim)

    @cached_property
    def _other_ending(self) -> torch.Tensor:
        kept = self.trial_frames - 2
        return self._run(torch.cat([self.codes(0)[:, :kept], self.codes(1)[:, kept : self.trial_frames]], dim=1))

    @cached_property
    def causal(self) -> bool:
        """Whether other last frames leave every bit of the earlier frames' samples as it was."""
        valid = self.geometry.samples(self.trial_frames - 2)
        return bit_difference(self._other_ending[:valid], self._trial[:valid]) is None

    def require_alive(self) -> float:
        """Refuse a decoder on which a fault could pass. Returns the RMS of its output."""
        audio = self._trial.double()
        if not audio.numel() or not audio.isfinite().all():
            raise SeamproofError("the decoder's output is empty or not finite; check --weights and --dtype")
        rms, peak = float(audio.square().mean().sqrt()), float(audio.abs().max())
        if rms < 1e-4:
            raise SeamproofError(f"these weights are near-silent (RMS {rms:.1e}), so a fault could pass; use others")
        at_peak, distinct = float((audio.abs() >= 0.999 * peak).double().mean()), len(audio.unique())
        if at_peak > 0.1 or distinct < min(128, audio.numel() // 4):
            raise SeamproofError(
                f"these weights are saturated ({at_peak:.0%} of samples at the peak, {distinct} distinct values), "
                "so a fault could pass; use others"
            )
        if bit_difference(self._other_ending, self._trial) is None:
            raise SeamproofError("the decoder's output does not depend on its codes, so a fault could pass")
        if bit_difference(self._run(self.codes(0)[:, : self.trial_frames]), self._trial):
            raise SeamproofError("the decoder gives different bits for the same input, so nothing can be compared")
        return float(f"{rms:.3g}")

    def vet(self) -> dict[str, Scalar]:
        """The record of a decoder that is alive, with what was measured."""
        rms = self.require_alive()
        return {
            **self.record,
            "device": self.device.type,
            "hop_samples": self.geometry.hop_samples,
            "trim_samples": self.geometry.trim_samples,
            "causal": self.causal,
            "output_rms": rms,
        }
