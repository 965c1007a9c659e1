"""Qwen3-Omni: a thinker writes the words, the talker samples each frame's first code, and its predictor the others.

Chunks are overlapping windows, for a decoder that holds the last 555 samples of each back. On the second runner the
talker's stage can decode frame 0 itself.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file

from .....sweeps.deliveries import CLOSED, RESUMED
from ....core.building import real_decoder
from ....core.sweep import Job
from ....core.truth import Truth
from ....errors import Unsupported
from ....graphs.capture import capturing_on
from ....weights.piper import is_piper
from ....weights.pretrained import QWEN3_OMNI
from ..codecs.qwen import NARROW, OMNI_CODEC, make_gentle
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.deployments import MOST_REQUESTS
from ..engine.emulation import answer_as_on_cuda
from ..engine.internals import attribute, named, swapped
from ..engine.model import Checkpoint, Connector, EngineModel, Prompt
from ..engine.prompter import Prompter, Script, one_hot
from ..functions.qwen3_omni.calls import CODEBOOKS
from ..functions.qwen3_omni.decoders import recipe

_DECODER = "vllm_omni.model_executor.models.qwen3_omni.qwen3_omni_code2wav:Qwen3OmniMoeCode2Wav"
_WRAPPER = "vllm_omni.model_executor.models.qwen3_tts.cuda_graph_decoder_wrapper:CUDAGraphDecoderWrapper"
_PRODUCERS = "vllm_omni.model_executor.stage_input_processors.qwen3_omni"
# The engine has these ids in its code.
_STOP, _TURN, _USER, _ASSISTANT = 2150, 151644, 872, 77091
_WORD = 65
_CHAT = [_TURN, _USER, _WORD, _WORD, _TURN, _ASSISTANT, _WORD]
# vLLM picks its runner by whether there are experts. No layer here gets any, since they need a compiled kernel.
_BACKBONE = {**TALKER, "num_experts": 8, "decoder_sparse_step": 1000, "max_position_embeddings": 8192}
_THINKER_WIDTH = 8
_UNSEEING = {"depth": 1, "image_size": 32, "apply_vit_abs_pos_embed": True, "deepstack_visual_indexes": []}
_TEXT_ONLY = {"limit_mm_per_prompt": dict.fromkeys(["audio", "image", "video"], 0)}
_CONTROL = ("pad", "bos", "nothink", "think_bos", "think_eos")


def _config() -> dict[str, Any]:
    """The talker takes the states that enter one of the thinker's layers. A producer may fix which."""
    layer = int(named(f"{_PRODUCERS}:__dict__").get("_HIDDEN_LAYER_KEY", 1))
    thinker = {**_BACKBONE, "hidden_size": _THINKER_WIDTH, "num_hidden_layers": layer + 1, "vocab_size": 152_064}
    return {
        "model_type": "qwen3_omni_moe",
        "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
        "dtype": "bfloat16",
        "thinker_config": {
            "text_config": thinker,
            "vision_config": {**_UNSEEING, "out_hidden_size": _THINKER_WIDTH},
            "audio_config": {"encoder_layers": 1},
        },
        "talker_config": {
            **{f"codec_{name}_id": _STOP + n for n, name in enumerate(_CONTROL, 1)},
            "codec_eos_token_id": _STOP,
            "accept_hidden_layer": layer,
            "thinker_hidden_size": _THINKER_WIDTH,
            "speaker_id": {"speaker": 3000},
            "num_code_groups": CODEBOOKS,
            "text_config": {**_BACKBONE, "vocab_size": 3072},
            "code_predictor_config": {**TALKER, "num_code_groups": CODEBOOKS},
        },
    }


def _write(folder: Path, job: Job) -> Checkpoint:
    if is_piper(job.weights):
        raise Unsupported("Piper holds back more than a first chunk, so it cannot stand in for a streamed decoder")
    decoder = real_decoder(job, replace(recipe(job), small=NARROW, adjust=make_gentle))
    config = {**_config(), "code2wav_config": decoder.module.config.to_diff_dict()}
    write_model(folder, config, decoder.module.state_dict(), QWEN3_OMNI.prefix)
    write_tokenizer(folder)
    # The producer takes a frame of zeros for a step of the prompt.
    return Checkpoint(
        Truth(lambda codes, _: decoder.decode(codes[None]), OMNI_CODEC, None, job, blank_code=0), decoder.record
    )


def _prompt_talker(stage: Any, prompter: Prompter) -> None:
    def predict(first: torch.Tensor, embedded: torch.Tensor, hidden: torch.Tensor, **others: object) -> Any:
        rest = torch.stack([cue.frame[1:] for cue in prompter.cues(hidden)])
        return torch.cat([first, rest], dim=1)[..., None], embedded.expand(-1, 1 + CODEBOOKS, -1)

    prompter.sign(attribute(stage, "talker"))
    prompter.choose(attribute(stage, "talker.codec_head"), lambda cue: _STOP if cue.over else cue.frame[0])
    attribute(stage, "talker.code_predictor").forward = predict


def _request(script: Script, talker: Any) -> Prompt:
    # The predictor completes a frame in the step after its first code, unless the runner has it do so at once.
    late = not getattr(talker, "eager_frames_active", False)
    # A real talker has taken in all of the thinker's words, one at each step, before it stops.
    words = min(4, len(script.frames) + 1)
    return Prompt({"prompt_token_ids": list(_CHAT)}, len(script.frames) + late, thinker_tokens=words)


def _capturing(worker: Any) -> Callable[..., None]:
    """The decoder's own capture, less the graphs for whole utterances and large batches, which are slow to take."""
    enable, wrapper = named(f"{_DECODER}.enable_cudagraph"), named(_WRAPPER)
    shapes = attribute(wrapper, "_get_capture_shapes")

    def enable_reachable(decoder: Any, **options: Any) -> None:
        widest = 2 * (options["codec_chunk_frames"] + options["codec_left_context_frames"]) or math.inf

        def reachable(instance: Any) -> list[tuple[int, int]]:
            return [(rows, frames) for rows, frames in shapes(instance) if rows <= MOST_REQUESTS and frames < widest]

        with swapped(wrapper, "_get_capture_shapes", reachable):
            enable(decoder, **{"device": worker.vllm_config.device_config.device, **options})

    return enable_reachable


def _ready_first_frames(first: Any, worker: Any, job: Job) -> None:
    """It is loaded in the talker's BF16. In the run's dtype, frame 0 is held as tightly as the others."""
    tensors = load_file(Path(worker.vllm_config.model_config.model, "model.safetensors"))
    first.to(job.dtype).load_weights(tensors.items())
    with (
        capturing_on(worker.device) as device,
        swapped(first.code2wav, "parameters", lambda: iter([SimpleNamespace(device=device)])),
    ):
        first.capture()


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    answer_as_on_cuda("vllm_omni.model_executor.models.common.talker_first_audio:supports_talker_first_audio")
    with swapped(named(_DECODER), "enable_cudagraph", _capturing(worker)):
        yield
    stage = worker.model_runner.model
    if thinker := getattr(stage, "thinker", None):
        attribute(thinker, "language_model.logits_processor").register_forward_hook(
            lambda module, arguments, logits: one_hot([_WORD] * len(logits), logits)
        )
    if first := getattr(stage, "first_frame_decoder", None):
        _ready_first_frames(first, worker, job)


def _context(settings: Connector, delivered: int) -> tuple[int, int]:
    """Without a ramp, the first chunk is context for the second, and does not count for the others."""
    first = 0 if settings.get("codec_chunk_ramp") else int(settings.get("initial_codec_chunk_frames", 0))
    behind = delivered if delivered <= first else delivered - first
    return min(behind, int(settings.get("codec_left_context_frames", 25))), 0


MODEL = EngineModel(
    pipeline="qwen3_omni_moe",
    codec=OMNI_CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    loading=_loading,
    graphs=True,
    not_checked=("the Snake activation's Triton kernel", "duplex sessions"),
    stage_settings={
        0: {**_TEXT_ONLY, "compilation_config": {}},
        1: _TEXT_ONLY,
        2: _TEXT_ONLY,
    },
    context=_context,
    segments=(RESUMED, CLOSED),
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 0, "codec_left_context_frames": 12},),
)
