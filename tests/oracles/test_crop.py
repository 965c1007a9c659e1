from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seamproof.oracles.crop import Span, diagnose, judge_spans
from seamproof.oracles.crop_cases import Call, CropCase, Request
from seamproof.oracles.geometry import Geometry, Interval

QWEN = Geometry(1920, 555)


def test_owed_intervals():
    assert QWEN.owed(29, 4) == (7125, 55125)
    assert QWEN.owed(4) == (0, 7125)
    assert Geometry(256, 2816).owed(5, 2) == (0, 0)


@given(st.integers(1, 2000), st.integers(0, 6000), st.lists(st.integers(1, 40), min_size=1), st.integers(0, 30))
def test_the_chunks_of_a_stream_tile_the_utterance(hop, trim, chunks, extra_context):
    geometry, frames, pieces = Geometry(hop, trim), 0, []
    for new in chunks:
        context = min(frames, -(-trim // hop) + extra_context)
        start, stop = geometry.owed(context + new, context)
        pieces.append((start + (frames - context) * hop, stop + (frames - context) * hop))
        frames += new
    assert (pieces[0][0], pieces[-1][1]) == (0, max(0, frames * hop - trim))
    assert all(earlier[1] == later[0] for earlier, later in pairwise(pieces))


@pytest.mark.parametrize(
    ("spans", "kinds"),
    [
        ([("own", 100, 200)], []),
        ([("own", 100, 150), ("own", 150, 200)], []),
        ([("own", 110, 210)], ["shifted", "padding"]),
        ([("own", 90, 190)], ["shifted"]),
        ([("own", 150, 200), ("own", 100, 150)], ["shifted"]),
        ([("own", 101, 200)], ["lost"]),
        ([], ["lost"]),
        ([("own", 99, 200)], ["repeated"]),
        ([("own", 100, 200), ("garbled", 200, 201)], ["padding"]),
        ([("own", 100, 150), ("own", 140, 190)], ["lost", "repeated"]),
        ([("foreign", 100, 200)], ["foreign"]),
        ([("own", 100, 150), ("garbled", 150, 200)], ["wrong-value"]),
        ([("own", 100, 199), ("unknown", 0, 1)], ["wrong-value"]),
    ],
)
def test_diagnosis(spans, kinds):
    assert sorted(diagnose([Span(*span) for span in spans], Interval(100, 200), 24_000)) == sorted(kinds)


@given(
    st.lists(
        st.tuples(st.sampled_from(["own", "garbled", "foreign", "unknown"]), st.integers(0, 6), st.integers(1, 4)),
        max_size=3,
    ),
    st.integers(0, 4),
    st.integers(0, 4),
)
def test_nothing_but_the_owed_samples_passes(pieces, start, length):
    spans = [Span(origin, first, first + size) for origin, first, size in pieces]
    samples = [(span.origin, position) for span in spans for position in range(span.start, span.stop)]
    right = samples == [("own", position) for position in range(start, start + length)]
    assert bool(diagnose(spans, Interval(start, start + length), 1000)) != right


def test_a_finding_says_what_where_and_by_how_much():
    case = CropCase(QWEN, (Call((Request(29, 4), Request(50))),))
    mismatch = judge_spans(case, 0, 0, [Span("own", 7680, 55680)], 24_000)
    assert mismatch.summary == "555 samples (23.1 ms) late; the last 555 were decoded from padding"
    assert mismatch.detail == (
        "request 0: 29 frames, 4 of context, batched beside 50 frames",
        "decoder   hop 1920, trim 555",
        "got       [7680:55680]  48,000 samples",
        "expected  [7125:55125]  48,000 samples",
    )


def test_any_gap_in_the_metadata_makes_every_context_zero():
    assert Call((Request(5, 2), Request(3, 1))).context_frames(0) == 2
    assert Call((Request(5, 2), Request(3, None))).context_frames(0) == 0
    assert Call((Request(5, 2),), "no-token-counts").context_frames(0) == 0


@pytest.mark.parametrize("make", [lambda: Request(0), lambda: Request(2, 3), lambda: Geometry(0), lambda: Call(())])
def test_impossible_cases_are_refused(make):
    with pytest.raises(ValueError, match=r"needs|must"):
        make()
