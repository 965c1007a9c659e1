"""A tap between the target and its decoder, which sees every decode whether it is eager or replayed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch

from ...graphs import capture as graphs

Decode = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Decoded:
    """Copies of what went into the decoder and what came out, from before the target could touch either."""

    codes: torch.Tensor
    audio: torch.Tensor
    replayed: bool

    def rows_holding(self, window: torch.Tensor) -> list[int]:
        frames = window.shape[-1]
        return [row for row, codes in enumerate(self.codes) if torch.equal(codes[:, :frames].cpu(), window.cpu())]


class Tap:
    """Call it as the decoder. With `keep`, it lists what it decoded; `poison` may change the codes on their way in."""

    def __init__(self, decode: Decode, *, keep: bool) -> None:
        self._decode, self._keep = decode, keep
        self.decodes: list[Decoded] = []
        self.poison: Decode | None = None

    def __call__(self, codes: torch.Tensor) -> torch.Tensor:
        if graph := graphs.being_captured():
            audio = self._decode(codes)
            graph.watchers.append(partial(self._replaying, codes, audio))
            return audio
        audio = self._decode(self.poison(codes) if self.poison else codes)
        if self._keep:
            self.decodes.append(Decoded(codes.clone(), audio.clone(), replayed=False))
        return audio

    @contextmanager
    def _replaying(self, static_codes: torch.Tensor, static_audio: torch.Tensor) -> Iterator[None]:
        codes = static_codes.clone()
        if self.poison:
            static_codes.copy_(self.poison(codes))
        yield
        static_codes.copy_(codes)
        if self._keep:
            self.decodes.append(Decoded(codes, static_audio.clone(), replayed=True))
