"""What several declarations have in common."""

from collections.abc import Callable

import torch

from ....oracles.stream_cases import Settings, Value
from ...rigs.stream_talker import Moment, Step, number_in

CHUNK, LEFT, INITIAL = "codec_chunk_frames", "codec_left_context_frames", "initial_codec_chunk_frames"
AUDIO = "codes.audio"

Options = dict[str, tuple[Value, ...]]

CHUNKS: Options = {CHUNK: (4, 7, 1, 2, 3, 10, 16, 25, 50)}
LEFTS: Options = {LEFT: (3, 0, 1, 10, 25, 72)}
INITIALS: Options = {INITIAL: (3, 0, 1, 2, 4, 5, 10, 25, 30)}


def row_under(key: str) -> Callable[[Moment], Step]:
    return lambda moment: Step({key: moment.row})


def zeros_under(key: str, codebooks: int) -> Step:
    """Talkers that predict a frame from the token before it fill their prompt's span with zeros."""
    return Step({key: torch.zeros(3, codebooks, dtype=torch.long)})


def nothing(codebooks: int) -> Step:
    return Step({AUDIO: torch.empty(0, codebooks, dtype=torch.long)})


def silent(reference: torch.Tensor) -> Step:
    return Step()


def token_from(offset: int) -> Callable[[Moment], Step]:
    """For a talker whose codes are its sampled tokens."""
    return lambda moment: Step(token=offset + int(moment.row))


def configured_left(default: int) -> Callable[[Settings, int], tuple[int, int]]:
    return lambda settings, delivered: (min(delivered, number_in(settings, LEFT, default)), 0)
