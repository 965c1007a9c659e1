"""Qwen3-TTS: each chunk is decoded behind the request's voice and a window of its past, sent again or remembered."""

from dataclasses import replace
from functools import partial

from .....oracles.schedule import Request, Schedule
from .....oracles.stream_cases import Settings
from ....core.diagnosis import moved
from ....core.player import Player
from ....models.streams.common import CHUNK, INITIAL, LEFT, configured_left
from ....models.streams.qwen import QWEN3_TTS
from ....rigs.stream_talker import Ending, number_in
from ..qwen_codec import CODEC, mount_tokenizer, remembered
from ..seams import Context, Model


def _try_context(player: Player) -> Context:
    """Told to send no context, only a stage that keeps state lets the first chunk move the second."""
    schedule = Schedule((Request((4,)),), settings=((CHUNK, 2), (INITIAL, 2), (LEFT, 0)))
    (said,) = player.said(schedule)
    other = said.codes.clone()
    other[:, :2] = player.truth.other_codes(other)[:, :2]
    takes = (player.play(schedule, [each]).audio(0) for each in (said, said._replace(codes=other)))
    return remembered if moved(*(take[2 * CODEC.hop_samples :] for take in takes)) else configured_left(25)


def _kept_reference(settings: Settings) -> int:
    return number_in(settings, "ref_code_context_frames", 0) or number_in(settings, LEFT, 25)


MODEL = Model(
    pipeline="qwen3_tts",
    # Every release's talker can finish with its last row. `stream` plays the other ending, where there is one.
    producer=replace(QWEN3_TTS, talker=replace(QWEN3_TTS.talker, endings={"with-last-row": Ending()})),
    codec=CODEC,
    mount=partial(mount_tokenizer, subfolder="speech_tokenizer", blank_code=0),
    windowed=True,
    references=True,
    # The server refuses a reference of under a second.
    shortest_reference=13,
    kept_reference=_kept_reference,
    try_context=_try_context,
    # Many attention windows. The talker allows 4,095 frames, and each is decoded four times over.
    max_frames=1000,
)
