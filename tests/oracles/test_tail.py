import pytest

from seamproof.oracles.frames import Chunk, judge_delivery
from seamproof.oracles.tail import Step, judge_tail
from seamproof.oracles.tail_cases import BOC, EOC, Mark, Streaming, TailCase, Utterance, speak

ALL = tuple(range(8))


def test_frame_f_takes_codebook_q_from_row_f_plus_q():
    speech = speak(Utterance(5), 0)
    assert len(speech.rows) == 12
    assert speech.rows[0][1:] == (BOC,) * 7
    assert speech.real == tuple(tuple(speech.rows[f + q][q] for q in range(8)) for f in range(5))


@pytest.mark.parametrize(("value", "real"), [(EOC, 2), (BOC, 2), (-1, 2), (0, 5), (1023, 5)])
def test_audio_ends_at_the_first_special_code(value, real):
    assert len(speak(Utterance(5, (Mark(2, (6,), value),)), 0).real) == real


@pytest.mark.parametrize(
    ("delivered", "kinds"),
    [
        ("abc", None),
        ("ab", ("lost",)),
        ("abbc", ("repeated",)),
        ("acb", ("shifted",)),
        ("abcx", ("foreign",)),
        ("abc!", ("invalid-frame",)),
        ("a?c", ("wrong-value",)),
    ],
)
def test_delivery(delivered, kinds):
    mismatch = judge_delivery(delivered, "abc", heading=(), foreign="x", is_invalid=lambda frame: frame == "!")
    assert (mismatch and mismatch.kinds) == kinds


def test_zeroed_specials_are_not_taken_for_a_real_frame_of_zeros():
    case = TailCase("prompt", (Utterance(3, (Mark(0, ALL, 0), Mark(2, ALL, EOC))),))
    chunk = Chunk(new=(*case.speeches[0].real, (0,) * 8), finished=True)
    assert [mismatch.kinds for mismatch in judge_tail(case, 0, [Step(10, True, (chunk,))])] == [("invalid-frame",)]


CASE = TailCase("chunk", (Utterance(4),), Streaming(chunk_frames=2, left_frames=1, holdback_frames=1))
A, B, C, D = CASE.speeches[0].real
FIRST, LAST = Chunk((), (A, B), (C,)), Chunk((B,), (C, D), (), True)


@pytest.mark.parametrize(
    ("steps", "kinds"),
    [
        ([Step(10, False, (FIRST,), 2), Step(11, True, (LAST,))], []),
        ([Step(10, False, (Chunk((), (A, B), ()),)), Step(11, True, (LAST,))], [("wrong-context",)]),
        ([Step(10, False, (FIRST,)), Step(11, True, (Chunk((A,), (C, D), (), True),))], [("wrong-context",)]),
        ([Step(10, False, (FIRST,), 3), Step(11, True, (LAST,))], [("wrong-value",)]),
        ([Step(10, False, ()), Step(11, True, (Chunk((), (A, B, C, D), (), True),))], [("wrong-value",)]),
        ([Step(10, False, (FIRST,)), Step(11, True, (Chunk((B,), (C, D)),))], [("finish",)]),
        ([Step(10, False, (FIRST,)), Step(11, True, (LAST, Chunk(finished=True)))], [("finish",)]),
    ],
    ids=["right", "no holdback", "wrong left", "counter", "held to the end", "no finish", "two finishes"],
)
def test_streams(steps, kinds):
    assert [mismatch.kinds for mismatch in judge_tail(CASE, 0, steps)] == kinds
