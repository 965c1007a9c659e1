import os
import signal
from functools import partial

import pytest
from hypothesis import settings

from support import LOCATES, Checkout, seamproof

# A command starts a worker for each core that it may use, and each imports torch. So tests side by side share them out.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cores, sharers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % sharers :: sharers] or cores)

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

_OPT_IN = {"native": "SEAMPROOF_NATIVE_PYTHON", "checkpoints": "SEAMPROOF_TEST_CHECKPOINTS"}


def pytest_itemcollected(item):
    pure = (
        item.path.parent.name in ("oracles", "sweeps", "fixtures", "reports", "core")
        or item.path.name == "test_layout.py"
    )
    if pure and item.path.name != "test_format_1.py":
        item.add_marker("fast")


def pytest_collection_modifyitems(items):
    """The short files come last, so that the cores finish together."""
    items.sort(key=lambda item: bool(item.get_closest_marker("fast")))


def pytest_runtest_setup(item):
    os.environ[LOCATES] = "1" if item.get_closest_marker("locates") else ""
    for marker, variable in _OPT_IN.items():
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"opt-in: set {variable}")
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture
def run(tmp_path):
    """The command, run in an empty folder."""
    return partial(seamproof, cwd=tmp_path)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "checkout")
