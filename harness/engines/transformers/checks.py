"""transformers' check."""

from ...checks import Check, Engine, Method
from ..vllm_omni.checks import OFFLINE

_OFFLINE = Check(
    "qwen3-omni/offline",
    OFFLINE,
    "engines.vllm_omni.functions.qwen3_omni.crops:offline",
    (Method("trace", (50, 250, 2000), paths=("eager",)),),
    engines=("transformers",),
)
ENGINE = Engine(checks=(_OFFLINE,), isolable=False)
