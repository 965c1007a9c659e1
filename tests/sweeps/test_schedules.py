"""Every schedule keeps the promises that the public interface makes to an engine."""

import hashlib
from itertools import islice

import msgspec
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seamproof.fixtures.words import spoken
from seamproof.harness.core.stream import RequestCodes, drive
from seamproof.oracles.schedule import Domain, Request, Schedule, Words
from seamproof.sweeps.schedules import every_length, long_schedules, pinned_schedules, schedules, simpler_schedules

FULL = Domain(max_requests=3, max_frames=400, references=True, end_markers=True, speech=True, choices=(("a", (1, 2)),))
DOMAINS = [
    FULL,
    Domain(max_requests=1, max_frames=1, references=True, end_markers=True, aborts=False, reuses_ids=False),
]
CONTENTS = ("random", "speech", "runs", "edges")


class Witness:
    """Fails if the driver breaks a promise, and notes what each request was given."""

    def __init__(self, domain):
        self.domain, self.live, self.gone = domain, {}, []

    def step(self, pieces):
        assert 0 < len({piece.request_id for piece in pieces}) == len(pieces)
        for piece in pieces:
            assert piece.codes.shape[1] or piece.last
            assert piece.reference is None or piece.request_id not in self.live
            assert self.domain.reuses_ids or piece.request_id not in dict(self.gone)
            self.live.setdefault(piece.request_id, []).extend(piece.codes[0].tolist())
        assert len(self.live) <= self.domain.max_requests
        self.gone += [(piece.request_id, self.live.pop(piece.request_id)) for piece in pieces if piece.last]
        return {}

    def abort(self, request_id):
        assert self.domain.aborts
        self.gone.append((request_id, self.live.pop(request_id)))


def assert_plays(domain, schedule):
    assert domain.fit(schedule) == schedule == msgspec.json.decode(msgspec.json.encode(schedule), type=Schedule)
    said = [
        RequestCodes(
            torch.arange(sum(r.pieces))[None],
            r.reference and torch.zeros(1, 1),
            -torch.ones(1, 1) if r.end_marker else None,
        )
        for r in schedule.requests
    ]
    witness = Witness(domain)
    assert drive(witness, schedule, said).incidents == []
    frames = [[*range(sum(request.pieces)), *[-1] * request.end_marker] for request in schedule.requests]
    assert (witness.live, sorted(given for _, given in witness.gone)) == ({}, sorted(frames))
    assert max(request.span_frames for request in schedule.requests) <= domain.max_frames


@pytest.mark.parametrize("domain", DOMAINS)
def test_fixed_schedules(domain):
    long = long_schedules(domain, domain.max_frames, variations=True)
    fixed = [*pinned_schedules(domain), *every_length(domain, 20), *long]
    for schedule in fixed:
        assert_plays(domain, schedule)
    assert max(schedule.position[1] for schedule in fixed) == domain.max_frames


@given(st.sampled_from(DOMAINS), st.sampled_from([6, 64]), st.data())
def test_generated_schedules_and_their_simpler_neighbours(domain, voices, data):
    schedule = data.draw(schedules(domain, max_frames=20, max_requests=5, voices=voices))
    assert_plays(domain, schedule)
    for simpler in islice(simpler_schedules(schedule), 0, None, 5):
        assert simpler.size < schedule.size
        assert_plays(domain, simpler)


@given(st.sampled_from(CONTENTS), st.integers(0, 20), st.integers(1, 300))
def test_fewer_frames_are_the_beginning_of_more(content, voice, frames):
    codes = spoken(Words(frames, content, voice), 8, 2048)
    assert torch.equal(codes, spoken(Words(300, content, voice), 8, 2048)[:, :frames])
    assert 0 <= codes.min() <= codes.max() < 2048


def test_what_saved_cases_and_baselines_depend_on_has_not_changed():
    codes = [spoken(Words(300, content, 3), 32, 2048).tolist() for content in CONTENTS]
    assert hashlib.sha256(msgspec.json.encode([codes, pinned_schedules(FULL)])).hexdigest()[:16] == "3466bf5b9e04caca"


def test_a_request_is_lengthened_to_the_least_that_its_talker_says():
    fitted = Domain(max_requests=2, min_frames=5, max_frames=9).fit(Schedule((Request((1, 2)), Request((6,)))))
    assert [request.pieces for request in fitted.requests] == [(1, 4), (6,)]
