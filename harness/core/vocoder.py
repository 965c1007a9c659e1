"""Finding the method that makes a decoder's samples, and recording what it makes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import nn

from ..errors import SeamproofError


def _rows(returned: object) -> torch.Tensor | None:
    """`[batch, samples]`, if that is what a method gave, alone or ahead of its state."""
    audio = returned[0] if isinstance(returned, tuple) and returned else returned
    if isinstance(audio, torch.Tensor) and audio.is_floating_point() and audio.numel() and 0 < audio.ndim <= 3:
        return (
            audio.detach().flatten(1) if audio.ndim > 1 and audio.shape[1:-1].numel() == 1 else audio[None].flatten(1)
        )
    return None


class Vocoder(NamedTuple):
    owner: type
    method: str

    @classmethod
    def of(cls, decode: Callable[[], torch.Tensor]) -> "Vocoder":
        """The first method of a torch module to return the samples that `decode` ends with. No name is assumed."""
        returns: list[tuple[Vocoder, torch.Tensor]] = []

        def note(frame: FrameType, event: str, returned: object) -> None:
            if event == "return" and frame.f_code.co_argcount and (rows := _rows(returned)) is not None:
                layer, name = frame.f_locals.get(frame.f_code.co_varnames[0]), frame.f_code.co_name
                owners = [each for each in type(layer).__mro__ if name in vars(each) and each is not nn.Module]
                if isinstance(layer, nn.Module) and owners:
                    returns.append((cls(owners[0], name), rows.flatten()))

        before = sys.getprofile()
        sys.setprofile(note)
        try:
            audio = decode()
        finally:
            sys.setprofile(before)
        for vocoder, made in returns:
            shared = min(len(made), len(audio))
            if 2 * shared > len(audio) and torch.equal(made[:shared].to(audio), audio[:shared]):
                return vocoder
        raise SeamproofError("no torch module returns the one-shot decode's samples, so a seam cannot be checked")

    @contextmanager
    def recording(self, keep: Callable[[torch.Tensor], None]) -> Iterator[None]:
        """Every instance hands each row that it makes to `keep`."""
        real = vars(self.owner)[self.method]

        @wraps(real)
        def record(*arguments: Any, **options: Any) -> Any:
            returned = real(*arguments, **options)
            if (rows := _rows(returned)) is not None:
                for row in rows:
                    keep(row.clone())
            return returned

        with patch.object(self.owner, self.method, record):
            yield
