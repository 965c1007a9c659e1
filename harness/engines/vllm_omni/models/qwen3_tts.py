"""Qwen3-TTS: the talker samples each frame's first code, and its predictor the other fifteen.

Each chunk is decoded behind the request's voice and one attention window of its past. On the second runner the talker's
stage decodes frame 0 itself, and the decoder's stage leaves it out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .....sweeps.deliveries import CLOSED
from ....core.sweep import Job
from ....core.truth import Truth
from ..codecs.qwen import CODEC, PRETRAINED, remembered
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.emulation import answer_as_on_cuda
from ..engine.internals import attribute, swapped
from ..engine.model import Checkpoint, Connector, EngineModel, Prompt
from ..engine.prompter import Prompter, Script
from ..engine.qwen_codec import write_codec

_STOP, _SPEAKER = 2150, 3000
# A voice comes with its embedding, so this is built and never run.
_SPEAKER_ENCODER = {"enc_dim": TALKER["hidden_size"], "enc_channels": [8, 8, 8, 8, 24]}
_CONTROL = ("pad", "bos", "think", "nothink", "think_bos", "think_eos")
_CONFIG = {
    "model_type": "qwen3_tts",
    "architectures": ["Qwen3TTSForConditionalGeneration"],
    "tts_model_type": "base",
    **{f"tts_{name}_token_id": 256 + n for n, name in enumerate(["pad", "bos", "eos"])},
    "speaker_encoder_config": _SPEAKER_ENCODER,
    "talker_config": {
        **TALKER,
        **{f"codec_{name}_id": _STOP + n for n, name in enumerate(_CONTROL, 1)},
        "codec_eos_token_id": _STOP,
        "num_code_groups": CODEC.codebooks,
        "text_vocab_size": 260,
        "text_hidden_size": 16,
        "spk_id": {"speaker": _SPEAKER},
        "code_predictor_config": {**TALKER, "num_code_groups": CODEC.codebooks},
    },
}


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    write_tokenizer(folder)
    decoder = write_codec(folder, job, PRETRAINED)

    def whole(codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
        frames = codes if reference is None else torch.cat([reference, codes], dim=1)
        return decoder.decode(frames[None])[..., (frames.shape[1] - codes.shape[1]) * CODEC.hop_samples :]

    return Checkpoint(_Sayable(whole, CODEC, None, job), decoder.record)


class _Sayable(Truth):
    """The talker masks code 0 out of the first codebook."""

    def codes(self, words: Any) -> torch.Tensor:
        codes = super().codes(words)
        codes[0].clamp_(min=1)
        return codes


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    def predict(*, layer0_code: torch.Tensor, last_talker_hidden: torch.Tensor, **others: object) -> torch.Tensor:
        rest = torch.stack([cue.frame[1:] for cue in prompter.cues(last_talker_hidden)])
        return torch.cat([layer0_code, rest], dim=1)

    prompter.sign(attribute(talker, "model"))
    prompter.choose(attribute(talker, "logits_processor"), lambda cue: _STOP if cue.over else cue.frame[0])
    attribute(talker, "code_predictor").forward = predict


def _request(script: Script, talker: Any) -> Prompt:
    information: dict[str, Any] = {"text": ["Some words."], "task_type": ["CustomVoice"], "speaker": ["speaker"]}
    if script.reference is not None:
        voice = {"ref_spk_embedding": [0.0] * TALKER["hidden_size"], "ref_text": "A voice.", "icl_mode": True}
        information |= {
            "task_type": ["Base"],
            "voice_clone_prompt": [voice],
            "codes": {"precomputed_ref": script.reference},
        }
    # The predictor completes a frame in the step after its first code, unless the runner has it do so at once.
    late = not getattr(talker, "eager_frames_active", False)
    return Prompt({"prompt_token_ids": [1] * 12, "additional_information": information}, len(script.frames) + late)


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    answer_as_on_cuda("vllm_omni.model_executor.models.common.talker_first_audio:supports_talker_first_audio")
    yield
    if first := getattr(worker.model_runner.model, "first_frame_decoder", None):
        # It is loaded in the talker's BF16. In the run's dtype, frame 0 is held as tightly as the others.
        with swapped(worker.vllm_config.model_config, "dtype", job.dtype):
            first.to(job.dtype).load(worker.vllm_config)
        first.capture()


def _kept_reference(settings: Connector) -> int:
    return int(settings.get("ref_code_context_frames") or settings.get("codec_left_context_frames", 25))


MODEL = EngineModel(
    pipeline="qwen3_tts",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    loading=_loading,
    graphs=True,
    context=remembered,
    # The server refuses a voice of under a second.
    references=13,
    kept_reference=_kept_reference,
    # The second runner joins the segments of a request into one utterance.
    segments=(CLOSED,),
    variations=({"codec_chunk_frames": 4, "initial_codec_chunk_frames": 2, "ref_code_context_frames": 20},),
)
