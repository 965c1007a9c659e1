"""Whether the tracer can judge some code at all. It can only where the code moves its samples and does nothing else."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic

import torch

from ...oracles.bits import bits
from ...oracles.mismatch import Mismatch
from ..errors import SeamproofError, describe
from .crops.tap import Decode
from .stream import Misbehaviour
from .sweep import Case, Recorder, Sweep

_REMEDY = "so the tracer has no verdict to give; use seam_check, which judges the values of a real decoder"


def _relabelled(samples: torch.Tensor) -> torch.Tensor:
    """Loud samples that depend on every bit of the tracer's, with no relation that arithmetic would keep."""
    mixed = samples.contiguous().view(torch.int32).long() * 0x3D4D_51CB >> 21
    return (0x3E80_0000 + (mixed & 0x7F_FFFF)).int().view(torch.float32)


class MovesOnly(Generic[Case]):
    """`run` plays a case with a given decoder, and returns copies of all that the code under test gave back."""

    def __init__(self, tracer: Decode, run: Callable[[Decode, Case], Sequence[Any]]) -> None:
        self._tracer, self._run = tracer, run
        self._calls = 0
        self._examined: set[object] = set()

    def _outputs(self, case: Case, relabel: Decode) -> torch.Tensor:
        def decode(codes: torch.Tensor) -> torch.Tensor:
            self._calls += 1
            return relabel(self._tracer(codes))

        self._calls = 0
        with torch.inference_mode():
            outputs = [torch.as_tensor(each).reshape(-1).float() for each in self._run(decode, case)]
        return torch.cat([torch.zeros(0), *outputs])

    def require_moved(self, case: Case) -> None:
        """Code that only moves samples, or puts constants among them, does the same whatever their values are."""
        computed = unused = False
        with suppress(Exception):
            traced, loud = self._outputs(case, torch.clone), self._outputs(case, _relabelled)
            unused = bool(traced.any()) and not self._calls
            computed = len(traced) != len(loud) or bool(
                ((bits(loud) != bits(_relabelled(traced))) & (bits(loud) != bits(traced))).any()
            )
        if unused:
            raise SeamproofError(f"the code returns audio without calling `decode`, {_REMEDY}")
        if computed:
            raise SeamproofError(f"the code computes on the samples of `decode`, {_REMEDY}")

    def require_called(self, case: Case) -> None:
        failure = ""
        try:
            self._outputs(case, torch.clone)
        except SeamproofError:
            raise
        except Misbehaviour as fault:
            failure = f" ({fault})"
        except Exception as error:
            failure = f" (it raised {describe(error)})"
        if not self._calls:
            raise SeamproofError(f"the code never called `decode`{failure}, {_REMEDY}")

    def _examine(self, case: Case, mismatches: Sequence[Mismatch]) -> Sequence[Mismatch]:
        if mismatches:
            self.require_moved(case)
        return mismatches

    def guarding(self, sweep: Sweep[Case]) -> Sweep[Case]:
        """The sweep, with each failure examined before it counts. In a grid, only each way of failing is."""
        guard, exhaust = self, sweep.exhaust

        class Examining:
            def __init__(self, recorder: Recorder[Case]) -> None:
                self._recorder, self.record_passes = recorder, recorder.record_passes

            def record(self, case: Case, mismatches: Sequence[Mismatch]) -> None:
                if (kinds := tuple(mismatch.kinds for mismatch in mismatches)) not in guard._examined:
                    guard._examined.add(kinds)
                    guard._examine(case, mismatches)
                self._recorder.record(case, mismatches)

        return replace(
            sweep,
            judge=lambda case: self._examine(case, sweep.judge(case)),
            exhaust=exhaust and (lambda part, parts, recorder: exhaust(part, parts, Examining(recorder))),
        )
