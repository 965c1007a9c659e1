"""The `seams` checks: frames in, audio out, against what each request is owed. A model's file declares its check."""

from pathlib import Path

from ..checks import Check, Method

_ENGINES = Path(__file__).parent.parent / "engines"
# One part in `ci`, since each worker holds its own two copies of Mimi.
_VALUES = (Method("values", (6, 30, 400), part_examples=30),)

CHECKS = (
    *(
        Check(
            f"{file.stem.replace('_', '-')}/seams",
            "from a talker's frames to audio, through the engine's streaming code and a real decoder",
            f"engines.{file.parts[-3]}.seams:seams:{file.stem}",
            _VALUES,
            engines=(file.parts[-3].replace("_", "-"),),
        )
        for file in sorted(_ENGINES.glob("*/models/[a-z]*.py"))
    ),
    Check(
        "mimi/seams",
        "streaming Mimi with paused and reset rows, against the one-shot decode",
        "engines.moshi:seams",
        _VALUES,
        engines=("moshi",),
    ),
)


def declared_check(model: str) -> Check:
    about = "from frames to audio, as the target's own file declares it"
    return Check(f"{model}/seams", about, f"engines.vllm_omni.declared:seams:{model}", _VALUES)
