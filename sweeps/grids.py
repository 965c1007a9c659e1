"""The exhaustive grids. They need no Hypothesis, so running one does not import it."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ..oracles.crop_cases import Call, CropCase, Graphs, Request
from ..oracles.geometry import Geometry
from ..oracles.tail_cases import EOC, PAD, STREAMING, Entry, Mark, Streaming, TailCase, Utterance

GRID_FRAMES = 64
GRID_GRAPHS = Graphs((2, 4, 8, 16, 32, 64), (2,))


class Block(NamedTuple):
    """The cases that differ only in the request's context, which runs from 0 to `frames`."""

    geometry: Geometry
    graphs: Graphs | None
    frames: int
    companion_frames: int

    def case(self, context_frames: int) -> CropCase:
        call = Call((Request(self.frames, context_frames), Request(self.companion_frames)))
        return CropCase(self.geometry, (call,), self.graphs)


class Sheet(NamedTuple):
    """The blocks that are packed to one width."""

    geometry: Geometry
    graphs: Graphs | None
    width_frames: int

    def blocks(self) -> Iterator[Block]:
        width = self.width_frames
        pairs = [(frames, width) for frames in range(1, width + 1)] + [(width, other) for other in range(1, width)]
        return (Block(self.geometry, self.graphs, *pair) for pair in pairs)


def crop_grid(shipped: Geometry, *, graphs: bool, trims: bool = True) -> Iterator[Sheet]:
    """Request width × companion width × context × three trims × eager and graph."""
    hop = shipped.hop_samples
    cuts = sorted({0, shipped.trim_samples, hop - 1}) if trims else [shipped.trim_samples]
    for width, trim, plan in product(range(1, GRID_FRAMES + 1), cuts, [None, GRID_GRAPHS][: 1 + graphs]):
        yield Sheet(Geometry(hop, trim), plan, width)


def ending(real_frames: int, tail: str) -> Utterance:
    """`real_frames` complete frames, then one of the tails that a talker leaves."""
    first, second = real_frames, real_frames + 1
    marks = {
        "none": (),
        "one": (Mark(first, (0,), EOC),),
        "two": (Mark(first, (0,), EOC), Mark(second, tuple(range(7)), EOC), Mark(second, (7,), PAD)),
        "all-eoc": (Mark(first, tuple(range(8)), EOC),),
    }[tail]
    return Utterance(real_frames + len({mark.frame for mark in marks}), marks)


def tail_grid(entries: Collection[Entry]) -> Iterator[TailCase]:
    """Twelve utterances for each entry point; the streaming ones take each under 24 settings."""
    for entry, frames, tail in product(entries, (0, 1, 25, 144), ("two", "all-eoc", "none")):
        utterances = (ending(frames, tail),)
        if entry not in STREAMING:
            yield TailCase(entry, utterances)
            continue
        for holdback, left, chunk in product((0, 1, 4), (0, 3), (1, 25)):
            yield TailCase(entry, utterances, Streaming(chunk, left, holdback, 1, "with-last-row"))
            yield TailCase(entry, utterances, Streaming(chunk, left, holdback, 1, "after-last-row"))


def tail_endings(entries: Sequence[Entry], real_frames: int, settings: Streaming) -> dict[str, TailCase]:
    """The ending that was captured in serving, and the token limit, through each entry point."""
    endings = {"captured-tail": ending(real_frames, "two"), "token-limit": Utterance(real_frames)}
    return {
        f"{name}-{entry}": TailCase(entry, (utterance,), settings if entry in STREAMING else None)
        for name, utterance in endings.items()
        for entry in entries
    }
