"""The player, and the windows that it says a stream is owed."""

from functools import partial

import pytest
import torch

from seamproof.harness.errors import SeamproofError
from seamproof.oracles.schedule import Request, Schedule
from toy import HOP, REACH, Stream, player

PAIR = Schedule((Request((6, 2, 5)), Request((3, 3), voice=1, joins_at=1, ending="abort")), 2)
ONE = Schedule((Request((6, 2, 5)),))


def test_a_transcript_has_each_chunk_with_its_step():
    transcript = player().play(PAIR)
    steps = [[(chunk.step, len(chunk.audio) // HOP) for chunk in own] for own in transcript.chunks]
    assert steps == [[(0, 6), (1, 2), (2, 5)], [(1, 3), (2, 3)]]
    assert (transcript.ended, transcript.played_out) == ({0}, True)


def test_every_instance_is_fresh_and_is_stopped_though_it_raises():
    stopped = []
    playing = player(partial(Stream, change=lambda audio: audio[10**6]), stop=stopped.append)
    transcripts = [playing.play(PAIR), playing.play(PAIR)]
    assert [([each.kind for each in own.incidents], own.played_out) for own in transcripts] == [(["raised"], False)] * 2
    assert len(set(stopped)) == 2


def test_an_engine_that_does_not_start_is_an_error():
    with pytest.raises(SeamproofError, match="the engine does not start: TypeError"):
        player(partial(Stream, unknown=1)).play(ONE)


def test_noise_is_the_same_in_every_play():
    playing = player(partial(Stream, change=torch.randn_like))
    assert torch.equal(playing.play(ONE).audio(0), playing.play(ONE).audio(0))


@pytest.mark.parametrize(("context", "right"), [(0, False), (1, True), (2, True), (64, True)])
def test_a_window_is_owed_with_at_least_the_promised_context(context, right):
    playing = player(partial(Stream, context), promise=lambda settings, delivered: (1, 0))
    transcript = playing.play(ONE)
    assert (not playing.owed(transcript, 0).envelope.breach(transcript.audio(0))) == right


@pytest.mark.parametrize(
    ("promised", "used", "short"), [(REACH - 1, REACH - 1, True), (REACH, REACH, False), (REACH - 1, REACH, False)]
)
def test_shipped_settings_must_cover_the_convolutions_unless_the_engine_uses_more(promised, used, short):
    playing = player(partial(Stream, used), promise=lambda *_: (promised, 0), shipped=lambda schedule: True)
    assert [each.kinds for each in playing.short_of_context(playing.play(ONE))] == [("wrong-context",)] * short
