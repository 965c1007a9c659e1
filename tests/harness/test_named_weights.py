"""A check that was asked for by name never passes on other weights than those that were asked for."""

import pytest

from seamproof.harness.registry import CHECKS
from seamproof.harness.testing import checks
from seamproof.harness.weights.choice import weights_for_check
from seamproof.reports.model import Options

AUDIO8 = "audio8-tts/crop"
CHEAP = ("-m", "bitwise", "--examples", 0, "--jobs", 1, "--device", "cpu")


@pytest.mark.parametrize(
    ("chosen", "weights", "owed"),
    [
        ((AUDIO8,), ("pretrained",), True),
        (("audio8-tts",), ("some/repo@v1",), True),
        ((AUDIO8, "*"), (".",), True),
        ((), ("audio8-tts=pretrained",), True),
        ((), ("pretrained",), False),
        (("*/crop",), ("pretrained",), False),
        ((AUDIO8,), ("pretrained", "audio8-tts=seeded"), False),
        ((AUDIO8,), ("piper",), False),
        ((AUDIO8,), (), False),
    ],
)
def test_which_checks_are_owed_the_weights(chosen, weights, owed):
    (check,) = (check for check in CHECKS if check.id == AUDIO8)
    assert weights_for_check(check, Options(checks=chosen, weights=weights, profile="release")).named == owed


def test_a_named_check_does_not_pass_on_seeded_weights_and_a_wider_run_says_so(run):
    command = ("check", "vllm-omni==0.30.0", "--weights", "pretrained", *CHEAP)
    named, wider = run(*command, "-c", AUDIO8), run(*command, "-c", "audio8*/crop")
    assert (named.status, "pretrained weights" in named.out) == (2, True)
    assert (wider.status, "1 passed; 1 check ran on seeded weights" in wider.out) == (0, True)


def test_nor_does_it_under_pytest():
    *_, decoded = checks("vllm-omni==0.30.0", check=AUDIO8, weights="pretrained", examples=0, device="cpu")
    with pytest.raises(pytest.fail.Exception, match="pretrained weights"):
        decoded.run()
