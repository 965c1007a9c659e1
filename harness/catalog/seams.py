"""The `seams` checks: frames in, audio out, against the one-shot decode."""

from ..checks import Check, Method

# One part in `ci`, since each worker holds its own two copies of Mimi.
_VALUES = (Method("values", (6, 30, 400), part_examples=30),)

CHECKS = (
    Check(
        "personaplex/seams",
        "producer, transfer, stage and streaming Mimi, against the one-shot decode",
        "engines.vllm_omni.models.personaplex:seams",
        _VALUES,
    ),
    Check(
        "personaplex/seams",
        "scheduler, decode slots and streaming Mimi, against the one-shot decode",
        "engines.sglang_omni.personaplex:seams",
        _VALUES,
        engines=("sglang-omni",),
    ),
    Check(
        "mimi/seams",
        "streaming Mimi with paused and reset rows, against the one-shot decode",
        "engines.moshi:seams",
        _VALUES,
        engines=("moshi",),
    ),
)
