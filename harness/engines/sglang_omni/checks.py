"""sglang-omni's checks. Each file in `models/` gives its `seams` check by being there."""

from ...checks import Check, Dialect, Engine, Method, model_files, seams_of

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
_SERVER = Dialect(
    # Higgs decodes all the rows that have come, so its chunks have no one length.
    chunk_frames={"qwen3-omni": {"chunk_frames": 10}, "higgs-audio-v3": {}},
    bare_speech=True,
    chat_takes_voice=False,
)
ENGINE = Engine(checks=_CHECKS, server=_SERVER)
