"""Playing delivered chunks through the target's next stage, with the tracer as its decoder."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch

from .....oracles.frames import Chunk
from .....oracles.geometry import Geometry
from .payloads import Unreadable

Place = tuple[int, int]
"""A request's number, and one of its segments."""


@dataclass(frozen=True)
class TracedStage:
    """`play` decodes one batch: each chunk, and its window as `[codebooks, frames]`, give that request's samples."""

    geometry: Geometry
    sample_rate: int
    play: Callable[[Sequence[Chunk], Sequence[torch.Tensor]], Any]


@torch.inference_mode()
def play_together(player: TracedStage, streams: Mapping[Place, Sequence[Chunk]]) -> dict[Place, torch.Tensor]:
    """Each segment's joined samples. A batch takes the next chunk of every request that has one."""
    pieces = {place: [torch.zeros(0)] for place in streams}
    queues: defaultdict[int, list[tuple[Place, Chunk]]] = defaultdict(list)
    for place, chunks in streams.items():
        queues[place[0]] += ((place, chunk) for chunk in chunks if chunk.window)
    for turn in zip_longest(*queues.values()):
        places, batch = zip(*filter(None, turn), strict=True)
        outputs = player.play(batch, [torch.tensor(chunk.window).T.contiguous() for chunk in batch])
        if len(outputs) != len(batch):
            raise Unreadable("wrong-value", f"the decoder's stage gave {len(outputs)} outputs for {len(batch)} chunks")
        for place, audio in zip(places, outputs, strict=True):
            pieces[place].append(audio.reshape(-1).float())
    return {place: torch.cat(parts) for place, parts in pieces.items()}
