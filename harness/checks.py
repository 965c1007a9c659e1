"""How a check is declared. Declarations are plain data, so that planning a run imports nothing heavy."""

from typing import Literal

import msgspec

MethodName = Literal["trace", "grid", "bitwise", "values", "proof"]

PROFILES: dict[str, tuple[MethodName, ...]] = {
    "quick": ("trace", "bitwise", "values"),
    "ci": ("trace", "grid", "bitwise", "values", "proof"),
    "release": ("trace", "grid", "bitwise", "values", "proof"),
}
METHODS = PROFILES["release"]
# The methods that run a real decoder, and so have weights, a device and a dtype.
DECODING = ("bitwise", "values")


class Method(msgspec.Struct, frozen=True):
    """One way of gathering evidence for a check.

    `examples` is the number of generated cases in the quick, ci and release profiles, and `part_examples` how many go
    in one part. An exhaustive method has a fixed number of `parts` instead. Each of `paths` gives a result of its own.
    """

    name: MethodName
    examples: tuple[int, int, int] = (0, 0, 0)
    part_examples: int = 250
    parts: int = 1
    paths: tuple[str | None, ...] = (None,)


class Check(msgspec.Struct, frozen=True):
    """`build` is "module:function[:argument]" under `harness.models`. It takes a `Job` and returns a `Sweep`."""

    id: str
    about: str
    build: str
    methods: tuple[Method, ...]
    engines: tuple[str, ...] = ("vllm-omni",)

    @property
    def model(self) -> str:
        return self.id.partition("/")[0]
