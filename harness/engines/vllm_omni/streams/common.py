"""What several declarations have in common."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from .....oracles.stream_cases import Settings, Value
from ....loading.source import Source
from ..fields import nests_metadata
from ..keys import rekeyed
from ..talker import Moment, Step, number_in
from .producer import Producer


def whole_prefix(settings: Settings, delivered: int) -> tuple[int, int]:
    return delivered, 0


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


def with_keys(producer: Producer, keys: Mapping[str, str]) -> Producer:
    return replace(producer, talker=rekeyed(producer.talker, keys))


def if_flat(keys: Mapping[str, str]) -> Callable[[Producer, Source], Producer]:
    """The talker's keys in a target whose outputs and payloads have no sections."""
    return lambda producer, source: producer if nests_metadata(source) else with_keys(producer, keys)


def configured_left(default: int) -> Callable[[Settings, int], tuple[int, int]]:
    return lambda settings, delivered: (min(delivered, number_in(settings, LEFT, default)), 0)
