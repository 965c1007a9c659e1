"""How a check is declared. Declarations are plain data, so that planning a run imports nothing heavy."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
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
    """`build` is "module:function[:argument]" under `harness`. It takes a `Job` and returns a `Sweep`.

    A check of the `whole_engine` runs in the environment of the target's release.
    """

    id: str
    about: str
    build: str
    methods: tuple[Method, ...]
    engines: tuple[str, ...] = ("vllm-omni",)
    whole_engine: bool = False

    @property
    def model(self) -> str:
        return self.id.partition("/")[0]


class Dialect(msgspec.Struct, frozen=True, kw_only=True):
    """How an engine's server speaks. `chunk_frames` has the fields of `Chunking` that it ships, by family of models.

    With `bare_speech`, speech comes only as headerless PCM, which the response's headers describe, and in events only
    if they are asked for. With `seeds_stages`, a chat request's `seed` reaches only the first stage.
    """

    chunk_frames: Mapping[str, Mapping[str, int]]
    bare_speech: bool = False
    chat_takes_voice: bool = True
    seeds_stages: bool = False


class Engine(msgspec.Struct, frozen=True, kw_only=True):
    """`runtime` is the package that it is built on. Where that is installed, the engine is imported as usual.

    Otherwise its files are loaded with stand-ins, unless it is not `isolable`. `probe` needs its `server`.
    """

    checks: tuple[Check, ...]
    runtime: str | None = None
    isolable: bool = True
    server: Dialect | None = None


def model_files(beside: str) -> list[str]:
    """The names of the modules in the folder `models` that is beside a file. None of them is imported."""
    return [module.name for module in pkgutil.iter_modules([str(Path(beside).with_name("models"))])]


def seams_of(engine: str, model: str, build: str) -> Check:
    # One part in `ci`, since each worker holds its own copies of the decoder.
    values = Method("values", (6, 30, 400), part_examples=30)
    about = "from a talker's frames to audio, through the engine's streaming code and a real decoder"
    return Check(f"{model.replace('_', '-')}/seams", about, build, (values,), engines=(engine,))
