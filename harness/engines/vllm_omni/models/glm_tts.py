"""GLM-TTS: the talker's audio tokens are its codes, and a step passes on the one before.

Each chunk is flow matching and the vocoder over the whole prefix, behind a voice, joined by a crossfade. The front
end's three encoders of a recording do not run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import save_file
from torch.nn.functional import normalize, pad

from ....core.instances import constructed_with
from ....core.sweep import Job
from ....core.truth import Codec
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.flows import (
    HIFT_CHANNELS,
    HOP_SAMPLES,
    MAX_FRAMES,
    MELS_A_FRAME,
    SAMPLE_RATE,
    Voice,
    building,
    heard,
    recording_of,
    seeded_flow,
)
from ..engine.internals import attribute, named, swap, swapped
from ..engine.model import Checkpoint, Connector, EngineModel, Prompt
from ..engine.prompter import Prompter, Script

CODEC = Codec(codebooks=1, codebook_size=32768, hop_samples=HOP_SAMPLES)
_MODELS = "vllm_omni.model_executor.models"
_FOLDER = f"{_MODELS}.glm_tts"
_SMALL = {"trans_dim": 32, "depth": 1, "heads": 2, "dim_head": 16, "text_emb_dim": 32, "conv_layers": 1}
# The pipeline states the token that stops it.
_FIRST_CODE, _STOP = 300, 59253
_TOKENS = {
    "<|endoftext|>": 256,
    "<|begin_of_audio|>": 257,
    "<|audio_0|>": _FIRST_CODE,
    "<|audio_32767|>": _FIRST_CODE + CODEC.codebook_size - 1,
    "<|user|>": _STOP,
}
_CONFIG = {
    "model_type": "glm_tts",
    "architectures": ["GLMTTSForConditionalGeneration"],
    "vocab_size": _STOP + 1,
    **TALKER,
}


@contextmanager
def _narrow() -> Iterator[None]:
    """Most of the widths are literals in the stage."""
    with (
        building(),
        constructed_with(named(f"{_FOLDER}.glm_tts_dit:GLMTTSDiT"), **_SMALL),
        constructed_with(named(f"{_FOLDER}.vocoder:ConvRNNF0Predictor"), cond_channels=16),
        constructed_with(
            named(f"{_MODELS}.cosyvoice3.code2wav_core.hifigan:HiFTGenerator"), base_channels=HIFT_CHANNELS
        ),
    ):
        yield


def _write(folder: Path, job: Job) -> Checkpoint:
    write_model(folder, _CONFIG)
    write_tokenizer(folder / "vq32k-phoneme-tokenizer", _TOKENS)
    model = SimpleNamespace(model=str(folder), hf_config=None)
    with _narrow(), swapped(torch.nn.Module, "load_state_dict", lambda module, weights: None):
        stage = named(f"{_FOLDER}.glm_tts_dit_wrapper:GLMTTSDiTForGeneration")(
            vllm_config=SimpleNamespace(model_config=model, scheduler_config=None)
        )
        hift = attribute(named(f"{_FOLDER}.vocoder:HiFTWrapper")({}, job.device), "model")

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        """The stage's solver, with no cache and no mask, behind the voice's spectrogram."""
        condition = pad(voice.mel, (0, 0, 0, MELS_A_FRAME * codes.shape[1]))
        mel, _ = attribute(stage, "_do_sample")(
            speech_tokens=torch.cat([voice.tokens, codes], dim=1),
            mel_cond=condition,
            condition=condition,
            padding_mask=torch.ones_like(condition[..., 0], dtype=torch.bool),
            spkr_embedding=normalize(voice.speaker),
            n_timesteps=attribute(stage, "n_timesteps"),
        )
        audio: torch.Tensor = hift.inference(mel[:, voice.mel.shape[1] :].transpose(1, 2).float())[0]
        return audio

    seeded = seeded_flow(job, CODEC, attribute(stage, "dit"), hift, whole)
    for name in ("flow", "hift", "llm"):
        (folder / name).mkdir()
    torch.save({f"estimator.{name}": each for name, each in seeded.flow.items()}, folder / "flow" / "flow.pt")
    torch.save(seeded.hift, folder / "hift" / "hift.pt")
    save_file({}, folder / "llm" / "model-00001-of-00001.safetensors")
    return seeded.checkpoint


def _prepare(job: Job) -> None:
    front = f"{_FOLDER}.glm_tts"
    swap(f"{front}:resolve_glm_tts_campplus_path", lambda folder: None)
    swap(f"{front}:load_voice_clone_frontend", lambda *arguments, **options: (None, None))
    swap(f"{front}:extract_prompt_speech_token", lambda audio, *rest: heard(audio).tokens[0].tolist())
    swap(f"{front}:extract_prompt_feat", lambda audio, *rest: heard(audio).mel[0])
    swap(f"{front}:extract_spk_embedding", lambda audio, *rest: heard(audio).speaker[0].tolist())


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    prompter.sign(attribute(talker, "model"))
    prompter.choose(
        attribute(talker, "logits_processor"), lambda cue: _STOP if cue.over else _FIRST_CODE + cue.frame[0]
    )


def _request(script: Script, talker: Any) -> Prompt:
    text, spoken = "Some words.", "A voice."
    lengths = named(f"{_FOLDER}.glm_tts:build_glm_tts_prefill_metadata")(talker.model_dir, text, spoken)
    inputs = {
        "prompt": text,
        "multi_modal_data": {"audio": (recording_of(script.reference), SAMPLE_RATE)},
        "mm_processor_kwargs": {"prompt_text": spoken},
        "additional_information": lengths,
    }
    return Prompt(inputs, len(script.frames) + 1)


def _first_chunk(settings: Connector) -> int:
    return int(torch.tensor(settings.get("codec_chunk_frames", 25)).flatten()[0])


MODEL = EngineModel(
    pipeline="glm_tts",
    codec=CODEC,
    write=_write,
    prepare=_prepare,
    loading=lambda worker, job: _narrow(),
    prompt_talker=_prompt_talker,
    request=_request,
    sampled=True,
    references=1,
    not_checked=("the encoders of a voice",),
    variations=({"codec_chunk_frames": 7},),
    chunk_frames=_first_chunk,
    max_frames=MAX_FRAMES,
)
