"""A server that makes all of its audio first, among those that only look like one."""

from itertools import accumulate, count

import pytest

from seamproof.harness.probe.pace import held_back
from seamproof.harness.probe.takes import Chunk, Take

RATE = 24_000


def is_found(waits, seconds=(1, 8), chunked=True):
    """`waits(chunks, number)` gives the wait before each of a request's chunks, which are half a second long."""
    numbers = count()

    def ask(length):
        times = list(accumulate(waits(2 * length, next(numbers))))
        size = length * RATE // len(times)
        chunks = [Chunk(n * size, (n + 1) * size, time) for n, time in enumerate(times)]
        fields = {"name": "c1", "concurrency": 1, "prompt": str(length), "request": ""}
        return Take(**fields, sample_rate=RATE, samples=chunks[-1].stop, chunks=chunks)

    return bool(held_back("a/b", list(map(ask, seconds)), lambda take: ask(int(take.prompt)), chunked=chunked))


HOLDING = {
    "a burst": lambda n, _: [0.1 * n] + [0] * (n - 1),
    "paced afterwards": lambda n, _: [0.1 * n] + [0.01] * (n - 1),
    "all but the first chunk": lambda n, _: [0.01, 0.1 * n] + [0] * (n - 2),
    "in one piece": lambda n, _: [0.1 * n],
    "after a slow first request": lambda n, number: [0.1 * n + 30 * (number == 0)] + [0] * (n - 1),
}
STREAMING = {
    "steadily": lambda n, _: [0.1] * n,
    "at once": lambda n, _: [0.001] * n,
    "fast after a slow start": lambda n, _: [2] + [0.001] * (n - 1),
    "after reading its prompt": lambda n, _: [0.1 * n] + [0.05] * (n - 1),
    "on a busy machine": lambda n, number: [3 * (number in (1, 2, 4))] + [0.001] * (n - 1),
    "with a late last chunk": lambda n, _: [0.01] * (n - 1) + [3],
}


@pytest.mark.parametrize("name", HOLDING | STREAMING)
def test_only_a_wait_that_grows_with_the_audio_and_comes_every_time_is_a_finding(name):
    assert is_found((HOLDING | STREAMING)[name]) == (name in HOLDING)


@pytest.mark.parametrize(
    ("seconds", "chunked", "found"), [(1, True, False), (4, True, True), (4, False, False), (8, False, True)]
)
def test_a_lone_utterance_must_be_long_enough_to_come_in_parts(seconds, chunked, found):
    assert is_found(lambda n, _: [1] + [0] * (n - 1), [seconds], chunked) == found
