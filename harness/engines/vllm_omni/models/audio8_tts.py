"""Audio8 TTS: a causal DAC, decoded in overlapping windows. A voice goes to the talker alone."""

import importlib
from pathlib import Path

from ....core.sweep import Job
from ..codecs.dac import CODEC
from ..engine.checkpoints import write_model
from ..engine.dual_ar import FIRST_CODE, SLOW, Dac, prompt_talker, request
from ..engine.internals import named
from ..engine.model import DUMMY_TALKER, Checkpoint, EngineModel, configured_context

_BUILDER = "vllm_omni.model_executor.models.audio8_tts.codec_utils:build_arktts_codec"
_CONFIG = {
    "model_type": "arktts",
    "semantic_begin_id": FIRST_CODE,
    **SLOW,
    **{"n_fast_layer" if name == "n_layer" else f"fast_{name}": size for name, size in SLOW.items()},
}
_DAC = Dac(
    _BUILDER,
    lambda: [importlib.import_module(named(_BUILDER).__module__)],
    lambda codec, codes: codec.decode(codes),
    "audio8_tts_codec_dtype",
)


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    return _DAC.write(folder, job)


MODEL = EngineModel(
    pipeline="arktts",
    codec=CODEC,
    write=_write,
    prompt_talker=prompt_talker,
    request=request,
    loading=_DAC.loading,
    stage_settings=DUMMY_TALKER,
    context=configured_context,
    variations=({"codec_chunk_frames": 7, "codec_left_context_frames": 3, "initial_codec_chunk_frames": 2},),
)
