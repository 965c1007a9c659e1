"""The judge of an engine that stays up from case to case, with a counter of requests in the engine's place."""

from collections import Counter
from types import SimpleNamespace

from seamproof.harness.engines.vllm_omni.engine.sweep import _Judge
from seamproof.oracles.mismatch import Mismatch
from seamproof.oracles.schedule import Domain, Request, Schedule

ONE, PAIR = Schedule((Request((2,)),)), Schedule((Request((3,)), Request((2,), voice=1)), 2)


class Spoiling:
    """Each request is as wrong as there were requests before it."""

    def __init__(self):
        self.served, self.counters = 0, Counter()

    def judge(self, schedule):
        self.served += len(schedule.requests)
        return [Mismatch(("lost",), "", (), wrong_by=self.served - 1)] * (self.served > 1)

    def connector(self, settings):
        return {}

    def cases_served(self, settings):
        return self.served

    def restart(self, settings):
        self.served = 0


def test_where_any_request_spoils_the_next_a_case_is_as_wrong_whatever_came_before():
    engine = Spoiling()
    model, sweep = SimpleNamespace(chunk_frames=lambda _: 2), SimpleNamespace(judge=engine.judge, judge_once=None)
    judge = _Judge(model, engine, sweep, Domain(max_frames=9, max_requests=2))
    found = [[(each.kinds, each.wrong_by) for each in judge(case)] for case in (PAIR, ONE, PAIR, PAIR)]
    assert found == [[(("lost", "state-left"), 1)], [], *[[(("lost", "state-left"), 1)]] * 2]
