import pytest

from seamproof.oracles.chunking import Chunking, misfits
from seamproof.oracles.geometry import Geometry

QWEN = Chunking(Geometry(1920, 555), chunk_frames=25, initial_frames=4)
HIGGS = Chunking(Geometry(960), chunk_frames=25, initial_frames=1, holdback_frames=4)
ANY_FRAMES = Chunking(Geometry(1920, 555))

RIGHT = [
    (QWEN, [7125, 48_000, 48_000, 1920]),
    (QWEN, [0, 7125, 0, 48_000, 0]),
    (QWEN, [1365]),
    (Chunking(QWEN.geometry, chunk_frames=25), [47_445, 48_000, 3840]),
    (HIGGS, [960, 24_000, 29 * 960]),
    (HIGGS, [5 * 960]),
    (ANY_FRAMES, [1365, 9600, 1920]),
]


@pytest.mark.parametrize(("chunking", "lengths"), RIGHT)
def test_right_lengths_pass_and_a_sample_more_or_less_anywhere_does_not(chunking, lengths):
    assert not list(misfits(lengths, chunking, 24_000))
    for index in (index for index, samples in enumerate(lengths) if samples):
        for change in (-1, 1):
            changed = [*lengths[:index], lengths[index] + change, *lengths[index + 1 :]]
            (misfit,) = misfits(changed, chunking, 24_000)
            assert misfit.observed[1:] == (changed[index], lengths[index])


@pytest.mark.parametrize(
    ("chunking", "lengths", "found"),
    [
        (QWEN, [7680, 48_000], [("padding", 0, 7680, 7125)]),
        (QWEN, [5760], [("padding", 0, 5760, 5205)]),
        (QWEN, [7125, 47_445, 1365], [("lost", 1, 47_445, 48_000), ("lost", 2, 1365, 1920)]),
        # The total is right, and the chunks are not.
        (QWEN, [7680, 47_445, 1920], [("padding", 0, 7680, 7125), ("lost", 1, 47_445, 48_000)]),
        (QWEN, [7125, 46_080, 1920], [("wrong-value", 1, 46_080, 48_000)]),
        (QWEN, [7125, 49_920], [("wrong-value", 1, 49_920, 48_000)]),
        (HIGGS, [960, 30 * 960], [("wrong-value", 1, 28_800, 27_840)]),
        (ANY_FRAMES, [7680], [("padding", 0, 7680, 7125)]),
    ],
)
def test_each_wrong_length_is_found(chunking, lengths, found):
    assert [(*misfit.kinds, *misfit.observed) for misfit in misfits(lengths, chunking, 24_000)] == found
