"""What stands in for SGLang, and for the engine's platform layer, which only detects hardware through it."""

from torch import nn

from ...loading.runtime import REPLACED, WORKING
from ...loading.standins import Partial

_PLATFORM = "sglang_omni.platforms.current_platform"
# MOSS-TTS's model runners import these, which cannot load without Triton. Nothing is sampled here.
_SAMPLERS = "sglang_omni.models.moss_tts.sampling_kernels"
_ABSENT = ("enable_codec_decode_graph", "enable_code2wav_graph", "is_npu", "is_rocm")


def stand_in_for_sglang() -> None:
    """Call it before the target is imported. The platform captures no graphs, and a stage may ask it for the CPU."""
    REPLACED.update({"sglang", "sglang_omni.platforms", _SAMPLERS})
    WORKING[_PLATFORM] = Partial(_PLATFORM, device_type="cuda", **dict.fromkeys(_ABSENT, lambda: False))
    # Fish's codec is of this class, which adds only saving and loading.
    WORKING["audiotools.ml.BaseModel"] = nn.Module
