import pytest

from seamproof.oracles.crop import Span
from seamproof.oracles.frames import Chunk
from seamproof.oracles.geometry import Interval
from seamproof.oracles.mismatch import Mismatch
from seamproof.oracles.stream import OwedFrames, Parcel, by_segment, inherited, judge_audio, judge_frames, judge_marks
from seamproof.oracles.stream_cases import StreamCase, StreamDomain, Talk

REAL = tuple("abcdef")


def chunk(text):
    """ "a|bc|d" is left context, new frames and right context."""
    return Chunk(*map(tuple, text.split("|")))


def faults(*chunks, due=6, **rules):
    found = judge_frames([*map(chunk, chunks)], OwedFrames(real=REAL, due_frames=due, **rules), ())
    return sorted(kind for mismatch in found for kind in mismatch.kinds)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (("|abc|d", "bc|def|"), []),
        (("|abc|", "|ef|"), ["lost"]),
        (("|abc|", "|cdef|"), ["repeated"]),
        (("|abc|", "|cef|"), ["lost", "repeated"]),
        (("|def|", "|abc|"), ["shifted"]),
        (("|abc|", "|defX|"), ["foreign"]),
        (("|abc|", "|de?|"), ["wrong-value"]),
        (("|abc|", "ab|def|"), ["wrong-context"]),
        (("|abc|e", "|def|"), ["wrong-context"]),
        (("|abc|", "|def|X"), ["wrong-context"]),
        (("|a0bc|", "0bc|def|"), ["padding"]),
    ],
)
def test_each_broken_property_is_a_mismatch_of_its_own(chunks, expected):
    assert faults(*chunks, foreign={"X"}, is_padding=lambda frame: frame == "0") == expected


def test_a_lost_frame_is_not_reported_again_as_context():
    assert faults("|ab|", "bc|def|") == ["lost"]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [(("|abc|d", "bc|def|"), []), (("|abc|d", "c|def|"), ["wrong-context"]), (("|abc|", "bc|def|"), ["wrong-context"])],
)
def test_context_may_not_be_shorter_than_the_decoder_needs(chunks, expected):
    assert faults(*chunks, least_context=lambda start: (2, 1)) == expected


def test_only_the_prelude_may_come_before_the_first_frame():
    assert faults("yz|abcdef|", prelude=tuple("xyz")) == []
    assert faults("xy|abcdef|", prelude=tuple("xyz")) == ["wrong-context"]
    assert faults("yz|abcdef|") == ["wrong-context"]


def test_a_request_that_was_cut_short_is_owed_a_prefix():
    assert faults(due=0) == faults("|ab|", due=0) == []
    assert faults("|ab|", due=3) == faults("|ab|", "|d|", due=0) == ["lost"]


MORE, BOUNDARY, END = Parcel(Chunk()), Parcel(Chunk(), ends_segment=True), Parcel(Chunk(finished=True))


@pytest.mark.parametrize(
    ("parcels", "segments", "finished", "wrong"),
    [
        ([MORE, END], 1, True, False),
        ([MORE, Parcel(Chunk(finished=True), ends_segment=True, flushes=True)], 1, True, False),
        ([BOUNDARY, END], 2, True, False),
        ([MORE], 1, False, False),
        ([], 1, True, True),
        ([END, END], 1, True, True),
        ([END, MORE], 1, True, True),
        ([END], 1, False, True),
        ([MORE, END], 2, True, True),
        ([Parcel(Chunk(), flushes=True), END], 1, True, True),
    ],
)
def test_one_finish_and_one_end_for_each_segment(parcels, segments, finished, wrong):
    found = judge_marks(parcels, segments=segments, finished=finished, lines=())
    assert [mismatch.kinds for mismatch in found] == [("finish",)] * wrong


def test_segments_split_after_their_last_payload():
    assert [len(chunks) for chunks in by_segment([MORE, BOUNDARY, BOUNDARY, END], 2)] == [2, 2]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([("own", 0, 10), ("own", 10, 20)], []),
        ([("own", 0, 10), ("own", 12, 20)], [("lost",)]),
        ([("own", 0, 10), ("own", 8, 20)], [("repeated",)]),
        ([("own", 0, 10), ("garbled", 10, 12), ("own", 10, 20)], [("padding",)]),
    ],
)
def test_joined_audio(spans, expected):
    found = judge_audio([Span(*span) for span in spans], Interval(0, 20), 24_000, ())
    assert [mismatch.kinds for mismatch in found] == expected


def test_an_inherited_fault_has_an_identity_of_its_own():
    assert inherited(Mismatch(("lost",), "")).kinds == ("lost", "state-left")
    assert inherited(Mismatch(("foreign",), "")).kinds == ("state-left",)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Talk((), "stop"), "has a segment"),
        (lambda: Talk((1,), "stop", start_step=10**9), "steps count"),
        (lambda: StreamCase((Talk((1,), "stop", copies=64),) * 2), "from 1 to 64"),
        (lambda: StreamCase((Talk((900,), "stop", copies=60),)), "at most 16,384"),
        (lambda: StreamCase((Talk((1,), "stop", reuses_id=True),)), "no id to reuse"),
        (lambda: StreamCase((Talk((1,), "stop"),), max_running=0), "at least one request"),
    ],
)
def test_an_impossible_case_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "talk",
    [
        Talk((1,), "other"),
        Talk((0,), "stop"),
        Talk((1, 1), "stop"),
        Talk((1,), "stop", pauses=(0,)),
        Talk((1,), "stop", prefill_steps=2),
        Talk((1,), "stop", options=(("speed", 2),)),
    ],
)
def test_a_domain_objects_to_what_its_talker_cannot_do(talk):
    domain = StreamDomain(deploys={None: {}}, max_running={None: 1}, endings={"stop": 1})
    assert domain.objection(StreamCase((Talk((1,), "stop"),))) is None
    assert domain.objection(StreamCase((talk,)))
