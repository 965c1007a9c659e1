"""CosyVoice3: the talker's tokens are its codes. Each chunk is flow matching over the whole prefix, behind a voice.

A causal vocoder keeps a window of its past. The front end's three encoders of a recording do not run.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ....core.sweep import Job
from ....core.truth import Codec
from ..engine.checkpoints import TALKER, write_model, write_tokenizer
from ..engine.flows import (
    HIFT_CHANNELS,
    HOP_SAMPLES,
    MAX_FRAMES,
    SAMPLE_RATE,
    Voice,
    building,
    heard,
    recording_of,
    seeded_flow,
)
from ..engine.internals import attribute, named, swap
from ..engine.model import Checkpoint, Connector, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

CODEC = Codec(codebooks=1, codebook_size=6561, hop_samples=HOP_SAMPLES)
_FOLDER = "vllm_omni.model_executor.models.cosyvoice3"
_CONFIG = "vllm_omni.transformers_utils.configs.cosyvoice3:CosyVoice3Config"
_WIDTH, _WORDS = TALKER["hidden_size"], 8192
# The talker's last 200 tokens are for control, and the first is followed by the one that ends speech.
_CONTROLS, _STOP = 200, CODEC.codebook_size + 1


def _narrowed(config: Any) -> Any:
    """The sizes are literals in the config's class, which takes none from a file."""
    config.hidden_size, config.num_hidden_layers = _WIDTH, TALKER["num_hidden_layers"]
    config.num_attention_heads = TALKER["num_attention_heads"]
    config.llm.update(llm_input_size=_WIDTH, llm_output_size=_WIDTH)
    config.flow["pre_lookahead_layer"].update(channels=16)
    config.flow["decoder"]["estimator"].update(dim=32, depth=1, heads=2, dim_head=16)
    config.hift.update(base_channels=HIFT_CHANNELS)
    config.hift["f0_predictor"].update(cond_channels=16)
    return config


def _talker_weights(backbone: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Its loader wants every one."""
    from transformers import Qwen2Config, Qwen2Model

    layers = Qwen2Model(Qwen2Config.from_dict(backbone)).state_dict()
    table = torch.zeros(CODEC.codebook_size + _CONTROLS, _WIDTH)
    own = {"speech_embedding.weight": table, "llm_decoder.weight": table}
    return own | {f"llm.model.model.{name}": each for name, each in layers.items()}


def _write(folder: Path, job: Job) -> Checkpoint:
    config = _narrowed(named(_CONFIG)())
    with building():
        decoder = named(f"{_FOLDER}.cosyvoice3_code2wav:CosyVoice3Code2Wav")(config)
    flow, hift = attribute(decoder, "flow_model"), attribute(decoder, "hift")

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        tokens, mel, speaker = voice
        length, prompt, mels = (torch.tensor([each.shape[1]]) for each in (codes, tokens, mel))
        spectrogram = flow.inference(codes, length, tokens, prompt, mel, mels, speaker, streaming=False, finalize=True)
        audio: torch.Tensor = hift.inference(spectrogram[0], finalize=True)[0]
        return audio

    seeded, backbone = seeded_flow(job, CODEC, flow, hift, whole), {**TALKER, "vocab_size": _WORDS}
    write_model(folder, {"model_type": config.model_type, "architectures": ["CosyVoice3Model"]})
    write_model(folder / config.qwen_pretrain_path, {"model_type": "qwen2", **backbone})
    write_tokenizer(folder / config.qwen_pretrain_path)
    for name, weights in {"flow": seeded.flow, "hift": seeded.hift, "llm": _talker_weights(backbone)}.items():
        torch.save(weights, folder / f"{name}.pt")
    return seeded.checkpoint


def _prepare(job: Job) -> None:
    def hearing(part: Callable[[Voice], torch.Tensor]) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
        return lambda audio, *rest: (made := part(heard(audio[0])), torch.tensor([made.shape[1]], dtype=torch.int32))

    config, processor = named(_CONFIG), named(f"{_FOLDER}.cosyvoice3:CosyVoice3MultiModalProcessor")
    construct = config.__init__
    config.__init__ = lambda self, **options: construct(self, **options) or (_narrowed(self) and None)
    attribute(processor, "_extract_speech_token_via_s3")
    processor._extract_speech_token_via_s3 = staticmethod(hearing(lambda voice: voice.tokens.int()))
    swap(f"{_FOLDER}.cosyvoice3:extract_speech_feat", hearing(lambda voice: voice.mel))
    swap(f"{_FOLDER}.cosyvoice3:extract_spk_embedding", lambda audio, *rest: heard(audio[0]).speaker)
    named(f"{_FOLDER}.cosyvoice3:onnxruntime").InferenceSession = lambda *arguments, **options: None


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    # The talker adds up the odds of its control tokens, unless it is set to sample as vLLM does.
    merges = getattr(talker.config, "cosyvoice3_sampling_mode", "ras") == "ras"

    def choice(cue: Cue) -> Any:
        return _STOP + (merges and cue.script.ending == "other stop") if cue.over else cue.frame[0]

    prompter.sign(attribute(talker, "model.llm"))
    prompter.choose(attribute(talker, "model.llm_decoder"), choice)


def _request(script: Script, talker: Any) -> Prompt:
    inputs = {
        "prompt": "Some words.",
        "multi_modal_data": {"audio": (recording_of(script.reference), SAMPLE_RATE)},
        "mm_processor_kwargs": {"prompt_text": "A voice.", "sample_rate": SAMPLE_RATE},
    }
    return Prompt(inputs, len(script.frames))


def _first_chunk(settings: Connector) -> int:
    """The frames that it waits for: the voice and it end on a whole chunk, and the lookahead follows."""
    chunk = int(settings.get("codec_chunk_frames", 25))
    return 4 if chunk > MAX_FRAMES else chunk + -heard([]).tokens.shape[1] % chunk + 3


MODEL = EngineModel(
    pipeline="cosyvoice3",
    codec=CODEC,
    write=_write,
    prepare=_prepare,
    loading=lambda worker, job: building(),
    prompt_talker=_prompt_talker,
    request=_request,
    sampled=True,
    references=1,
    # Every step pads a table to this size, in Triton's interpreter. All prompts together are far shorter.
    stage_settings={0: {"max_num_batched_tokens": 2048}},
    split_prompts=False,
    not_checked=("the TensorRT estimator", "Hopper's packed flow and vocoder graphs", "the encoders of a voice"),
    variations=({"codec_chunk_frames": 4, "codec_max_chunk_frames": 8, "codec_stream_scale_factor": 3},),
    chunk_frames=_first_chunk,
    max_frames=MAX_FRAMES,
)
