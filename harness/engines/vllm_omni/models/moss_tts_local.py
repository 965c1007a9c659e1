"""MOSS-TTS Local: new frames only, for the stereo codec. A depth transformer samples each frame, or says to stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ....core.frames import Codec
from ....core.sweep import Job
from ..engine import moss
from ..engine.checkpoints import TALKER
from ..engine.internals import attribute, swap
from ..engine.model import EngineModel, Prompt
from ..engine.prompter import Prompter, Script

_FIRST_FRAME = "model_executor.models.moss_tts.first_frame_decoder"
_CODEC = Codec(codebooks=12, codebook_size=1024, hop_samples=3840, sample_rate=48_000, channels=2)
_CONFIG = {
    "model_type": "moss_tts_local",
    "architectures": ["MossTTSLocalModel"],
    "qwen3_config": moss.BACKBONE,
    "gpt2_config": {"n_embd": TALKER["hidden_size"], "n_head": 2, "n_layer": 1, "n_inner": 8},
}


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    def generate(hidden: torch.Tensor, *heads: object, **sampling: object) -> tuple[torch.Tensor, torch.Tensor]:
        cues = prompter.cues(hidden)
        return torch.tensor([not cue.over for cue in cues]), torch.stack([cue.frame for cue in cues])

    prompter.sign(attribute(talker, "model"))
    attribute(talker, "local_transformer.generate_frame")
    talker.local_transformer.generate_frame = generate


def _request(script: Script, talker: Any) -> Prompt:
    # A frame is made from the step before, unless the runner has it made at once.
    late = not getattr(talker.config, "mrv2_eager_mtp", False)
    return Prompt({"prompt_token_ids": [1] * 12}, len(script.frames) + late)


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    """The talker's stage may decode frame 0 itself. Its kernel for that takes only the full-size codec, in BF16."""
    if job.source.has(_FIRST_FRAME):
        swap(f"vllm_omni.{_FIRST_FRAME}:specialize", lambda codec: codec)
    yield


MODEL = EngineModel(
    pipeline="moss_tts_local",
    codec=_CODEC,
    write=partial(moss.write, _CODEC, _CONFIG),
    prompt_talker=_prompt_talker,
    request=_request,
    loading=_loading,
    not_checked=("the decoder's graphs, which moss-tts/graph checks", "the codec's Triton attention"),
    stage_settings={1: {"hf_overrides": {"codec_attention_backend": "sdpa"}}},
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 1},),
    max_frames=moss.MAX_FRAMES,
)
