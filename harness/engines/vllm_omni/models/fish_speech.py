"""Fish Speech: a causal DAC, decoded in overlapping windows. A voice goes to the talker alone."""

import importlib.util
import os
import pkgutil
from pathlib import Path
from types import ModuleType

from ....core.sweep import Job
from ....errors import Unsupported
from ..codecs.dac import CODEC, run_fish
from ..engine.checkpoints import write_model
from ..engine.dual_ar import FIRST_CODE, SLOW, Dac, prompt_talker, request
from ..engine.internals import named
from ..engine.model import Checkpoint, Connector, EngineModel, configured_context

_FOLDER = "vllm_omni.model_executor.models.fish_speech"
_BUILDER = f"{_FOLDER}.dac_utils:build_dac_codec"
_CONFIG = {
    "model_type": "fish_qwen3_omni",
    "semantic_start_token_id": FIRST_CODE,
    "text_config": SLOW,
    "audio_decoder_config": SLOW,
}


def _homes() -> list[ModuleType]:
    if importlib.util.find_spec(f"{_FOLDER}.dac_modules") is None:
        try:
            named(_BUILDER)()
        except ModuleNotFoundError as error:
            raise Unsupported(f"this target takes its codec from {error.name}, which it does not require") from None
    files = pkgutil.iter_modules(named(f"{_FOLDER}.dac_modules:__path__"), f"{_FOLDER}.dac_modules.")
    return [importlib.import_module(each.name) for each in files]


_DAC = Dac(_BUILDER, _homes, run_fish, "fish_speech_dac_dtype")


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    return _DAC.write(folder, job)


def _busy_share(settings: Connector) -> float:
    """Under load, the producer sends larger chunks."""
    larger = settings.get("fish_speech_backlog_codec_chunk_frames")
    return float(settings.get("fish_speech_backlog_load_threshold", 0.75)) if larger else 0


MODEL = EngineModel(
    pipeline="fish_qwen3_omni",
    codec=CODEC,
    write=_write,
    prompt_talker=prompt_talker,
    request=request,
    loading=_DAC.loading,
    # The talker would put a kernel of its own in front of the attention back end.
    prepare=lambda job: os.environ.update(VLLM_OMNI_FISH_KVCACHE_ATTN="0"),
    not_checked=("the FP16 that the high-concurrency files give the DAC, which runs in --dtype",),
    busy_share=_busy_share,
    context=configured_context,
    variations=({"codec_chunk_frames": 7, "codec_left_context_frames": 3, "initial_codec_chunk_frames": 2},),
)
