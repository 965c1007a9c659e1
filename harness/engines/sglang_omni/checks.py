"""sglang-omni's checks. Each file in `models/` gives its `seams` check by being there."""

from ...checks import Check, Engine, Method, model_files, seams_of

_CHECKS = (
    Check(
        "qwen3-omni/stream",
        "whole requests through the streaming decoder's scheduler",
        "engines.sglang_omni.traced:stream",
        (Method("trace", (150, 1000, 4000)),),
        engines=("sglang-omni",),
    ),
    *(seams_of("sglang-omni", file, f"engines.sglang_omni.seams:seams:{file}") for file in model_files(__file__)),
)
ENGINE = Engine(checks=_CHECKS)
