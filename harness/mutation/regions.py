"""Which code is mutated for which checks."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...reports.changes import selects
from ...reports.model import Options
from ..checks import Check
from ..errors import SeamproofError
from ..running.plan import select

_STAGES, _PRODUCERS = "model_executor.models", "model_executor.stage_input_processors"
# Constructors are left out: they build the network, which is the tracer's or the reference's.
_STAGE_ENTRIES = ["forward", "decode", "chunked_decode"]
_HIGGS_ENTRIES = ("", "_token_only", "_full_payload", "_async_chunk", "_async_chunk_batch")


@dataclass(frozen=True)
class Region:
    """The code to mutate: whatever `method` runs of `checks` in these modules or packages, under these entry points.

    A package that has no entry points is entered anywhere. A region that `borrows` has no mutants of its own, and only
    meets those of the others.
    """

    checks: tuple[str, ...]
    entry_points: dict[str, list[str]]
    method: str = "trace"
    borrows: bool = False


# Every survivor of these has a reason built in, on 0.30.0 and the reference, wherever the check is green.
EXPLAINED = (
    Region(
        ("qwen3-omni/crop", "qwen3-omni/graph"),
        {
            f"{_STAGES}.qwen3_omni.qwen3_omni": ["forward"],
            f"{_STAGES}.qwen3_omni.qwen3_omni_code2wav": ["chunked_decode_streaming"],
            f"{_STAGES}.qwen3_tts.cuda_graph_decoder_wrapper": ["decode"],
        },
    ),
    Region(
        ("higgs-audio-v3/tail",),
        {f"{_PRODUCERS}.higgs_audio_v3": [f"talker2code2wav{end}" for end in _HIGGS_ENTRIES]},
    ),
)


def _region(check: Check, checks: Sequence[Check]) -> Region | None:
    """`bitwise` is judged against the target's own network, so only the other two can say what to mutate."""
    methods = {method.name for method in check.methods}
    if "trace" in methods:
        return Region((check.id,), {_PRODUCERS: []} if check.id.endswith("/stream") else {_STAGES: _STAGE_ENTRIES})
    if "values" not in methods:
        return None
    # A stage that only crops shares its network with the one-shot decode, so a change there would move both sides.
    crops = any(other.id == f"{check.model}/crop" for other in checks)
    return Region((check.id,), {_PRODUCERS: [], _STAGES: _STAGE_ENTRIES}, "values", borrows=crops)


def chosen_regions(checks: Sequence[Check], options: Options) -> list[Region]:
    """With no `-c`, the explained regions. Any other check has its producer, or else its stage."""
    if not options.checks:
        return list(EXPLAINED)
    chosen = select(checks, options)
    regions = [region for region in EXPLAINED if any(check.id in region.checks for check in chosen)]
    others = (check for check in chosen if not any(check.id in region.checks for region in EXPLAINED))
    regions += filter(None, (_region(check, checks) for check in others))
    for pattern in options.checks:
        if not any(selects(pattern, check) for region in regions for check in region.checks):
            raise SeamproofError(f"mutate finds its code with trace or values, and {pattern} has neither")
    return regions
