"""What a model that samples is given and is owed."""

import pytest
import torch

from seamproof.harness.core.noise import same_noise
from seamproof.harness.errors import SeamproofError
from seamproof.oracles.likeness import unlike
from seamproof.oracles.schedule import Request, Schedule
from seamproof.oracles.transcript import Chunk, Transcript


def test_noise_depends_on_position_alone():
    with same_noise():
        alone, padded, in_place = torch.randn(1, 80, 30), torch.randn((3, 80, 50)), torch.empty(1, 80, 30).normal_()
        uniform = torch.rand_like(padded)
    assert torch.equal(padded[2, :, :30], alone[0])
    assert torch.equal(in_place, alone)
    assert abs(alone.std() - 1) < 0.1
    assert abs(uniform.mean() - 0.5) < 0.05
    assert not torch.equal(torch.randn(1, 80, 30), alone)


def test_noise_that_cannot_be_repeated_is_an_error():
    with pytest.raises(SeamproofError, match="cannot repeat"), same_noise():
        torch.empty(4).exponential_()


@pytest.mark.parametrize(("second", "kinds"), [("own", None), ("decoy", ("wrong-value",)), ("late", ("shifted",))])
def test_a_chunk_must_be_nearest_to_its_own_decode(second, kinds):
    own, other, noise = torch.randn(3, 800, generator=torch.Generator().manual_seed(0))
    takes = {"own": own, "decoy": own + other, "late": own.roll(3)}
    chunks = [Chunk(0, (own + noise / 2)[:400]), Chunk(1, (takes[second] + noise / 2)[400:])]
    found = unlike(Transcript(Schedule((Request((4, 4)),)), [chunks]), 0, own, {"a decoy": takes["decoy"]}, 100, 24_000)
    assert (found and found.kinds) == kinds
