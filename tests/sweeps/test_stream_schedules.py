from dataclasses import replace

import msgspec
import pytest

from seamproof.oracles.stream_cases import StreamCase, StreamDomain
from seamproof.sweeps.search import search
from seamproof.sweeps.stream import pinned_cases, stream_cases

PLAIN = StreamDomain(
    deploys={"a.yaml": {"chunk": 30}, "b.yaml": {"ramp": (2, 9)}},
    max_running={"a.yaml": 4, "b.yaml": 256},
    endings={"stop": 0, "limit": 1},
)
RICH = replace(
    PLAIN, options={"chunk": (3, (1, 2))}, request_options={"first": (1, 2)}, prefills=True, pauses=True, segments=True
)


def generate(domain, examples):
    cases = []

    def keep(case):
        cases.append(case)
        return ()

    search(stream_cases(domain), on_generated=keep, on_shrunk=keep, seed=0, examples=examples, shrink_budget=0)
    return cases


@pytest.fixture(scope="module")
def cases():
    return generate(RICH, 300)


def test_only_what_the_domain_allows_is_generated(cases):
    assert {RICH.objection(case) for case in (*cases, *pinned_cases(RICH))} == {None}
    assert {PLAIN.objection(case) for case in (*generate(PLAIN, 100), *pinned_cases(PLAIN))} == {None}


def test_every_part_of_a_schedule_is_generated(cases):
    talks = [talk for case in cases for talk in case.talks]
    assert {1, 64} <= {len(case.requests) for case in cases}
    assert {case.deploy for case in cases} == set(RICH.deploys)
    assert {talk.ending for talk in talks} == set(RICH.endings)
    assert {(0,), (29,), (30,), (31,)} <= {talk.segments for talk in talks}
    for name in ("start_step", "pauses", "abort_after_steps", "reuses_id", "options"):
        assert {bool(getattr(talk, name)) for talk in talks} == {False, True}, name
    for name in ("overrides", "max_running", "lag_steps"):
        assert {bool(getattr(case, name)) for case in cases} == {False, True}, name
    assert any(len(talk.segments) > 1 for talk in talks)


def test_each_deploy_file_is_pinned_with_its_scheduler_full():
    crowds = {(case.deploy, len(case.requests)) for case in pinned_cases(PLAIN)}
    assert {("a.yaml", 4), ("b.yaml", 64)} <= crowds


def test_a_case_survives_being_saved(cases):
    assert [msgspec.json.decode(msgspec.json.encode(case), type=StreamCase) for case in cases] == cases
