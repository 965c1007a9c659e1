"""Which code is mutated for which checks."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ...reports.changes import selects
from ...reports.model import Options
from ..checks import Check
from ..engines.vllm_omni.checks import COVERAGE
from ..errors import SeamproofError
from ..loading.layout import module_file
from ..loading.probes import statements
from ..running.plan import select
from ..targets.target import Target

_STAGES, _PRODUCERS = "model_executor.models", "model_executor.stage_input_processors"
# Constructors are left out: they build the network, which is the tracer's or the reference's.
_STAGE_ENTRIES = ["forward", "decode", "chunked_decode"]
_HIGGS_ENTRIES = ("", "_token_only", "_full_payload", "_async_chunk", "_async_chunk_batch")


@dataclass(frozen=True)
class Region:
    """The code to mutate: what the tracer runs of `checks` in these modules or packages, under these functions.

    With none, the checks run the whole engine, and it is what that runs of the producers.
    """

    checks: tuple[str, ...]
    entry_points: dict[str, list[str]]

    @property
    def method(self) -> str:
        return "trace" if self.entry_points else "values"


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


def chosen_regions(checks: Sequence[Check], options: Options) -> list[Region]:
    """With no `-c`, the explained regions. Any other function check has its stage, and a model its producer."""
    if not options.checks:
        return list(EXPLAINED)
    chosen = select(checks, options)
    regions = [region for region in EXPLAINED if any(check.id in region.checks for check in chosen)]
    others = (check for check in chosen if not any(check.id in region.checks for region in EXPLAINED))
    # `bitwise` is judged against the target's own network, so only `trace` can say what to mutate.
    traced = (check for check in others if any(method.name == "trace" for method in check.methods))
    regions += (Region((check.id,), {_STAGES: _STAGE_ENTRIES}) for check in traced if check != COVERAGE)
    for _, own in groupby((check for check in chosen if check.whole_engine), key=lambda check: check.model):
        regions.append(Region(tuple(check.id for check in own), {}))
    for pattern in options.checks:
        if not any(selects(pattern, check) for region in regions for check in region.checks):
            raise SeamproofError(f"{pattern} runs none of the code that mutate can change")
    return regions


def producers_lines(target: Target) -> dict[str, list[int]]:
    """Every statement of the producers, as a worker is told the lines to note."""
    files = module_file(target, _PRODUCERS).with_suffix("").rglob("*.py")
    return {
        file.relative_to(Path(target.location).parent).as_posix(): [
            each.lineno for each in statements(ast.parse(file.read_bytes()))
        ]
        for file in files
    }
